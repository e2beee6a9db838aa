"""Chooses the time of a side row and the cutoff of a main row, from where the side rows lie relative to each."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.dataset.related.keys import compute_period_ends, convert_to_days
from stackyard.inference.relationships.pairs import RowPairs
from stackyard.inference.relationships.profiles import infer_resolution, split_into_stems
from stackyard.io.dates import is_time_name
from stackyard.schema.relationships import Period, Relationship

_START_SHARE = 0.8  # If more of the side rows of both train and test follow a date, they start at it.
_CUTOFF_NAME = re.compile(r"(?i)cut.?off|as.?of|snapshot|predict|observ|reference|scor(e|ing)")


@dataclass(eq=False)
class TimeComparison:
    """One reading of a relationship: the side column `time` against the main column `cutoff`."""

    pairs: RowPairs
    time: str
    cutoff: str

    @cached_property
    def ages(self) -> Array:
        times = convert_to_days(self.pairs.side[self.time])[self.pairs.side_indices]
        return np.asarray(convert_to_days(self.pairs.main[self.cutoff])[self.pairs.main_indices] - times)

    @cached_property
    def resolution(self) -> Period | None:
        """Return the period that a time stands for: over a day only if test lacks the periods that are unfinished."""
        times = self.pairs.side[self.time]
        period = infer_resolution(times)
        if period != limit_to_day(period) and not self.is_mostly_train(self._is_unfinished(period) & (self.ages >= 1)):
            return Period.DAY
        return period

    @cached_property
    def is_hidden(self) -> Array:
        return self._is_unfinished(self.resolution) | (self.ages < 0)

    @cached_property
    def hidden_shares(self) -> tuple[float, float]:
        return self.pairs.compute_shares(self.is_hidden)

    @cached_property
    def later_shares(self) -> tuple[float, float]:
        return self.pairs.compute_shares(self.ages < 0)

    @property
    def is_named(self) -> bool:
        return bool(_CUTOFF_NAME.search(self.cutoff))

    @property
    def is_start(self) -> bool:
        """Return whether the side rows begin at `cutoff`, as after a sign-up, rather than end there."""
        return bool(pd.Series(self.hidden_shares).min() > _START_SHARE)

    @property
    def is_boundary(self) -> bool:
        """Return whether the side rows of test come close to `cutoff` and never pass it."""
        ages = self.ages[~self.pairs.is_train & (self.ages >= 0)]
        if len(ages) < 10 or self.later_shares[1] > 0.01:
            return False
        return bool(np.quantile(ages, 0.02) <= 0.25 * np.median(ages))

    @property
    def strictness(self) -> tuple[float, float]:
        return round(float(pd.Series(self.hidden_shares).max()), 3), -float(pd.Series(self.ages).median())

    def is_mostly_train(self, mask: Array) -> bool:
        train, test = self.pairs.compute_shares(mask)
        return train > 2 * np.nan_to_num(test) + 0.02

    def _is_unfinished(self, period: Period | None) -> Array:
        times = self.pairs.side[self.time]
        durations = (compute_period_ends(times, period) - convert_to_days(times))[self.pairs.side_indices]
        return np.asarray((self.ages >= 0) & (self.ages <= durations))


def limit_to_day(period: Period | None) -> Period | None:
    return period if period in (None, Period.HOUR) else Period.DAY


def list_side_times(pairs: RowPairs, names: list[str]) -> list[str]:
    """Return those of the columns `names` that may say when a side row was recorded."""
    rows = pairs.side[names].iloc[pairs.side_indices[:50_000]]
    counts = rows.count()
    names = [name for name in names if counts[name] > len(rows) / 4]
    # A date that all rows of one key share, such as a birth date, describes the key and not the row.
    distinct_counts = rows[names].groupby(pairs.main_indices[:50_000]).nunique()
    names = [name for name in names if (distinct_counts[name] > 1).mean() > 0.01] or names
    return [name for name in names if counts[name] >= 0.95 * counts[names].max()]


def list_numeric_comparisons(
    pairs: RowPairs, times: list[str], cutoffs: list[str], is_forced: bool
) -> list[TimeComparison]:
    """Return the readings in which two numeric columns count the same periods."""
    comparisons = []
    for time in times:
        for cutoff in cutoffs:
            comparison = TimeComparison(pairs, time, cutoff)
            is_interleaved = 0.05 < comparison.hidden_shares[0] < 0.95
            has_evidence = is_interleaved and (is_forced or comparison.is_boundary)
            if split_into_stems(time) == split_into_stems(cutoff) or (has_evidence and is_time_name(cutoff)):
                comparisons.append(comparison)
    return comparisons


def select_comparison(comparisons: list[TimeComparison], is_forced: bool) -> TimeComparison | None:
    """Return the reading that hides the most rows among those that the data supports, or None if it supports none.

    Organizers remove the future from test, so a boundary there is evidence. A name can only hide more rows.
    """
    remaining = [comparison for comparison in comparisons if not comparison.is_start]
    if not remaining:
        forced = [comparison for comparison in comparisons if is_forced or comparison.is_named]
        return min(forced, key=lambda comparison: comparison.strictness, default=None)
    if any(comparison.is_boundary for comparison in remaining):
        boundaries = [comparison for comparison in remaining if comparison.is_boundary]
        times = {comparison.time for comparison in boundaries}
        remaining = boundaries + [other for other in comparisons if other.is_named and other.time in times]
    return max(remaining, key=lambda comparison: comparison.strictness)


def apply_lookup_comparison(relationship: Relationship, comparisons: list[TimeComparison]) -> Relationship:
    """Return the look-up with its cutoff. Its earliest date hides whole rows, unless test shows that another does."""
    best = select_comparison(comparisons, is_forced=True)
    assert best is not None
    if not best.is_boundary:
        alternatives = [comparison for comparison in comparisons if comparison.cutoff == best.cutoff]
        best = min(alternatives, key=lambda comparison: comparison.strictness)
    is_shared = len(best.pairs.side_indices) > 2 * len(np.unique(best.pairs.side_indices))
    is_irrelevant = not best.is_boundary and not best.is_hidden.any()
    if is_irrelevant or (is_shared and best.is_start):  # Then only the later dates themselves are hidden.
        return replace(relationship, cutoff=best.cutoff)
    resolution = {}
    if best.resolution and best.is_mostly_train(best.is_hidden & (best.ages >= 0)):
        resolution[best.time] = best.resolution
    return replace(relationship, time=best.time, cutoff=best.cutoff, resolution=relationship.resolution | resolution)


def compute_horizon_gap(times: pd.Series, cutoffs: pd.Series, train_count: int, is_forecast: bool) -> float:
    """Return how far to move cutoffs back, so that no row sees fresher side rows than the last test row can.

    This is 0 unless the side table runs through train's period and ends before test's does. Then it is the horizon,
    so that a validation row sees no side row after the origin of its fold.
    """
    end = np.nanmax(convert_to_days(times))
    days = convert_to_days(cutoffs)
    train, test = np.split(days, [train_count])
    if (train <= end).mean() < 0.5 or (test > end).mean() < (0.2 if is_forecast else 0.5):
        return 0.0
    step = float(np.nanmedian(np.diff(np.unique(days))))
    first = test[test > end].min()
    gap = np.nanmax(test) - first + step * (np.ceil((first - end) / step - 0.1) - 1).clip(0)
    if cutoffs.dtype.kind == "M" and 28 <= step <= 366:
        gap += 3  # Months differ in length.
    return round(float(gap), 6)
