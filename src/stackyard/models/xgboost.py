"""The XGBoost adapter. Categories are passed as codes, because native categories overfit with many levels."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import xgboost
from scipy import sparse

from stackyard.arrays import Array
from stackyard.config.specs import Spec
from stackyard.errors import UserError, make_unknown_error
from stackyard.models.base import EarlyStopping, LearnerConfig, Matrix, Rows
from stackyard.models.booster import Booster

_ALIASES = {
    "eta": "learning_rate",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "min_split_loss": "gamma",
    "random_state": "seed",
    "n_jobs": "nthread",
    "num_boost_round": "n_estimators",
    "num_round": "n_estimators",
}
_MAXIMISED_METRICS = ("auc", "aucpr", "map", "ndcg", "pre")
_MIN_ZERO_FRACTION = 0.3  # from which a sparse matrix trains faster than a dense one
_NAN_REPLACEMENT = -1e35  # below every encoded value


def _iter_parameter_names(config: Spec) -> Iterator[str]:
    for name, value in config.items():
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, dict):
                yield from _iter_parameter_names(item)
            else:
                yield name


def _has_deprecated_dart() -> bool:
    """Return whether the tree booster applies dropout itself, which replaced `booster=dart`."""
    booster = xgboost.Booster({"nthread": 1}, [xgboost.DMatrix(np.zeros((1, 1)), nthread=1)])
    return "rate_drop" in set(_iter_parameter_names(json.loads(booster.save_config())))


class XGBoost(Booster):
    """With `skip_zeros`, a matrix with many zeros is converted to a sparse one, whose zeros cost no training time."""

    NAMES = ("n_estimators", "early_stopping_rounds", "objective")
    OBJECTIVES = {
        "squared": "reg:squarederror",
        "absolute": "reg:absoluteerror",
        "quantile": "reg:quantileerror",
        "binary": "binary:logistic",
        "multiclass": "multi:softprob",
    }
    SCALE_FREE = ("reg:squarederror", "reg:absoluteerror", "reg:quantileerror")
    FOR_CLASSES = ("binary:logistic", "reg:logistic", "multi:softprob")
    UNSUPPORTED = ("process_type", "callbacks")

    skip_zeros = False

    def __init__(self, setup: LearnerConfig, skip_zeros: bool = False, **params: Any) -> None:
        super().__init__(setup, **params)
        self.skip_zeros = skip_zeros
        if self.params.get("booster") == "gblinear" or self.params.get("objective", "").startswith(("rank:", "surv")):
            raise UserError(
                "booster=gblinear and the ranking and survival objectives are not supported by model=xgboost. "
                "For ranking, use model=xgboost_ranker."
            )
        if self.params.get("booster") == "dart" or self.params.get("rate_drop") or self.params.get("one_drop"):
            self.patience = None  # A round rescales earlier trees, so a prefix of the trees is not a model.
            self.params["booster"] = "gbtree" if _has_deprecated_dart() else "dart"
        self.supports_scaled_target &= "base_score" not in self.params

    def get_quantile_params(self, quantile: float | None) -> Spec:
        return {"quantile_alpha": quantile}

    def resolve_alias(self, name: str) -> str:
        return _ALIASES.get(name, name)

    def build_native_params(self) -> Spec:
        params = {
            "objective": self.OBJECTIVES[self.loss_kind],
            "seed": self.setup.seed,
            "nthread": 1,
            "tree_method": "hist",
            "device": "cuda" if self.setup.device == "gpu" else "cpu",
        } | self.params
        if params["objective"] == "multi:softprob":
            params["num_class"] = self.objective.class_count
        return params

    def _check_config(self, booster: xgboost.Booster) -> None:
        """Raise for an unknown parameter or an unusable GPU, which XGBoost only logs."""
        config = json.loads(booster.save_config())
        valid_names = {*_iter_parameter_names(config), "eval_metric", "verbosity", *self.NAMES}
        for name in self.params:
            if name not in valid_names:
                raise make_unknown_error("parameter of this XGBoost booster and objective named", name, valid_names)
        if self.setup.device == "gpu" and config["learner"]["generic_param"]["device"] == "cpu":
            raise UserError("XGBoost found no GPU that it can use. Check the driver, or use device=cpu.")

    def _convert_matrix(self, x: Matrix) -> Matrix:
        """XGBoost treats the absent cells of a sparse matrix as missing, so NaN needs a value that differs from 0."""
        if not self.skip_zeros:
            return x
        compressed = sparse.csr_matrix(x)
        compressed.data[np.isnan(compressed.data)] = _NAN_REPLACEMENT
        return compressed

    def fit(self, train: Rows, stopping: EarlyStopping) -> None:
        if self.setup.device == "gpu" and not xgboost.build_info()["USE_CUDA"]:
            raise UserError("This XGBoost was built without CUDA. Install xgboost in place of xgboost-cpu.")
        self.skip_zeros = bool(
            self.skip_zeros and isinstance(train.x, np.ndarray) and np.mean(train.x[::16] == 0) > _MIN_ZERO_FRACTION
        )
        training_matrix, *validation_matrices = (
            xgboost.DMatrix(
                self._convert_matrix(rows.x), rows.y, weight=rows.sample_weight, base_margin=rows.margin, nthread=1
            )
            for rows in (train, *stopping.halves)
        )
        params = self.build_native_params()
        booster = xgboost.Booster(params, [training_matrix, *validation_matrices])
        self._check_config(booster)
        self.columns, self.has_margin = train.x.shape[1], train.margin is not None
        objective = self.compute_derivatives if self.custom_objective else None

        def evaluate_metric(matrix: xgboost.DMatrix) -> float:
            name, _, value = booster.eval(matrix, "half").rpartition("\thalf-")[2].rpartition(":")
            return -float(value) if name.partition("@")[0].rstrip("-") in _MAXIMISED_METRICS else float(value)

        def compute_losses() -> list[float]:
            if "eval_metric" in params or params["objective"] != self.OBJECTIVES[self.loss_kind]:
                return [evaluate_metric(matrix) for matrix in validation_matrices]
            margins = (booster.predict(matrix, output_margin=True, strict_shape=True) for matrix in validation_matrices)
            predictions = (self.objective.invert_link(margin.astype(float)) for margin in margins)
            return stopping.compute_losses(self.objective, predictions)

        def add_round(iteration: int) -> None:
            booster.update(training_matrix, iteration - 1, fobj=objective)

        self.run_rounds(stopping, add_round, compute_losses)
        booster.set_param({"device": "cpu"})  # A stored model then predicts on any machine.
        self.booster = booster.reset()

    def predict_margins(self, x: Matrix, iteration: int) -> Array:
        base_margin = np.zeros((x.shape[0], self.objective.width)) if self.has_margin else None
        return np.asarray(
            self.booster.inplace_predict(
                self._convert_matrix(x), iteration_range=(0, iteration), predict_type="margin", base_margin=base_margin
            )
        )

    def predict_with_link(self, x: Matrix, iteration: int) -> Array:
        return np.asarray(self.booster.inplace_predict(self._convert_matrix(x), iteration_range=(0, iteration)))

    def get_importances(self) -> Array:
        gains = self.booster.get_score(importance_type="total_gain")
        return np.array([gains.get(f"f{column}", 0.0) for column in range(self.columns)])
