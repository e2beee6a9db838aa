"""Summarizes the columns that could be keys."""

import re
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.dataset.related.keys import hash_column
from stackyard.io.dates import is_time_name
from stackyard.schema.relationships import Period

MIN_UNIQUE_SHARE = 0.98  # A look-up may repeat a few of its keys.
_KEY_WORDS = {"id", "ids", "key", "code", "no", "nbr", "num", "number", "index", "idx", "uid", "uuid", "ref"}
_KEY_NAME = re.compile(rf"(^| )(id|key|({'|'.join(_KEY_WORDS)})( \d+)?$)( |$)|(?<!pa)(?<!val)(?<!gr)(?<!b)id$")


def _split_words(name: str) -> list[str]:
    return [word.casefold() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+", name)]


@cache
def split_into_stems(name: str) -> tuple[str, ...]:
    """Return the lower-case words of `name`, without plural endings and words such as `id` that only mark a key."""
    return tuple(re.sub(r"(?<=..)(ie|y|e)?s?$", "", word) for word in _split_words(name) if word not in _KEY_WORDS)


@dataclass(eq=False)
class ColumnProfile:
    name: str
    values: pd.Series
    table: str  # the side table that the column comes from, or "" for the main table's own
    row_count: int  # of distinct rows

    @cached_property
    def base_name(self) -> str:
        """Return `name` without the prefix of a look-up and the suffix of a derived column."""
        name = self.name.partition(".")[2] if self.table and "." in self.name else self.name
        return name.removesuffix(":date") or self.name

    @cached_property
    def stem(self) -> str:
        return "".join(split_into_stems(self.base_name)).removesuffix("id")

    @cached_property
    def has_key_name(self) -> bool:
        return bool(_KEY_NAME.search(" ".join(_split_words(self.base_name))))

    @cached_property
    def distinct(self) -> pd.Series:
        return pd.Series(self.values.dropna().unique())

    @cached_property
    def exact_hashes(self) -> Array:
        return np.unique(hash_column(self.distinct, normalize=False))

    @cached_property
    def normalized_hashes(self) -> Array:
        if self.is_number:
            return self.exact_hashes
        return np.unique(hash_column(self.distinct))

    @cached_property
    def integers(self) -> Array:
        return np.sort(self.distinct.to_numpy("int64"))

    @cached_property
    def is_number(self) -> bool:
        return self.values.dtype.kind in "if"

    @cached_property
    def is_date(self) -> bool:
        return self.values.dtype.kind == "M"

    @cached_property
    def is_time(self) -> bool:
        return self.is_date or (self.is_number and is_time_name(self.base_name))

    @cached_property
    def is_unique(self) -> bool:
        return len(self.distinct) >= MIN_UNIQUE_SHARE * min(self.row_count, self.values.count())

    @cached_property
    def resolution(self) -> Period | None:
        return infer_resolution(self.distinct)


def profile_columns(frame: pd.DataFrame, tables: dict[str, str], row_count: int) -> list[ColumnProfile]:
    """Return a profile of each column that `tables` maps to its table, unless it is empty or holds fractions."""
    profiles = []
    for name, table in tables.items():
        values = frame[name]
        if values.dtype.kind == "f":
            numbers = values.dropna().iloc[:2000]
            if (numbers % 1 > 0).any() or numbers.abs().max() >= 2**53:
                continue
        if values.count():
            profiles.append(ColumnProfile(name, values, table, row_count))
    return profiles


def count_distinct_rows(frame: pd.DataFrame) -> int:
    return int(pd.util.hash_pandas_object(frame, index=False).nunique())


def count_common_values(first: Array, second: Array) -> int:
    """Return the size of the intersection of two sorted arrays of distinct values."""
    smaller, larger = sorted((first, second), key=len)
    indices = np.searchsorted(larger, smaller).clip(max=len(larger) - 1)
    return int((larger[indices] == smaller).sum())


def infer_resolution(values: pd.Series) -> Period | None:
    """Return the longest period that each of the dates `values` may stand for, or None for exact instants."""
    if values.dtype.kind != "M":
        return None
    dates = pd.DatetimeIndex(values.dropna().unique())
    clock_times = dates - dates.normalize()
    is_midnight = clock_times == pd.Timedelta(0)
    if not is_midnight.all():
        if len(dates) >= 5 and clock_times.nunique() == 1:  # such as midnight in another zone
            return Period.DAY
        if (dates == dates.floor("h")).all():
            return Period.HOUR
        return Period.DAY if is_midnight.mean() > 0.2 else None  # Some cells may have lost their time of day.
    boundaries = {
        Period.YEAR: (dates.is_year_start, dates.is_year_end),
        Period.QUARTER: (dates.is_quarter_start, dates.is_quarter_end),
        Period.MONTH: (dates.is_month_start, dates.is_month_end),
    }
    for period, (is_start, is_end) in boundaries.items():
        if len(dates) >= 2 and (is_start.all() or is_end.all()):
            return period
    if len(dates) >= 5 and dates.day_of_week.nunique() == 1:
        return Period.WEEK
    return Period.DAY
