"""The boosters with their ranking objectives, for metrics that are computed within groups."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.errors import UserError
from stackyard.metrics.groups import MAX_RELEVANCE, compute_group_ndcg
from stackyard.models.base import EarlyStopping, Learner, Rows

_GRADE_COUNT = 5  # for a target that is not a relevance grade

type Rounds = Iterator[Callable[[], list[Array]]]
"""After each boosting round, a function that returns the scores of each validation half."""


class Ranker(Learner):
    """Stops early on NDCG. Its scores are mapped linearly to the target's scale, so that they stack with regressors."""

    supports_scaled_target = False

    @abstractmethod
    def iter_rounds(self, train: Rows, halves: Sequence[Rows], round_count: int) -> Rounds:
        """Train on `train`, which is sorted by group and has integer grades as `y`."""

    @abstractmethod
    def predict_scores(self, x: Array, iteration: int) -> Array: ...

    def fit(self, train: Rows, stopping: EarlyStopping) -> None:
        if train.metric_column is None or self.objective.class_count:
            raise UserError("A ranker needs a metric that is computed within groups: metric=ndcg10 group=COLUMN.")
        train = train.select_rows(np.argsort(train.metric_column, kind="stable"))
        are_grades = np.isin(train.y, np.arange(MAX_RELEVANCE + 1)).all()
        graded_train, *halves = (_convert_to_grades(rows, bool(are_grades)) for rows in (train, *stopping.halves))
        round_count = stopping.limit_rounds(self.params.pop("n_estimators", 100))
        patience = self.params.pop("early_stopping_rounds", None)
        for iteration, get_scores in enumerate(self.iter_rounds(graded_train, halves, round_count), start=1):
            if stopping.should_evaluate(iteration, round_count):
                losses = [_compute_loss(half, scores) for half, scores in zip(halves, get_scores(), strict=True)]
                if not stopping.record_losses(iteration, losses, patience):
                    break
        sample = train.select_rows(np.arange(0, len(train), -(-len(train) // 5_000)))
        self.calibrations = {
            iteration: _fit_line(self.predict_scores(sample.x, iteration), sample.y)
            for iteration in set(stopping.iterations)
        }

    def predict(self, x: Array, iteration: int) -> Array:
        slope, intercept = self.calibrations[iteration]
        return slope * self.predict_scores(x, iteration).astype(float)[:, None] + intercept


def _convert_to_grades(rows: Rows, are_grades: bool) -> Rows:
    """Return `rows`, with `y` replaced by its quintile within the group unless it holds grades already."""
    if are_grades:
        return rows
    percentiles = pd.Series(rows.y).groupby(rows.metric_column).rank(pct=True).to_numpy()
    return replace(rows, y=np.ceil(percentiles * _GRADE_COUNT) - 1)


def _compute_loss(rows: Rows, scores: Array) -> float:
    ndcg = compute_group_ndcg(rows.y, scores, np.asarray(rows.metric_column), None, rows.sample_weight)
    return -float(np.nan_to_num(ndcg))


def _fit_line(scores: Array, y: Array) -> tuple[float, float]:
    """Return the slope and intercept of `y` on `scores`. The slope is positive, so that the order is preserved."""
    covariance = np.cov(scores, y)
    slope = max(float(covariance[0, 1] / (covariance[0, 0] or 1.0)), 1e-6)
    return slope, float(y.mean() - slope * scores.mean())


def _compute_group_weights(rows: Rows) -> tuple[Array, Array]:
    """Return the size and the mean sample weight of each group of the sorted `rows`."""
    codes = pd.factorize(rows.metric_column)[0]
    sizes = np.bincount(codes)
    return sizes, np.bincount(codes, rows.sample_weight) / sizes


class LightGBMRanker(Ranker):
    def iter_rounds(self, train: Rows, halves: Sequence[Rows], round_count: int) -> Rounds:
        import lightgbm

        defaults = {"seed": self.setup.seed, "num_threads": self.setup.n_jobs, "verbosity": -1, "metric": "none"}
        params = defaults | {"deterministic": True, "force_col_wise": True} | self.params

        def make_dataset(rows: Rows, sizes: Array, reference: lightgbm.Dataset | None = None) -> lightgbm.Dataset:
            categorical = self.setup.categorical
            return lightgbm.Dataset(
                rows.x, rows.y, reference, rows.sample_weight, sizes, categorical_feature=categorical, params=params
            )

        dataset = make_dataset(train, _compute_group_weights(train)[0])
        self.booster = lightgbm.Booster(params, dataset)
        for index, half in enumerate(halves):
            self.booster.add_valid(make_dataset(half, np.array([len(half)]), dataset), str(index))

        def get_scores() -> list[Array]:
            # LightGBM exposes its running scores only to an evaluation function.
            scores: list[Array] = []

            def collect_scores(values: Array, _: lightgbm.Dataset) -> tuple[str, float, bool]:
                scores.append(values)
                return "scores", 0.0, True

            self.booster.eval_valid(collect_scores)
            return scores

        for _ in range(round_count):
            self.booster.update()
            yield get_scores

    def predict_scores(self, x: Array, iteration: int) -> Array:
        return np.asarray(self.booster.predict(x, num_iteration=iteration, num_threads=self.setup.n_jobs))

    def get_importances(self) -> Array:
        return self.booster.feature_importance("gain")


class XGBoostRanker(Ranker):
    def iter_rounds(self, train: Rows, halves: Sequence[Rows], round_count: int) -> Rounds:
        import xgboost

        sizes, weights = _compute_group_weights(train)
        matrix = xgboost.DMatrix(train.x, train.y, group=sizes, weight=weights, nthread=1)
        half_matrices = [xgboost.DMatrix(half.x, nthread=1) for half in halves]
        params = {"seed": self.setup.seed, "nthread": 1, "tree_method": "hist"} | self.params
        self.booster = xgboost.Booster(params, [matrix, *half_matrices])
        for index in range(round_count):
            self.booster.update(matrix, index)
            yield lambda: [self.booster.predict(half) for half in half_matrices]

    def predict_scores(self, x: Array, iteration: int) -> Array:
        return np.asarray(self.booster.inplace_predict(x, iteration_range=(0, iteration)))


class CatBoostRanker(Ranker):
    """CatBoost cannot be trained one round at a time, so it trains all rounds, and the best one is selected."""

    def iter_rounds(self, train: Rows, halves: Sequence[Rows], round_count: int) -> Rounds:
        import catboost

        sizes, weights = _compute_group_weights(train)
        pool = catboost.Pool(train.x, train.y, group_id=train.metric_column, group_weight=np.repeat(weights, sizes))
        defaults = {"random_seed": self.setup.seed, "thread_count": self.setup.n_jobs, "allow_writing_files": False}
        self.booster = catboost.CatBoost(defaults | self.params | {"iterations": round_count}).fit(pool, verbose=False)
        stages = [self.booster.staged_predict(catboost.Pool(half.x), thread_count=1) for half in halves]
        for _ in range(round_count):
            yield [next(stage) for stage in stages].copy

    def predict_scores(self, x: Array, iteration: int) -> Array:
        return np.asarray(self.booster.predict(x, ntree_end=iteration, thread_count=self.setup.n_jobs))

    def get_importances(self) -> Array:
        return np.asarray(self.booster.get_feature_importance(type="PredictionValuesChange"))
