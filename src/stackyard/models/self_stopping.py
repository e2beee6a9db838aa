"""Adapts an estimator whose `fit` takes validation data and stops early by itself."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from stackyard.arrays import Array
from stackyard.config.specs import Spec
from stackyard.features.step import Matrix
from stackyard.models.base import EarlyStopping, LearnerConfig, Rows
from stackyard.models.estimator import UNSCALED_ITERATION, Estimator
from stackyard.usercode.loading import is_installed

_PATIENCE_PARAMS = ("early_stopping_rounds", "early_stopping_round", "od_wait", "early_stopping", "patience")
_MEAN_ITERATION = 3  # Iterations 1 and 2 select one of the two fits, and this one their mean.


def find_validation_adapter(estimator: BaseEstimator, params: Spec) -> Callable[[Matrix, Array], Spec] | None:
    """Return a function from validation `x` and `y` to keyword arguments of `estimator.fit`, or None if it has none.

    A class from an installed library receives validation data only if its patience is set.
    """
    if hasattr(estimator, "get_params"):
        params = estimator.get_params() | params
    file = getattr(inspect.getmodule(type(estimator)), "__file__", None)
    if file and is_installed(file) and all(params.get(name) in (None, False, "auto") for name in _PATIENCE_PARAMS):
        return None
    names = {name.lower(): name for name in inspect.signature(estimator.fit).parameters}
    for suffix in ("val", "valid", "validation"):
        if {f"x_{suffix}", f"y_{suffix}"} <= set(names):
            return lambda x, y: {names[f"x_{suffix}"]: x, names[f"y_{suffix}"]: y}
    if "eval_set" in names:
        return lambda x, y: {"eval_set": [(x, y)]}
    if "validation_data" in names:
        return lambda x, y: {"validation_data": (x, y)}
    return None


class SelfStopping(Estimator):
    """Fits the estimator twice, to stop on each half of the validation fold.

    Each half is predicted by the fit that stopped on the other half, and the test rows by the mean of both fits.
    """

    def __init__(self, setup: LearnerConfig, estimator: BaseEstimator, params: Spec, rounds_param: str | None) -> None:
        super().__init__(setup, estimator, params, rounds_param)
        self.fits: list[Estimator] = []

    def fit(self, train: Rows, stopping: EarlyStopping, **_: Any) -> None:
        halves, build_fit_params = list(stopping.halves), find_validation_adapter(self.estimator, {})
        assert build_fit_params is not None
        if not halves:  # A fit on all rows stops on a tenth of them.
            is_validation = np.arange(len(train)) % 10 == 9
            halves = [train.select_rows(np.flatnonzero(is_validation))]
            train = train.select_rows(np.flatnonzero(~is_validation))
        for half in halves:
            learner = Estimator(self.setup, copy.deepcopy(self.estimator), {}, None, sets_seed=False)
            fit_params = build_fit_params(half.x, self.convert_target(half.y))
            learner.fit(train, EarlyStopping([], UNSCALED_ITERATION), **fit_params)
            self.fits.append(learner)
        stopping.last_iteration = _MEAN_ITERATION
        stopping.selected_iterations = [len(halves), 1, _MEAN_ITERATION]

    def predict(self, x: Matrix, iteration: int) -> Array:
        learners = self.fits if iteration == _MEAN_ITERATION else [self.fits[iteration - 1]]
        return np.asarray(np.mean([learner.predict(x, UNSCALED_ITERATION) for learner in learners], axis=0))

    def get_importances(self) -> Array | None:
        return self.fits[0].get_importances()
