"""Adapts any scikit-learn estimator that a model's YAML file names."""

import inspect
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import has_fit_parameter

from stackyard.arrays import Array
from stackyard.config.specs import Spec
from stackyard.errors import make_unknown_error
from stackyard.features.step import Matrix
from stackyard.models.base import EarlyStopping, Learner, LearnerConfig, Rows

_SCORE_SCALES = 2.0 ** np.arange(-3, 4.5, 0.5)  # one per iteration, for a classifier without `predict_proba`
UNSCALED_ITERATION = int(np.argmax(_SCORE_SCALES == 1)) + 1
_INITIAL_ROUNDS = 64


def _get_params(estimator: BaseEstimator) -> Spec:
    """A user's class need not have `get_params`."""
    return dict(estimator.get_params() if hasattr(estimator, "get_params") else vars(estimator))


def _is_catboost(estimator: BaseEstimator) -> bool:
    return any(base.__module__.startswith("catboost.") for base in type(estimator).__mro__)


class Estimator(Learner):
    """Fits a clone of `estimator` with `params`.

    `rounds_param` names the parameter that counts the rounds of an ensemble with `staged_predict`, which is then
    stopped early. Unless `sets_seed` is False, the estimator's seeds are set to the bag's.
    """

    def __init__(
        self,
        setup: LearnerConfig,
        estimator: BaseEstimator,
        params: Spec,
        rounds_param: str | None,
        sets_seed: bool = True,
    ) -> None:
        super().__init__(setup)
        self.rounds_param = rounds_param
        self.patience = params.pop("early_stopping_rounds", None) if rounds_param else None
        self.estimator = clone(estimator, safe=False)
        defaults, overrides = _get_params(self.estimator), {}
        if _is_catboost(estimator):  # Its `get_params` lists only the parameters that were set.
            defaults = dict.fromkeys(inspect.signature(type(estimator)).parameters) | defaults
            overrides["allow_writing_files"] = False
        for name in params:
            if name not in defaults:
                raise make_unknown_error(f"parameter of {type(estimator).__name__} named", name, defaults)
        if rounds_param and defaults.get("loss") == "squared_error" and setup.objective.loss == "absolute":
            params = {"loss": "absolute_error"} | params
        seeds = self._find_seeds(defaults | params)
        self.seeded = bool(seeds)
        if sets_seed:  # The first bag retains a seed that the user set.
            params = params | {name: setup.seed for name, seed in seeds.items() if seed is None or setup.replaces_seed}
        self._set_params(**overrides | params)
        self.supports_scaled_target = _get_params(self.estimator).get("loss") not in ("poisson", "gamma")

    def _find_seeds(self, params: Spec) -> Spec:
        seeds = {name: value for name, value in params.items() if re.search(r"(^|_)(random_state|seed)$", name)}
        if _is_catboost(self.estimator):  # It has two names for the seed, and only one may be set.
            return {name: seed for name, seed in seeds.items() if seed is not None} or {"random_state": None}
        return seeds

    def _set_params(self, **params: Any) -> None:
        if hasattr(self.estimator, "set_params"):
            self.estimator.set_params(**params)
        else:
            vars(self.estimator).update(params)

    def fit(self, train: Rows, stopping: EarlyStopping, **fit_params: Any) -> None:
        if train.sample_weight is not None and not has_fit_parameter(self.estimator, "sample_weight"):
            train = self._resample_rows(train, train.sample_weight)
        if isinstance(train.x, np.ndarray) and (is_empty := np.isnan(np.fmax.reduce(train.x))).any():
            train = replace(train, x=np.where(is_empty, np.float32(0), train.x))  # Binning fails on an empty column.
        if "n_neighbors" in _get_params(self.estimator) and hasattr(self.estimator, "set_params"):
            self._set_params(n_neighbors=min(self.estimator.n_neighbors, len(train)))
        if self.rounds_param:
            self._fit_rounds(self.rounds_param, train, stopping)
        else:
            self._fit_estimator(train, **fit_params)
        if self._needs_calibration:
            half_scores = [self._compute_scores(half.x) for half in stopping.halves]
            for iteration, scale in enumerate(_SCORE_SCALES[: stopping.limit], 1):
                predictions = [self.objective.invert_link(scores * scale) for scores in half_scores]
                stopping.evaluate_predictions(iteration, self.objective, predictions, None)

    def _resample_rows(self, train: Rows, sample_weight: Array) -> Rows:
        """Return unweighted rows, drawn with probabilities proportional to `sample_weight`."""
        generator = np.random.default_rng(self.setup.seed)
        indices = generator.choice(len(train), len(train), p=sample_weight / sample_weight.sum())
        if self.objective.class_count:  # Each class needs a row, so that the prediction has a column for it.
            first_indices = np.unique(train.y, return_index=True)[1]
            indices[: len(first_indices)] = first_indices
        return Rows(train.x, train.y).select_rows(indices)

    def _fit_estimator(self, train: Rows, **fit_params: Any) -> None:
        is_parallel = self.setup.n_jobs > 1 and "n_jobs" in _get_params(self.estimator)
        if is_parallel:
            self._set_params(n_jobs=self.setup.n_jobs)
        if train.sample_weight is not None:
            fit_params["sample_weight"] = train.sample_weight
        self.estimator.fit(train.x, self.convert_target(train.y), **fit_params)
        if is_parallel:
            self._set_params(n_jobs=1)  # Threads would sum the trees' predictions in a nondeterministic order.

    def convert_target(self, y: Array) -> Array:
        return y.astype(int) if self.objective.class_count else y

    def _fit_rounds(self, rounds_param: str, train: Rows, stopping: EarlyStopping) -> None:
        """Fit with early stopping. An estimator with `warm_start` doubles its rounds until it stops improving."""
        max_rounds = rounds = stopping.limit_rounds(self.estimator.get_params()[rounds_param])
        stops_early = bool(stopping.halves and self.patience)
        if stops_early and "warm_start" in self.estimator.get_params():
            self._set_params(warm_start=True)
            rounds = min(_INITIAL_ROUNDS, max_rounds)
        while True:
            self._set_params(**{rounds_param: rounds})
            self._fit_estimator(train)
            if not stops_early:
                stopping.last_iteration = rounds
                return
            if not self._evaluate_new_rounds(stopping) or rounds == max_rounds:
                return
            rounds = min(2 * rounds, max_rounds)

    def _evaluate_new_rounds(self, stopping: EarlyStopping) -> bool:
        """Record the losses of the rounds after `stopping.last_iteration`, and return whether to continue."""
        rounds = enumerate(zip(*(self._iter_round_outputs(half.x) for half in stopping.halves), strict=True), 1)
        return all(
            stopping.evaluate_predictions(iteration, self.objective, map(self._format_output, outputs), self.patience)
            for iteration, outputs in islice(rounds, stopping.last_iteration, None)
        )

    @property
    def _needs_calibration(self) -> bool:
        has_scores_only = hasattr(self.estimator, "decision_function") and not hasattr(self.estimator, "predict_proba")
        return bool(self.objective.class_count) and has_scores_only

    def _compute_scores(self, x: Matrix) -> Array:
        return np.asarray(self.estimator.decision_function(x), dtype=float).reshape(x.shape[0], -1)

    def _iter_round_outputs(self, x: Matrix) -> Iterator[Array]:
        if self.objective.class_count:
            return iter(self.estimator.staged_predict_proba(x))
        return iter(self.estimator.staged_predict(x))

    def _format_output(self, output: Array) -> Array:
        columns = np.asarray(output, dtype=float).reshape(len(output), -1)
        return columns[:, -1:] if self.objective.class_count == 2 else columns

    def predict(self, x: Matrix, iteration: int) -> Array:
        if self.rounds_param:
            # The estimator may have stopped by itself before `iteration`.
            return self._format_output(deque(islice(self._iter_round_outputs(x), iteration), maxlen=1)[0])
        if self._needs_calibration:
            return self.objective.invert_link(self._compute_scores(x) * _SCORE_SCALES[iteration - 1])
        if hasattr(self.estimator, "predict_proba") and self.objective.class_count:
            return self._format_output(self.estimator.predict_proba(x))
        return self.objective.encode_target(np.asarray(self.estimator.predict(x), dtype=float).ravel()).astype(float)

    def get_importances(self) -> Array | None:
        return getattr(self.estimator, "feature_importances_", None)
