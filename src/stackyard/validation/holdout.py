"""Decides which rows choose a fit's stopping point, and which fit predicts each half of the validation rows."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.dataset.competition import Competition
from stackyard.dataset.series import hash_series
from stackyard.errors import UserError
from stackyard.validation.folds import FoldPlan


@dataclass(frozen=True)
class Holdout:
    validation_halves: tuple[Array, Array]  # indices into the validation rows
    allows_early_stopping: bool = True
    stopping_indices: Array | None = None  # training rows that choose the stopping point, instead of validation rows
    cross_fit_indices: tuple[Array, Array] | None = None  # for each half, the training rows of a separate fit

    def with_stopping_indices(self, indices: Array, train_count: int) -> "Holdout":
        """Stop on the training rows `indices`, or not at all if they are too few or too many of `train_count`."""
        if 4 <= len(indices) < train_count / 2:
            return replace(self, allows_early_stopping=True, stopping_indices=indices)
        return replace(self, allows_early_stopping=False, stopping_indices=None)


def split_validation_rows(folds: FoldPlan, validation_indices: Array) -> Holdout:
    """Return the default: each half of the validation rows is predicted at the best iteration of the other."""
    is_second = np.zeros(0, dtype=bool)
    if len(validation_indices):
        is_second = folds.assign_inner_folds(validation_indices, 2) == 1
    if not is_second.any():  # The fold may be a single group.
        is_second = np.arange(len(validation_indices)) >= len(validation_indices) // 2
    return Holdout((np.flatnonzero(~is_second), np.flatnonzero(is_second)))


def select_inner_stopping_rows(folds: FoldPlan, inner_folds: Array) -> Array:
    """Return about a tenth of the training rows, from the last inner fold."""
    indices = np.flatnonzero(inner_folds == inner_folds.max())
    if folds.groups is not None or folds.inner_folds_are_ordered:
        return indices
    return indices[::2]


def adapt_model_holdout(
    holdout: Holdout, data: Competition, folds: FoldPlan, train_indices: Array, train_count: int
) -> Holdout:
    """Keep rows after a forecast's origin from choosing the stopping point of a level-1 model.

    The latest training rows choose it: those of a quarter of the series, or a short stretch of all if they are few.
    """
    if folds.forecast is None or folds.times is None:
        return holdout
    times = folds.times[train_indices]
    series = pd.factorize(hash_series(data.train, folds.forecast.series)[train_indices], sort=True)[0]
    has_many_series = series.max() >= 15
    max_length = np.ptp(times) // (4 if has_many_series else 8)
    length = max(min(folds.forecast.horizon, max_length), np.ptp(times) // 20, 1)
    indices = np.flatnonzero((times > times.max() - length) & ((series % 4 == 0) | ~has_many_series))
    return holdout.with_stopping_indices(indices, train_count)


def adapt_stacker_holdout(
    holdout: Holdout, data: Competition, folds: FoldPlan, train_indices: Array, has_features: bool
) -> Holdout:
    """With one origin a stacker trains on its validation rows, so predict each half of the series from the other."""
    if folds.forecast is None or len(folds) > 1:
        return holdout
    validation_indices = folds.get_fold(0).validation_indices
    if has_features or not np.array_equal(train_indices, validation_indices):
        raise UserError("With one forecast fold a stacker takes no passthrough or filter. Leave it out.")
    series = pd.factorize(hash_series(data.train, folds.forecast.series)[validation_indices], sort=True)[0]
    first, second = holdout.validation_halves
    if series.max() > 0:
        first, second = np.flatnonzero(series % 2 == 0), np.flatnonzero(series % 2 == 1)
    return Holdout((first, second), allows_early_stopping=False, cross_fit_indices=(second, first))
