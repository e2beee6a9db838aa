"""Identifies the series of a forecast. Stored folds and forecasters depend on these hashes, so they must not change."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from stackyard.arrays import Array

_MAX_EXACT_INTEGER = 2**53


def hash_series_column(values: pd.Series) -> Array:
    """Return a hash that is equal for 7, 007 and 7.0 and for any letter case, and 0 for a missing value."""
    if values.dtype.kind == "M":
        hashes = pd.util.hash_array(values.to_numpy("datetime64[us]").view("int64"))
    elif values.dtype.kind == "f" or (values.dtype.kind == "i" and values.abs().max() < _MAX_EXACT_INTEGER):
        hashes = pd.util.hash_array(values.to_numpy(float) + 0.0)
    else:
        categorical = values.astype("category").array
        levels = categorical.categories.astype("str").str.lower()
        is_number = levels.str.fullmatch(r"-?\d{1,15}(\.\d+)?")
        number_hashes = pd.util.hash_array(levels.where(is_number, "0").astype(float).to_numpy())
        text_hashes = pd.util.hash_array(levels.to_numpy(object), categorize=False)
        hashes = np.append(np.where(is_number, number_hashes, text_hashes), np.uint64(0))[categorical.codes]
    return np.where(values.isna(), np.uint64(0), hashes | np.uint64(1))


def combine_hashes(hashes: Iterable[Array], row_count: int) -> Array:
    combined = np.zeros(row_count, np.uint64)
    for column_hashes in hashes:
        combined = combined * np.uint64(1_000_003) + column_hashes
    return combined


def hash_series(frame: pd.DataFrame, columns: Iterable[str]) -> Array:
    """Return one hash per row of `frame` for its values in `columns`."""
    return combine_hashes((hash_series_column(frame[name]) for name in columns), len(frame))


def is_constant_within(values: pd.Series, keys: Array) -> bool:
    """Return whether rows with equal `keys` have equal `values`."""
    return len(pd.unique(combine_hashes([keys, hash_series_column(values)], len(keys)))) == len(pd.unique(keys))
