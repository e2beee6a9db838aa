"""One learner fitted to one target. Handles absent classes, the target's scale and the margin of another model."""

import pkgutil
from dataclasses import replace

import numpy as np

from stackyard.arrays import Array
from stackyard.config.models import Encoding, ModelSettings
from stackyard.config.specs import Spec
from stackyard.errors import UserError
from stackyard.metrics.objective import SMALLEST_PROBABILITY, Objective, compute_safe_scale
from stackyard.models.base import EarlyStopping, Learner, LearnerConfig, Matrix, Rows, select_block
from stackyard.usercode.loading import instantiate_spec

_BLOCK_ROWS = 32_768


def import_library(model: ModelSettings) -> None:
    """Import the model's library before the fit, so that the import is not counted as a cost of every fit."""
    for spec in (model.learner, model.classifier, model.regressor):
        if spec and spec["_target_"].startswith(("stackyard.", "sklearn.")):
            pkgutil.resolve_name(spec["_target_"].rpartition(".")[0])


def make_learner(model: ModelSettings, params: Spec, setup: LearnerConfig) -> Learner:
    if model.learner:
        learner: Learner = instantiate_spec(model.learner, setup=setup, **instantiate_spec(params))
        return learner
    from stackyard.models.estimator import Estimator
    from stackyard.models.self_stopping import SelfStopping, find_validation_adapter

    estimator = instantiate_spec(model.classifier if setup.objective.class_count else model.regressor)
    if not hasattr(estimator, "fit"):  # It is a factory function.
        estimator = estimator()
    adapter = SelfStopping if not model.stages and find_validation_adapter(estimator, params) else Estimator
    return adapter(setup, estimator, instantiate_spec(params), model.stages)


class TargetModel:
    def __init__(
        self, model: ModelSettings, params: Spec, setup: LearnerConfig, train: Rows, stopping: EarlyStopping
    ) -> None:
        is_stacker = model.encoding == Encoding.PREDICTIONS
        self.objective = self.learner_objective = setup.objective
        self.present_classes = np.arange(self.objective.class_count)
        if self.objective.class_count and not is_stacker:
            self.present_classes = np.flatnonzero(np.bincount(train.y.astype(int)))
        self.centre, self.scale = 0.0, 1.0
        self.learner = None
        self.constant = float(train.y[0])
        self.iterations = [0, 0, 0]
        if train.y.min() == train.y.max() and not is_stacker:
            return  # Most libraries reject a constant target.
        if self._has_absent_classes:
            self.learner_objective = Objective(len(self.present_classes), self.objective.loss)
        self.learner = make_learner(model, params, replace(setup, objective=self.learner_objective))
        if train.margin is not None and not self.learner.supports_margin:
            raise UserError(
                f"'{model.name}' cannot start from a margin. Only LightGBM, XGBoost and CatBoost can, and only with "
                "an objective that predicts the plain sum of the trees."
            )
        if model.scale_target and not self.objective.class_count:
            self.centre, self.scale = float(train.y.mean()), float(train.y.std())
        elif self.learner.supports_scaled_target and not self.objective.class_count and not is_stacker:
            self.centre, self.scale = compute_safe_scale(train.y)
        halves = [self._convert_rows(half) for half in stopping.halves]
        stopping.halves = halves if all(map(len, halves)) else []
        self.learner.fit(self._convert_rows(train), stopping)
        self.iterations = stopping.iterations

    @property
    def _has_absent_classes(self) -> bool:
        return len(self.present_classes) < self.objective.class_count

    def _convert_rows(self, rows: Rows) -> Rows:
        """Return `rows` with the class codes and the scale that the learner uses."""
        if self._has_absent_classes:
            rows = rows.select_rows(np.flatnonzero(np.isin(rows.y, self.present_classes)))
            rows = replace(rows, y=np.searchsorted(self.present_classes, rows.y).astype(float))
        return replace(rows, y=(rows.y - self.centre) / self.scale, margin=self._convert_margin(rows.margin))

    def _convert_margin(self, predictions: Array | None) -> Array | None:
        if predictions is None:
            return None
        if self._has_absent_classes:
            predictions = predictions[:, self.present_classes[-self.learner_objective.width :]]
        return (self.learner_objective.apply_link(predictions) - self.centre) / self.scale

    def predict(self, x: Matrix, iteration: int, margin_predictions: Array | None = None) -> Array:
        if self.learner is None or not x.shape[0]:
            return self.objective.encode_target(np.full(x.shape[0], self.constant)).astype(float)
        blocks, margin = [], self._convert_margin(margin_predictions)
        for start in range(0, x.shape[0], _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            arguments = [] if margin is None else [margin[rows]]
            blocks.append(self.learner.predict(select_block(x, rows), iteration, *arguments))
        y_pred = np.vstack(blocks) * self.scale + self.centre
        if not self._has_absent_classes:
            return y_pred
        probabilities = np.full((len(y_pred), self.objective.class_count), SMALLEST_PROBABILITY)
        probabilities[:, self.present_classes] = self.learner_objective.expand_probabilities(y_pred)
        return self.objective.normalise_probabilities(probabilities)
