"""Measures how much the validation rows of a forecast can say about the weights of its members."""

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.dataset.competition import Competition
from stackyard.dataset.series import hash_series
from stackyard.validation.folds import FoldPlan

_DECAY_PER_ORIGIN = 0.6


def compute_origin_weights(
    data: Competition, folds: FoldPlan, rows: Array, predictions: list[Array], loss: str
) -> Array | None:
    """Return a stacker's weight for each of `rows`, given its members' `predictions`, or None for equal weights.

    The latest origin is most like that of test. An origin that was hard for every member must not decide alone.
    """
    if folds.forecast is None or len(folds) == 1:
        return None
    numbers = folds.assignment[0][rows]
    totals = [np.bincount(numbers, data.task.compute_row_losses(data.y[rows], values, loss)) for values in predictions]
    best_totals = np.min(totals, axis=0)
    floor = 1e-3 * best_totals.mean() / len(rows) + 1e-300
    weights = 1 / np.maximum(best_totals / np.maximum(np.bincount(numbers), 1), floor)[numbers]
    if folds.origins is None:
        weights = weights * _DECAY_PER_ORIGIN ** (len(folds) - 1.0 - numbers)
    return np.asarray(weights / weights.mean())


def count_independent_trials(data: Competition, folds: FoldPlan, rows: Array, predictions: list[Array]) -> float | None:
    """Return the effective sample size of `rows` for comparing members, or None if the folds are no forecast's.

    The errors of a series after one origin are one trial. Series that share a shock, such as a bad year, count as one.
    """
    if folds.forecast is None or folds.times is None:
        return None
    numbers = folds.assignment[0][rows]
    cells = pd.MultiIndex.from_arrays([numbers, hash_series(data.train, folds.forecast.series)[rows]])
    errors = pd.DataFrame(np.column_stack([values[:, 0] - data.y[rows, 0] for values in predictions]), cells)
    # The sign makes large and small series count alike. Its mean over the series is the common part of their bias.
    biases = np.sign(errors).groupby(level=[0, 1]).mean()
    common = biases.groupby(level=0).transform("mean")
    correlation = float((common**2).mean(axis=None) / max((biases**2).mean(axis=None), 1e-12))
    horizon_count = min(len(np.unique(numbers)), (np.ptp(folds.times[rows]) + 1) / folds.forecast.horizon)
    return float(horizon_count / max(correlation, 1 / len(biases)))
