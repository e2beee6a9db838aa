"""The models of one bag on one fold."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from stackyard.arrays import Array
from stackyard.config.models import Encoding
from stackyard.digest import derive_seed
from stackyard.errors import UserError
from stackyard.fitting.bags import draw_bag
from stackyard.fitting.jobs import FitJob
from stackyard.fitting.matrices import Matrices
from stackyard.fitting.target_model import TargetModel
from stackyard.members.recipe import Recipe
from stackyard.metrics.task import TRANSFORMS
from stackyard.models.base import Cutoff, EarlyStopping, JointTargets, LearnerConfig, Matrix, Rows, select_block
from stackyard.usercode.loading import instantiate_spec
from stackyard.validation.holdout import Holdout

TEST = 2  # the index in `EarlyStopping.iterations`, after those of the two validation halves
_MIN_BOOSTING_ROUNDS = 10  # before a deadline applies


class FittedBag:
    """One model per target. A list of matrices holds the model's matrix, and then that of its margin model."""

    def __init__(
        self, recipe: Recipe, job: FitJob, matrices: list[Matrices], threads: int, is_margin: bool = False
    ) -> None:
        main = matrices[0]
        self.task, self.transform = main.task, recipe.transform
        self.margin_model = None
        if recipe.margin:
            self.margin_model = FittedBag(recipe.margin, job, matrices[1:], threads, is_margin=True)
        seed = derive_seed(recipe.seed, job.fold, job.bag)
        bag = draw_bag(recipe.bag, seed, len(main.train), main.groups, main.is_ordered, main.names, recipe.model.params)
        self.columns = self._select_columns(recipe, main, bag.columns)
        train = self._convert_rows([part.train for part in matrices])
        validation = self._convert_rows([part.validation for part in matrices])
        train, halves = _split_rows(main.holdout, train, validation, bag.rows, stops_early=not is_margin)
        future_x = np.vstack([main.validation.x, main.test]) if main.series else None
        shares_solver = len(self.columns) > 1 and recipe.model.encoding != Encoding.PREDICTIONS
        solver_cache: dict[str, object] = {}
        self.models: list[TargetModel] = []
        self.cutoffs: list[int] = []
        self.last_iteration = 0
        self.round_seconds = 0.0
        for (target, outputs), columns in zip(self.task.iter_target_slices(), self.columns, strict=True):
            categorical = main.categorical
            if columns is not None:
                categorical = np.flatnonzero(np.isin(columns, categorical)).tolist()
            setup = LearnerConfig(
                self.task.get_objective(recipe.loss, target),
                seed,
                threads,
                recipe.device,
                categorical,
                in_time_order=main.is_ordered,
                gpu_fits=job.gpu_fits,
                trial_count=main.trial_count,
                series=main.series,
                replaces_seed=recipe.reseeds and job.bag > 0,
                max_rows=recipe.model.max_rows,
            )
            target_train = replace(_select_target(train, target, outputs, columns), future_x=future_x)
            if shares_solver:
                target_train = replace(target_train, joint=JointTargets(train.y, target, solver_cache))
            stopping = EarlyStopping([_select_target(half, target, outputs, columns) for half in halves])
            if not is_margin:
                stopping.cutoff = _make_cutoff(job, target, len(self.columns))
                if job.iterations and main.holdout.allows_early_stopping:
                    stopping.limit = job.iterations[target]
            self.models.append(TargetModel(recipe.model, bag.params, setup, target_train, stopping))
            self.cutoffs.append(stopping.cutoff_iteration or 0)
            self.last_iteration = max(self.last_iteration, stopping.last_iteration)
            self.round_seconds += stopping.round_seconds

    def _select_columns(self, recipe: Recipe, matrices: Matrices, drawn: Array | None) -> list[Array | None]:
        """Return the indices of the columns that each target's model receives."""
        target_count = len(self.task.targets)
        if matrices.series:  # A forecaster's layout refers to columns by index.
            return [None] * target_count
        if recipe.model.encoding != Encoding.PREDICTIONS or target_count == 1:
            return [drawn] * target_count
        if drawn is None:
            drawn = np.arange(len(matrices.names))
        targets = drawn // self.task.get_objective().width % target_count  # A stacker combines one target's columns.
        return [drawn[targets == target] for target in range(target_count)]

    def _convert_rows(self, parts: list[Rows]) -> Rows:
        margin = self._predict_margin([rows.x for rows in parts])
        return replace(parts[0], y=self._transform_target(parts[0].y), margin=margin)

    def predict(self, matrices: list[Matrix], part: int = TEST) -> Array:
        y_pred = self._predict_transformed(matrices, part)
        if not self.transform:
            return y_pred
        _, inverse = self._get_transforms()
        return self.task.to_model_scale(np.asarray(inverse(y_pred)))

    def _predict_transformed(self, matrices: list[Matrix], part: int) -> Array:
        margins, predictions = self._predict_margin(matrices), []
        for model, columns, (_, outputs) in zip(self.models, self.columns, self.task.iter_target_slices(), strict=True):
            margin = None if margins is None else margins[:, outputs]
            x = select_block(matrices[0], columns=columns)
            predictions.append(model.predict(x, model.iterations[part], margin))
        return np.hstack(predictions)

    def _predict_margin(self, matrices: list[Matrix]) -> Array | None:
        return self.margin_model._predict_transformed(matrices[1:], TEST) if self.margin_model else None

    def _get_transforms(self) -> tuple[Callable[[Array], Array], Callable[[Array], Array]]:
        if isinstance(self.transform, dict):
            return instantiate_spec(self.transform["forward"]), instantiate_spec(self.transform["inverse"])
        return TRANSFORMS[str(self.transform)]

    def _transform_target(self, y: Array) -> Array:
        if not self.transform or not len(y):
            return y
        values, (forward, inverse) = self.task.to_user_scale(y), self._get_transforms()
        transformed = np.asarray(forward(values), dtype=float)
        is_finite = np.isfinite(transformed).all()
        if not (is_finite and np.allclose(inverse(transformed), values, rtol=1e-4, atol=1e-6 * values.std())):
            raise UserError(
                "The inverse of transform= does not give the target back. Check that the target is in its domain."
            )
        return transformed

    def compute_importances(self, names: list[str]) -> dict[str, float]:
        totals: dict[str, float] = {}
        for model, columns in zip(self.models, self.columns, strict=True):
            if model.learner is None or (values := model.learner.get_importances()) is None:
                continue
            sources = names if columns is None else [names[column] for column in columns]
            if len(sources) != len(values):  # A stacker has one weight per member, which may have several columns.
                sources = list(dict.fromkeys(sources))
            for name, value in zip(sources, values, strict=False):
                totals[name] = totals.get(name, 0.0) + float(np.nan_to_num(value)) / len(self.models)
        return totals


def _split_rows(
    holdout: Holdout, train: Rows, validation: Rows, bag_rows: Array | None, stops_early: bool
) -> tuple[Rows, list[Rows]]:
    """Return the bag's training rows, and the two halves for early stopping, or no halves if it is impossible."""
    stops_early = stops_early and holdout.allows_early_stopping
    halves = []
    if stops_early and holdout.stopping_indices is not None:
        halves = [train.select_rows(holdout.stopping_indices[offset::2]) for offset in (0, 1)]
        if bag_rows is None:
            bag_rows = np.arange(len(train))
        bag_rows = bag_rows[~np.isin(bag_rows, holdout.stopping_indices)]
    elif stops_early and len(validation):
        halves = [validation.select_rows(indices) for indices in holdout.validation_halves]
    return (train if bag_rows is None else train.select_rows(bag_rows)), halves


def _select_target(rows: Rows, target: int, outputs: slice, columns: Array | None) -> Rows:
    margin = None if rows.margin is None else rows.margin[:, outputs]
    return replace(rows, x=select_block(rows.x, columns=columns), y=rows.y[:, target], margin=margin)


def _make_cutoff(job: FitJob, target: int, target_count: int) -> Cutoff | None:
    """Return the recipe's cutoff for this fit and `target`, or else one at the target's share of the job's time."""
    if recorded := job.recipe.model.get_cutoffs(job.fold, job.bag):
        return Cutoff(recorded[target]) if recorded[target] else None
    if job.deadline is None:
        return None
    seconds = (job.deadline - time.time()) / (target_count - target)
    return Cutoff(_MIN_BOOSTING_ROUNDS if job.recipe.cost.boosted else 1, time.monotonic() + seconds)
