"""Building blocks of feature steps and encoders: the training target, category codes and target encoding."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stackyard.arrays import Array

_RARE_COUNT = 10  # A level with fewer training rows is rare.


@dataclass
class FoldTarget:
    """The target of one fold's training rows, in the forms that feature steps use."""

    signals: Array  # rows × at most four standardised columns; see `summarise_target`
    sample_weight: Array | None
    inner_folds: Array  # the inner fold index of each row
    ordered: bool  # whether the inner folds are in time order, so that a row may use only earlier ones
    values: pd.Series | pd.DataFrame | None  # the `y` that custom transformers receive
    times: Array | None = None  # the time step of each row, under time folds
    trend_damping: float = 0.0  # the share by which time slows down after the last training row

    def select_rows(self, rows: Array) -> "FoldTarget":
        sample_weight = None if self.sample_weight is None else self.sample_weight[rows]
        return FoldTarget(self.signals[rows], sample_weight, self.inner_folds[rows], self.ordered, None)

    def sample_indices(self, max_rows: int) -> Array:
        """Return at most `max_rows` evenly spaced row indices."""
        row_count = len(self.inner_folds)
        return np.arange(0, row_count, math.ceil(row_count / max_rows))


def summarise_target(encoded_target: Array, max_columns: int = 4) -> Array:
    """Standardise `encoded_target`, reduced to its `max_columns` principal components if it has more columns."""
    centred = encoded_target - encoded_target.mean(axis=0)
    if encoded_target.shape[1] > max_columns:
        eigenvectors = np.linalg.eigh(centred.T @ centred)[1]
        centred = centred @ eigenvectors[:, : -max_columns - 1 : -1]
    deviations = centred.std(axis=0)
    return np.asarray(centred / np.maximum(deviations, 1e-12 * deviations.max() or 1.0), dtype=np.float64)


def is_category(values: pd.Series | Array) -> bool:
    return isinstance(values.dtype, pd.CategoricalDtype)


def get_numeric_columns(frame: pd.DataFrame) -> list[str]:
    return [name for name, dtype in frame.dtypes.items() if dtype.kind == "f"]


def get_categorical_columns(frame: pd.DataFrame) -> list[str]:
    return [name for name, dtype in frame.dtypes.items() if isinstance(dtype, pd.CategoricalDtype)]


def _count_levels(values: pd.Series) -> Array:
    """Return the number of missing values, followed by the row count of each level."""
    return np.bincount(values.array.codes.astype(int) + 1, minlength=len(values.dtype.categories) + 1)


def get_used_levels(values: pd.Series) -> pd.Series:
    return pd.Series(values.dtype.categories[_count_levels(values)[1:] > 0])


def compute_singleton_share(values: pd.Series) -> float:
    """Return the share of rows whose level occurs once, which estimates the chance that a new row's is unseen."""
    return float(np.count_nonzero(_count_levels(values) == 1) / len(values))


class CategoryEncoder:
    """Maps the training values to the codes 0 to `size` - 1, and unseen values to `size`. Missing is a value."""

    def fit(self, values: pd.Series | Array) -> Array:
        """Learn the levels of `values` and return their codes."""
        if is_category(values):
            self.levels = pd.Index(get_used_levels(values))
            self.size = len(self.levels) + 1
            codes = self.encode_values(values)
        else:
            # The default hash table has a slot per row, and is too large for the CPU cache.
            codes, levels = pd.factorize(np.asarray(values), use_na_sentinel=False, size_hint=4096)
            self.levels, self.size = pd.Index(levels), len(levels)
        self.counts = np.bincount(codes, minlength=self.size + 1).astype(np.int32)
        return np.asarray(codes)

    def encode_values(self, values: pd.Series | Array) -> Array:
        if isinstance(values, pd.Series) and is_category(values):
            codes = np.append(self._find_codes(values.dtype.categories), self.size - 1)
            return np.asarray(codes[values.array.codes])
        return self._find_codes(np.asarray(values))

    def _find_codes(self, values: pd.Index | Array) -> Array:
        indices = self.levels.get_indexer(values)
        return np.where(indices < 0, self.size, indices)

    def get_counts(self, codes: Array, is_training: bool) -> Array:
        """Return the number of training rows with each of `codes`."""
        counts = self.counts
        if not is_training:
            # A training row counts itself, so a new row does too. Common levels retain the count that trees split on.
            counts = counts + (counts < _RARE_COUNT)
        return np.asarray(counts.astype(np.float32)[codes])


class TargetMeans:
    """Target encoding: the smoothed mean of each target signal by level."""

    def __init__(self, smoothing: float = 10.0) -> None:
        self.smoothing = smoothing

    def fit_transform(self, codes: Array, size: int, target: FoldTarget) -> Array:
        """Learn the means of the codes 0 to `size`. Return those of the training rows, each computed from the other
        inner folds, or from the earlier ones if `target.ordered`."""
        fold_count = int(target.inner_folds.max()) + 1
        cells = codes * fold_count + target.inner_folds

        def compute_sums(values: Array | None) -> tuple[Array, Array]:
            """Return the sum of `values` by level, and the out-of-fold sum by level and inner fold."""
            sums = np.bincount(cells, values, (size + 1) * fold_count).reshape(size + 1, fold_count)
            totals = sums @ np.ones(fold_count)
            available = sums.cumsum(axis=1) if target.ordered else totals[:, None]
            return totals, (available - sums).ravel()

        weights, out_of_fold_weights = compute_sums(target.sample_weight)
        self.means = np.empty((size + 1, target.signals.shape[1]), np.float32)
        encoded = np.empty(target.signals.shape, np.float32)
        for index, signal in enumerate(target.signals.T):
            if target.sample_weight is not None:
                signal = signal * target.sample_weight
            totals, out_of_fold_totals = compute_sums(signal)
            self.means[:, index] = totals / (weights + self.smoothing)
            encoded[:, index] = (out_of_fold_totals / (out_of_fold_weights + self.smoothing))[cells]
        return encoded

    def transform(self, codes: Array) -> Array:
        return np.asarray(self.means.take(codes, axis=0))


def compute_level_strength(codes: Array, size: int, target: FoldTarget) -> float:
    """Return the share of the target's variance that the out-of-fold target encoding of `codes` explains."""
    return compute_explained_variance(TargetMeans().fit_transform(codes, size, target), target.signals)


def compute_explained_variance(predictions: Array, signals: Array) -> float:
    """Return the squared correlation of `predictions` with the standardised `signals`, or 0 if it is negative."""
    covariance = float(np.vdot(predictions, signals))
    return max(covariance, 0) ** 2 / max(float(np.vdot(predictions, predictions)) * signals.size, 1e-12)


def select_strongest_columns(frame: pd.DataFrame, names: list[str], target: FoldTarget, count: int) -> list[str]:
    """Return the `count` of `names` that explain the target best. A numeric column is scored in 16 quantile bins."""
    if len(names) <= count:
        return names
    rows = target.sample_indices(20_000)
    sample_target = target.select_rows(rows)

    def compute_strength(name: str) -> float:
        values = frame[name].iloc[rows]
        if not is_category(values):
            values = np.ceil(values.rank(pct=True) * 16)
        encoder = CategoryEncoder()
        return compute_level_strength(encoder.fit(values), encoder.size, sample_target)

    return sorted(names, key=compute_strength, reverse=True)[:count]
