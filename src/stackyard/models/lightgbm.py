"""The LightGBM adapter."""

import tempfile
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np

from stackyard.arrays import Array
from stackyard.errors import UserError, make_unknown_error
from stackyard.models.base import EarlyStopping, LearnerConfig, Matrix, Rows
from stackyard.models.booster import Booster

_TREES_AT_ONCE = 32
_DEFAULT_LEAF_ROWS = 20
_MULTICLASS = ("multiclass", "softmax", "multiclassova", "multiclass_ova", "ova", "ovr")


class _NoSplitError(Exception):
    """A DART round, whose number is the argument, produced no split."""


@cache
def _get_canonical_names() -> dict[str, str]:
    aliases = lightgbm.basic._ConfigAliases._get_all_param_aliases()
    return {name: canonical for canonical, names in aliases.items() for name in names}


class LightGBM(Booster):
    NAMES = ("num_iterations", "early_stopping_round", "objective")
    OBJECTIVES = {
        "squared": "l2",
        "absolute": "l1",
        "quantile": "quantile",
        "binary": "binary",
        "multiclass": "multiclass",
    }
    SCALE_FREE = ("l2", "l1", "regression", "regression_l2", "regression_l1", "mse", "rmse", "mae", "quantile")
    FOR_CLASSES = ("binary", "cross_entropy", "xentropy", *_MULTICLASS)
    UNSUPPORTED = ("early_stopping_min_delta", "categorical_feature", "ignore_column", "input_model")

    def __init__(self, setup: LearnerConfig, **params: Any) -> None:
        super().__init__(setup, **params)
        boosting = self.params.get("boosting", "gbdt")
        if boosting == "dart":
            self.patience = None  # A round rescales earlier trees, so a prefix of the trees is not a model.
        if boosting in ("rf", "random_forest") or {"sigmoid", "reg_sqrt"} & set(self.params):
            self.use_library_link()
        if self.params.get("objective") in ("lambdarank", "rank_xendcg", "xendcg"):
            raise UserError("model=lightgbm does not support ranking objectives. Use model=lightgbm_ranker.")

    def get_quantile_params(self, quantile: float | None) -> dict[str, Any]:
        return {"alpha": quantile}

    def resolve_alias(self, name: str) -> str:
        if name not in _get_canonical_names():
            raise make_unknown_error("parameter of LightGBM named", name, _get_canonical_names())
        return _get_canonical_names()[name]

    def fit(self, train: Rows, stopping: EarlyStopping) -> None:
        try:
            self._fit_once(train, stopping)
        except _NoSplitError as error:
            # After a round without a split, DART does not restore the dropped trees, which corrupts the model. Column
            # sampling is the usual cause, so retry with all columns. If all were in use, stop before that round.
            if self.params.pop("feature_fraction", 1) >= 1:
                self.rounds = error.args[0] - 1
            stopping.last_iteration = 0
            self.fit(train, stopping)

    def build_native_params(self, row_count: int) -> dict[str, Any]:
        params: dict[str, Any] = {
            "num_class": self.objective.width,
            "seed": self.setup.seed,
            "num_threads": self.setup.n_jobs,
            "verbosity": -1,
            # These two make the trees independent of the number of threads.
            "deterministic": True,
            "force_col_wise": not self.params.get("force_row_wise"),
        }
        if self.params.get("objective") in _MULTICLASS:
            params["num_class"] = self.objective.class_count
        if self.custom_objective:
            params |= {"objective": "none", "metric": "none"}
        params |= self.params
        if params.get("bagging_fraction", 1) < 1:
            params.setdefault("bagging_freq", 1)  # Without it, bagging_fraction is ignored.
        if params.get("min_data_in_leaf", _DEFAULT_LEAF_ROWS) == _DEFAULT_LEAF_ROWS:
            params["min_data_in_leaf"] = min(_DEFAULT_LEAF_ROWS, max(row_count // 20, 1))
        return params

    def _fit_once(self, train: Rows, stopping: EarlyStopping) -> None:
        params = self.build_native_params(len(train))

        def build_dataset(rows: Rows, reference: lightgbm.Dataset | None = None) -> lightgbm.Dataset:
            options = {
                "weight": rows.sample_weight,
                "init_score": rows.margin,
                "categorical_feature": self.setup.categorical,
            }
            return lightgbm.Dataset(rows.x, rows.y, reference=reference, params=params, **options)  # type: ignore[arg-type]

        training = build_dataset(train)
        self.booster = booster = lightgbm.Booster(params, training)
        for index, half in enumerate(stopping.halves):
            booster.add_valid(build_dataset(half, training), str(index))

        def evaluate_loss(y_pred: Array, half: Any) -> tuple[str, float, bool]:
            y_pred = y_pred.reshape(len(y_pred), -1)
            y_pred = self.objective.invert_link(y_pred) if self.custom_objective else y_pred[:, -self.objective.width :]
            return "loss", self.objective.compute_mean_loss(half.get_label(), y_pred, half.get_weight()), False

        def compute_losses() -> list[float]:
            results = booster.eval_valid() or booster.eval_valid(evaluate_loss)
            first_metrics = results[:: len(results) // 2]
            return [-row[2] if row[3] else row[2] for row in first_metrics]

        def add_round(iteration: int) -> None:
            has_no_split = booster.update(fobj=self.compute_derivatives if self.custom_objective else None)
            if has_no_split and iteration > 1 and params.get("boosting") == "dart":
                raise _NoSplitError(iteration)

        self.run_rounds(stopping, add_round, compute_losses)
        booster.free_dataset()

    def predict_with_link(self, x: Matrix, iteration: int) -> Array:
        return np.asarray(self.booster.predict(x, num_iteration=iteration, num_threads=self.setup.n_jobs))

    def predict_margins(self, x: Matrix, iteration: int) -> Array:
        iteration = max(min(iteration, self.booster.current_iteration()), 1)
        if not isinstance(x, np.ndarray) or iteration < 100 or len(x) < 2_000:
            return self._sum_trees(x, iteration)
        # Rows with equal leaves in the first trees follow similar paths later. Sorting them helps branch prediction.
        leaves: Any = self.booster.predict(x, 0, max(8 // self.objective.width, 1), pred_leaf=True, num_threads=1)
        order = np.lexsort(leaves.T[::-1].astype(np.int16))
        return np.asarray(self._sum_trees(x[order], iteration)[np.argsort(order)])

    def _sum_trees(self, x: Matrix, iteration: int) -> Array:
        # Predicting a few trees at a time keeps them in the CPU cache.
        if isinstance(x, np.ndarray):
            x = np.ascontiguousarray(x)
        step = max(_TREES_AT_ONCE // self.objective.width, 2)
        options: dict[str, Any] = {"raw_score": True, "num_threads": self.setup.n_jobs}
        chunks: Any = (
            self.booster.predict(x, start, min(step, iteration - start), **options)
            for start in range(0, iteration, step)
        )
        return np.asarray(sum(chunks))

    def get_importances(self) -> Array:
        return self.booster.feature_importance("gain")

    def truncate_to_iteration(self, iteration: int) -> None:
        # Pickling serialises the trees twice if they exceed a megabyte. `save_model` does it once.
        with tempfile.TemporaryDirectory() as directory:
            self.booster.save_model(path := Path(directory, "trees"), num_iteration=iteration)
            self.trees = path.read_text()
        del self.booster

    @cached_property
    def booster(self) -> lightgbm.Booster:
        return lightgbm.Booster(model_str=self.trees)
