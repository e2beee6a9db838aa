"""Encodes key columns as 64-bit hashes, and times as days. A missing key has the hash 0."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stackyard.arrays import Array
from stackyard.dataset.series import combine_hashes
from stackyard.schema.relationships import Period, Relationship

_MAX_EXACT_FLOAT = 10**15  # Larger integers are hashed as text.
_EPOCH = np.datetime64("1970-01-01", "us")
_EPOCH_WEEKDAY = 3
_MONTH_COUNTS = {Period.MONTH: 1, Period.QUARTER: 3, Period.YEAR: 12}
_DAY_COUNTS = {Period.HOUR: 1 / 24, Period.DAY: 1.0, Period.WEEK: 7.0}
_INSTANT_DAYS = 1e-6


def hash_column(values: pd.Series, normalize: bool = True) -> Array:
    """Return a hash per value, equal for the number 7 and the text "7".

    With `normalize`, letter case and leading or trailing zeros of numbers are ignored too.
    """
    if values.dtype.kind == "M":
        hashes = pd.util.hash_array(values.to_numpy("datetime64[us]").view("int64"))
    elif values.dtype.kind == "f" or (values.dtype.kind == "i" and values.abs().max() < _MAX_EXACT_FLOAT):
        hashes = pd.util.hash_array(values.to_numpy(float) + 0.0)
    else:
        codes, levels = pd.factorize(values)
        texts = pa.array(np.asarray(levels)).cast(pa.string())
        hashes = np.append(_hash_texts(pc.utf8_lower(texts) if normalize else texts, normalize), np.uint64(0))[codes]
    return np.where(values.isna(), np.uint64(0), hashes | np.uint64(1))


def _hash_texts(texts: pa.Array, normalize: bool) -> Array:
    hashes = pd.util.hash_array(texts.to_numpy(zero_copy_only=False), categorize=False)
    is_number = pc.match_substring_regex(texts, r"^-?\d{1,15}(\.\d+)?$" if normalize else r"^(0|-?[1-9]\d{0,14})$")
    if is_number.true_count:
        numbers = texts.filter(is_number).cast(pa.float64()).to_numpy()
        hashes[is_number.to_numpy(zero_copy_only=False)] = pd.util.hash_array(numbers)
    return hashes


def hash_keys(frame: pd.DataFrame, names: Iterable[str]) -> Array:
    """Return a hash per row of the normalized columns `names`."""
    return combine_hashes((hash_column(frame[name]) for name in names), len(frame))


def hash_side_keys(frame: pd.DataFrame, relationship: Relationship) -> Array:
    """Return the key of `relationship` for each row of its side table."""
    return combine_hashes((_hash_key(frame[name], name, relationship) for name in relationship.key), len(frame))


def hash_parent_keys(frame: pd.DataFrame, relationship: Relationship) -> Array:
    """Return the key of `relationship` for each row of its parent."""
    columns = (_hash_key(frame[parent_name], name, relationship) for name, parent_name in relationship.key.items())
    return combine_hashes(columns, len(frame))


def _hash_key(values: pd.Series, name: str, relationship: Relationship) -> Array:
    if name in relationship.resolution and values.dtype.kind == "M":
        values = pd.Series(number_periods(values, relationship.resolution[name], relationship.week_start))
    return hash_column(values, normalize=name in relationship.normalized)


def number_periods(dates: pd.Series, period: Period, week_start: int = 0) -> Array:
    """Return the number of the period that contains each date. A year's number is the year itself."""
    if period in _MONTH_COUNTS:
        months = dates.dt.year * 12 + dates.dt.month - 1
        return np.asarray(months.to_numpy(float, na_value=np.nan) // _MONTH_COUNTS[period])
    hours = np.floor((dates.to_numpy("datetime64[us]") - _EPOCH) / np.timedelta64(1, "h"))
    if period == Period.WEEK:
        hours += 24 * (_EPOCH_WEEKDAY - week_start)
    return np.asarray(hours // round(24 * _DAY_COUNTS[period]))


def convert_to_days(values: pd.Series) -> Array:
    """Return dates as days since 1970, and numbers unchanged."""
    if values.dtype.kind != "M":
        return np.asarray(values.to_numpy(float))
    return np.asarray((values.to_numpy("datetime64[us]") - _EPOCH) / np.timedelta64(1, "D"))


def compute_period_ends(values: pd.Series, period: Period | None) -> Array:
    """Return, in days, the last instant that each value may stand for."""
    if period is None or values.dtype.kind != "M":
        return convert_to_days(values)
    if period in _DAY_COUNTS:
        return convert_to_days(values) + _DAY_COUNTS[period] - _INSTANT_DAYS
    next_months = (number_periods(values, period) + 1) * _MONTH_COUNTS[period] - 1970 * 12
    starts = np.nan_to_num(next_months).astype("int64").astype("datetime64[M]")
    return np.where(np.isnan(next_months), np.nan, convert_to_days(pd.Series(starts)) - _INSTANT_DAYS)
