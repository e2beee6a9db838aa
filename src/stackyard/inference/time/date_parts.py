"""Finds a time that is split over columns, from their ranges and from test following train."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.inference.time.ordering import is_test_later
from stackyard.io.dates import PART_RANGES, build_dates, parse_date_part, split_name
from stackyard.schema.time import DerivedDate


@dataclass(frozen=True)
class _Part:
    code: str
    parents: tuple[str, ...]  # the codes that it subdivides
    cycle_length: int  # the fewest distinct values that a whole cycle has
    word: str  # a name that confirms it


_DAILY = ("date", "%d", "%j", "%u", "%w")
_PARTS = (  # finest first
    _Part("%M", ("%H",), 2, "minute|min"),
    _Part("%H", _DAILY, 24, "hour|hr|time"),
    _Part("%j", ("%Y",), 365, "doy|dayofyear|day"),
    _Part("%d", ("%m",), 28, "day"),
    _Part("%u", ("%V",), 5, "day|weekday|dow"),
    _Part("%w", ("%V",), 5, "day|weekday|dow"),
    _Part("%V", ("%Y",), 52, "week|wk"),
    _Part("%m", ("%Y",), 12, "month"),
    _Part("%q", ("%Y",), 4, "quarter|qtr"),
)
_SAMPLE_ROWS = 1_000


class PartSearch:
    """Subdivides a year or a date by one column after another."""

    def __init__(self, train: pd.DataFrame, test: pd.DataFrame, y: Array | None) -> None:
        self.train, self.test, self.y = train, test, y

    def iter_dates(self) -> Iterator[DerivedDate]:
        """Yield dates on which test follows train, each before the coarser dates that it subdivides."""
        for name, values in self.train.items():
            if values.dtype.kind == "M":
                code = "date"
            elif values.dtype.kind == "f" and _is_in_range(values.iloc[:_SAMPLE_ROWS].dropna().to_numpy(), "%Y"):
                code = "%Y"
            else:
                continue
            if self.test[name].min() >= values.max():
                yield from self._iter_subdivisions(DerivedDate((name,), code))

    def _iter_subdivisions(self, parent: DerivedDate) -> Iterator[DerivedDate]:
        candidates = []
        for part in _PARTS:
            for name in self.train if parent.format.split()[-1] in part.parents else ():
                if name in parent.columns or not self._has_range(name, part):
                    continue
                date_format = f"{parent.format} {part.code}".replace("%Y %V", "%G %V")
                date = DerivedDate((*parent.columns, name), date_format)
                if (evidence := self._rate_evidence(parent, date, part)) is not None:
                    candidates.append((evidence, date))
        if candidates:
            best = max(candidates, key=lambda candidate: candidate[0])[1]
            yield from self._iter_subdivisions(best)
            if is_test_later(*self._build_times(best)):
                yield best

    def _has_range(self, name: str, part: _Part) -> bool:
        values = self.train[name]
        if values.dtype.kind == "M" or not _is_in_range(
            parse_date_part(values.iloc[:_SAMPLE_ROWS].dropna()), part.code
        ):
            return False
        numbers = parse_date_part(pd.concat([values, self.test[name]]).drop_duplicates().dropna())
        if part.code == "%M":
            return (
                _is_in_range(numbers, "%M") and len(numbers) > 1 and (np.sort(numbers) * len(numbers) % 60 == 0).all()
            )
        is_long_enough = len(numbers) >= part.cycle_length or (len(numbers) > 2 and _is_named(name, part))
        return _is_in_range(numbers, part.code) and is_long_enough

    def _build_times(self, date: DerivedDate) -> tuple[pd.Series, pd.Series]:
        return pd.Series(build_dates(self.train, date)), pd.Series(build_dates(self.test, date))

    def _rate_evidence(self, parent: DerivedDate, date: DerivedDate, part: _Part) -> tuple[bool, int, float] | None:
        """Return a sort key for `date`, or None if its last column more probably numbers the series.

        A store number from 1 to 12 has the range of a month. It differs in that no year has only some of its values,
        and in that its effect on the target is large and does not change smoothly from one value to the next.
        """
        train_times, test_times = self._build_times(date)
        is_ordered = test_times.quantile(0.01) >= train_times.quantile(0.99)
        if not is_ordered or train_times.isna().mean() > 0.01:
            return None
        name = date.columns[-1]
        train_parents, test_parents = self._build_times(parent)
        numbers = np.append(parse_date_part(self.train[name]), parse_date_part(self.test[name]))
        extents = pd.Series(numbers).groupby(np.append(train_parents, test_parents)).agg(["min", "max"])
        is_partial = (
            train_parents.max() == test_parents.min()
            or extents["min"].iloc[0] > extents["min"].median() + 1
            or extents["max"].iloc[-1] < min(extents["max"].median(), part.cycle_length) - 1
        )
        effect_share, roughness = self._measure_effect(numbers[: len(self.train)])
        is_strong = bool(is_partial or _is_named(name, part) or (roughness < 1 and part.cycle_length >= 12))
        if not is_strong and effect_share > 0.3:
            return None
        return is_strong, -_PARTS.index(part), -effect_share * roughness

    def _measure_effect(self, numbers: Array) -> tuple[float, float]:
        """Return the share of the target's variance that `numbers` explain, and the von Neumann ratio of the effect.

        That ratio is about 2 if the order of `numbers` is arbitrary.
        """
        if self.y is None:
            return 1.0, 2.0
        means = pd.Series(self.y[:, 0]).groupby(numbers).mean().to_numpy()
        if not means.var() > 0:
            return 0.0, 2.0
        return float(means.var() / self.y[:, 0].var()), float(np.mean(np.diff(means) ** 2) / means.var())


def _is_named(name: str, part: _Part) -> bool:
    return any(re.fullmatch(part.word, word) for word in split_name(name))


def _is_in_range(numbers: Array, code: str) -> bool:
    low, high = PART_RANGES[code]
    resolution = 12 if code == "%H" else 1  # An hour may be a time of day, such as 13:30.
    is_whole = np.abs(numbers * resolution - np.round(numbers * resolution)) < 1e-6
    return len(numbers) > 0 and bool(((numbers >= low) & (numbers <= high) & is_whole).all())
