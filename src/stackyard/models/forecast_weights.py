"""Weights for the members of a forecast, which reflect how little a few origins can show."""

from collections.abc import Callable

import numpy as np

from stackyard.arrays import Array
from stackyard.metrics.objective import Objective
from stackyard.models.base import Rows

_MAX_ERROR_RATIO = 1.75  # to the error of the best member; the robust weight falls linearly to 0 there
_PRIOR_TRIALS = 3.0  # the effective sample size at which the fitted and the robust weights count equally


def fit_forecast_weights(
    predictions: Array, train: Rows, objective: Objective, trial_count: float, fit: Callable[[Array], Array]
) -> Array:
    """Return one weight per member of `predictions`, which are rows × members × width. The weights sum to one.

    `fit` maps a mask of members to their best weights on `train`. Those are shrunk towards weights that depend only on
    the error of each member, and the more so the smaller `trial_count`, the effective sample size of `train`.
    """
    members = predictions.transpose(1, 0, 2)
    losses = np.array([objective.compute_mean_loss(train.y, member, train.sample_weight) for member in members])
    errors = np.maximum(losses, 1e-300) ** (1 if objective.quantile else 0.5)
    ratios = errors / errors.min()
    # A few origins cannot show whether a poor member that offsets the bias of the others will do so again.
    is_contender = ratios <= _MAX_ERROR_RATIO
    fitted = np.zeros(len(members))
    fitted[is_contender] = fit(is_contender)
    robust = np.maximum(_MAX_ERROR_RATIO - ratios, 0)
    trust = trial_count / (trial_count + _PRIOR_TRIALS)
    return np.asarray(trust * fitted + (1 - trust) * robust / robust.sum())
