"""Finds dates that a table stores as numbers: packed into one column, or in columns named year, month, day and hour."""

import re
from collections.abc import Iterator
from itertools import takewhile

import pandas as pd

from stackyard.io.dates import EPOCH_UNITS, PART_RANGES, infer_number_format, is_time_name, parse_number_dates
from stackyard.schema.time import DerivedDate

_SAMPLE_ROWS = 1_000
_NAMED_PARTS = {"year": "%Y", "month": "%m", "day": "%d", "hour": "%H"}


def infer_derived_dates(train: pd.DataFrame, test: pd.DataFrame | None = None) -> list[DerivedDate]:
    """Return the dates in the numeric columns of `train`. They must also be dates in `test`."""
    sample = train.iloc[:: max(-(-len(train) // _SAMPLE_ROWS), 1)]
    numbers = [name for name, dtype in sample.dtypes.items() if dtype.kind == "f"]
    dates = []
    for name in numbers:
        date_format = infer_number_format(sample[name], name)
        if date_format and (test is None or _are_dates(test[name].dropna()[:_SAMPLE_ROWS], date_format)):
            is_certain = date_format not in EPOCH_UNITS or is_time_name(name)
            dates.append(DerivedDate((name,), date_format, replaces_column=is_certain))
    if not any(dtype.kind == "M" for dtype in sample.dtypes):
        dates += _find_named_parts(sample, numbers)
    return dates


def _are_dates(numbers: pd.Series, date_format: str) -> bool:
    return bool(pd.isna(parse_number_dates(numbers, date_format)).sum() <= len(numbers) / 2)


def _find_named_parts(sample: pd.DataFrame, numbers: list[str]) -> Iterator[DerivedDate]:
    columns_by_part = [_find_part_columns(sample, numbers, word) for word in _NAMED_PARTS]
    for stem in columns_by_part[0]:
        names = tuple(takewhile(bool, (columns.get(stem, "") for columns in columns_by_part)))
        if len(names) > 2 and sample[names[2]].max() <= 7:  # The day is a day of the week.
            names = names[:2]
        if len(names) > 1:
            yield DerivedDate(names, " ".join(list(_NAMED_PARTS.values())[: len(names)]))


def _find_part_columns(sample: pd.DataFrame, numbers: list[str], word: str) -> dict[str, str]:
    """Return the columns that have `word` in their name and values in its range, by the rest of their name."""
    pattern = re.compile(rf"(?<![a-z]){word}(?![a-z])")
    columns = {}
    for name in numbers:
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
        if pattern.search(words) and sample[name].dropna().between(*PART_RANGES[_NAMED_PARTS[word]]).mean() >= 0.99:
            columns[pattern.sub("", words)] = name
    return columns
