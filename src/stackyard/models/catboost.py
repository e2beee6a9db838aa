"""The CatBoost adapter. With `encoding: frame` it encodes categories itself, which is slower and sometimes better."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import catboost
import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.errors import UserError, make_unknown_error
from stackyard.models.base import EarlyStopping, Matrix, Rows
from stackyard.models.booster import Booster

_PERIOD = 8  # The callback receives a copy of the whole metric history in every round, so a short one is faster.
_ALIASES = {
    "eta": "learning_rate",
    "max_bin": "border_count",
    "max_depth": "depth",
    "colsample_bylevel": "rsm",
    "random_state": "random_seed",
    "reg_lambda": "l2_leaf_reg",
    "n_estimators": "iterations",
    "num_boost_round": "iterations",
    "num_trees": "iterations",
    "od_wait": "early_stopping_rounds",
    "num_leaves": "max_leaves",
    "min_child_samples": "min_data_in_leaf",
    "objective": "loss_function",
}
_PARAMETERS = {
    name
    for estimator_type in (catboost.CatBoostClassifier, catboost.CatBoostRegressor)
    for name in inspect.signature(estimator_type).parameters
}


def _replace_dates(x: Matrix) -> Any:
    """Replace date columns by zeros. CatBoost rejects them, and their components are separate columns."""
    if isinstance(x, pd.DataFrame):
        return x.assign(**dict.fromkeys(x.select_dtypes("datetime"), 0.0))
    return x


class _EarlyStoppingCallback:
    def __init__(self, stopping: EarlyStopping, patience: int, period: int, rounds: int, metric: str) -> None:
        self.stopping = stopping
        self.patience = patience
        self.period = period
        self.rounds = rounds
        self.metric = metric.partition(":")[0]
        self.sign = -1 if catboost.core.is_maximizable_metric(metric) else 1

    def after_iteration(self, info: Any) -> bool:
        if (info.iteration - 1) % self.period and info.iteration != self.rounds:
            return True
        histories = (info.metrics[f"validation_{half}"].items() for half in (0, 1))
        losses = [
            self.sign * next(values[-1] for name, values in history if name.partition(":")[0] == self.metric)
            for history in histories
        ]
        return self.stopping.record_losses(info.iteration, losses, self.patience)


@dataclass
class _Dataset:
    """The `LabeledDataset` that a custom objective receives."""

    get_label: Callable[[], Array]
    get_weight: Callable[[], Array | None]


@dataclass
class _Objective:
    """Adapts a function that returns gradients and hessians. CatBoost maximises, so the signs are reversed."""

    function: Callable[[Array, Any], tuple[Array, Array]]

    def calc_ders_range(self, margins: Any, targets: Any, weights: Any) -> Any:
        rows = _Dataset(lambda: np.array(targets), lambda: None if weights is None else np.array(weights))
        return (-np.column_stack(self.function(np.array(margins), rows))).tolist()


class CatBoost(Booster):
    NAMES = ("iterations", "early_stopping_rounds", "loss_function")
    OBJECTIVES = {
        "squared": "RMSE",
        "absolute": "MAE",
        "quantile": "Quantile",
        "binary": "Logloss",
        "multiclass": "MultiClass",
    }
    SCALE_FREE = ("RMSE", "MAE", "Quantile", "Expectile")
    FOR_CLASSES = ("Logloss", "CrossEntropy", "Focal", "MultiClass", "MultiClassOneVsAll")
    UNSUPPORTED = ("use_best_model", "od_type", "od_pval", "cat_features", "text_features", "metric_period")

    def get_quantile_params(self, quantile: float | None) -> dict[str, Any]:
        return {"loss_function": f"Quantile:alpha={quantile}"}

    def resolve_alias(self, name: str) -> str:
        if name not in _PARAMETERS:
            raise make_unknown_error("parameter of CatBoost named", name, _PARAMETERS)
        return _ALIASES.get(name, name)

    def _get_custom_params(self) -> dict[str, Any]:
        if callable(self.custom_objective) and self.loss_kind == "multiclass":
            raise UserError("For several classes CatBoost needs a class with calc_ders_multi, and not a function.")
        objective = _Objective(self.compute_derivatives) if callable(self.custom_objective) else self.custom_objective
        return {"loss_function": objective, "eval_metric": self.OBJECTIVES[self.loss_kind]}

    def build_native_params(self, rounds: int) -> dict[str, Any]:
        # On a GPU, columns can be sampled only for ranking.
        params = {name: value for name, value in self.params.items() if name != "rsm" or self.setup.device == "cpu"}
        if params.get("bootstrap_type") in ("Bayesian", "No"):
            params.pop("subsample", None)  # These bootstrap types reject the `subsample` of the model's file.
        defaults: dict[str, Any] = {
            "iterations": rounds,
            "random_seed": self.setup.seed,
            "thread_count": self.setup.n_jobs,
            "task_type": self.setup.device.upper(),
            "use_best_model": False,
            "allow_writing_files": False,
        }
        if self.custom_objective:
            defaults |= self._get_custom_params()
        if self.setup.device == "gpu":  # CatBoost's default is 95% of the memory of every GPU.
            defaults |= {"devices": "0", "gpu_ram_part": 0.9 / self.setup.gpu_fits}
        if not {"verbose", "silent"} & set(params):
            defaults["logging_level"] = "Silent"
        return defaults | params

    def fit(self, train: Rows, stopping: EarlyStopping) -> None:
        rounds = stopping.last_iteration = stopping.limit_rounds(self.rounds)
        params, pool = self.build_native_params(rounds), self._build_pool(train)
        if not self.objective.class_count and train.margin is None:
            averaged = str(params["loss_function"]).partition(":")[0] in ("RMSE", "MAE", "Quantile", "MAPE")
            params.setdefault("boost_from_average", averaged)
        if not (stopping.halves and self.patience):
            self.model = catboost.CatBoost(params).fit(pool)
        elif self.setup.device == "gpu":
            # The GPU takes neither callbacks nor a second validation set, so the halves are measured afterwards.
            self.model = catboost.CatBoost(params).fit(pool)
            self._evaluate_iterations(stopping, rounds)
        else:
            period = min(_PERIOD, 1 + rounds // 100)
            callback = _EarlyStoppingCallback(
                stopping, self.patience, period, rounds, params.get("eval_metric", params["loss_function"])
            )
            self.model = catboost.CatBoost(params | {"metric_period": period})
            self.model.fit(pool, eval_set=[self._build_pool(half) for half in stopping.halves], callbacks=[callback])

    def _evaluate_iterations(self, stopping: EarlyStopping, rounds: int) -> None:
        for iteration in range(min(_PERIOD, rounds), rounds + 1, _PERIOD):
            predictions = [self.predict(half.x, iteration, half.margin) for half in stopping.halves]
            if not stopping.evaluate_predictions(iteration, self.objective, predictions, self.patience):
                break

    def _build_pool(self, rows: Rows) -> Any:
        cat_features = self.setup.categorical if isinstance(rows.x, pd.DataFrame) else None
        y = rows.y.astype(int) if self.objective.class_count else rows.y
        return catboost.Pool(
            _replace_dates(rows.x),
            y,
            cat_features=cat_features,
            weight=rows.sample_weight,
            baseline=rows.margin,
            thread_count=1,
        )

    def predict_margins(self, x: Matrix, iteration: int) -> Array:
        return np.asarray(
            self.model.predict(_replace_dates(x), "RawFormulaVal", ntree_end=iteration, thread_count=self.setup.n_jobs)
        )

    def predict_with_link(self, x: Matrix, iteration: int) -> Array:
        if self.objective.class_count:
            kind = "Probability"
        elif self.params["loss_function"].startswith(("Poisson", "Tweedie")):
            kind = "Exponent"
        else:
            kind = "RawFormulaVal"
        return np.asarray(
            self.model.predict(_replace_dates(x), kind, ntree_end=iteration, thread_count=self.setup.n_jobs)
        )

    def get_importances(self) -> Array:
        return np.asarray(self.model.get_feature_importance(type="PredictionValuesChange", thread_count=1))
