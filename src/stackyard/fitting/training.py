"""A member in training: the fits that it still needs, and their assembly into predictions."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cached_property

import numpy as np

from stackyard import console
from stackyard.arrays import Array
from stackyard.config.models import get_cutoff_key
from stackyard.digest import hash_values
from stackyard.errors import UserError
from stackyard.fitting.context import FittingContext
from stackyard.fitting.jobs import FitJob, FitResult
from stackyard.fitting.postprocess import apply_postprocess
from stackyard.fitting.shape import FitShape, estimate_shape, get_max_rounds
from stackyard.members.fits import Slot, StoredFits, get_fit_name, get_matrix_names
from stackyard.members.recipe import Recipe
from stackyard.members.registry import SAW_TEST_LABELS, Member, MemberInfo, Predictions


def compute_member_key(context: FittingContext, fit_key: str, recipe: Recipe) -> str:
    parts = [fit_key, recipe.bags, recipe.bag.aggregate, context.should_refit(recipe), recipe.postprocess]
    if recipe.model.cutoffs:
        parts.append(sorted(recipe.model.cutoffs.items()))
    return hash_values(*parts)


def plan_member(context: FittingContext, recipe: Recipe, info: MemberInfo) -> Member:
    """Return the member that `recipe` will produce, with its keys."""
    inputs = context.members.get_by_keys(recipe.inputs)
    flags = [*info.flags, *(flag for member in inputs for flag in member.excluding_flags)]
    if any(step.sees_test for step in recipe.steps):
        flags.append("sees test")
    if recipe.pseudo:
        flags.append("pseudo-labels")
    if recipe.extra and context.describe_extra_rows(recipe.extra)["holds_test"]:
        flags.append(SAW_TEST_LABELS)
    fit_key = recipe.compute_fit_key(context.key)
    return Member(
        info=replace(info, flags=list(dict.fromkeys(flags))),
        key=compute_member_key(context, fit_key, recipe),
        level=1 + max((member.level for member in inputs), default=0),
        first_fold=_find_first_fold(context, inputs),
        recipe=recipe,
        fit_key=fit_key,
        matrix_key=recipe.compute_matrix_key(context.key),
        margin_key=recipe.margin.compute_matrix_key(context.key) if recipe.margin else "",
        bags=recipe.bags,
    )


def _find_first_fold(context: FittingContext, inputs: list[Member]) -> int:
    """Return the first fold that has training rows with OOF predictions from all `inputs`."""
    first_fold = max((member.first_fold for member in inputs), default=0)
    if not (inputs and context.folds.scores_fewer_each_level):
        return first_fold
    is_predicted = context.folds.assignment[0] >= first_fold
    for fold in range(first_fold + 1, len(context.folds)):
        if is_predicted[context.folds.get_fold(fold).train_indices].any():
            return fold
    raise UserError("Under folds in time order each level scores one fold fewer, and none is left. Raise cv.folds.")


class Training(StoredFits):
    context: FittingContext
    failure: str | None = None

    @classmethod
    def from_recipe(
        cls, context: FittingContext, recipe: Recipe, info: MemberInfo, max_folds: int | None = None
    ) -> "Training":
        return cls(context, plan_member(context, recipe, info), max_folds)

    @property
    def is_finished(self) -> bool:
        return bool(self.failure) or not self.get_missing_slots()

    @cached_property
    def shape(self) -> FitShape:
        return estimate_shape(self.context, self.recipe)

    @cached_property
    def features_changed(self) -> bool:
        """Whether an upgrade may have changed its matrices, so that stored and new models must not be mixed."""
        return self.recipe.compute_matrix_key(self.context.key) != self.member.matrix_key

    def iter_ready_slots(self) -> Iterator[Slot]:
        """Yield the missing fits that depend on no other missing fit."""
        first_fold, may_be_deterministic = self.all_folds[0], self.bags_differ is None
        for fold, bag in self.get_missing_slots():
            is_bag_test = (fold, bag) == (first_fold, 1) and (first_fold, 0) in self.completed
            if bag and may_be_deterministic and not is_bag_test:
                continue
            if self._uses_fold_iterations(fold) and any((other, bag) not in self.completed for other in self.folds):
                continue
            yield fold, bag

    def _uses_fold_iterations(self, fold: int) -> bool:
        """Return whether `fold` is the fit on all rows, which has no validation rows for early stopping."""
        return fold == len(self.context.folds) and not self.recipe.model.history

    def _average_iterations(self, bag: int) -> list[int]:
        """Return the folds' mean best iteration per target. Folds with more training rows have more weight."""
        fits = [self.completed[fold, bag] for fold in self.folds]
        mean = np.average([fit.best_iterations for fit in fits], axis=0, weights=[fit.row_count**2 for fit in fits])
        return [round(iteration) for iteration in mean]

    def make_job(self, slot: Slot, deadline: float | None = None) -> FitJob:
        (fold, bag), context = slot, self.context
        matrix_keys = get_matrix_names(self.member, fold)
        stores_model = fold in self.test_folds and not self.features_changed and context.model_mb > 0
        return FitJob(
            self.recipe,
            context.shared_key,
            context.file_tracker.directory,
            matrix_keys,
            fold,
            bag,
            iterations=self._average_iterations(bag) if self._uses_fold_iterations(fold) else None,
            model_mb=context.model_mb if stores_model else 0,
            returns_pipelines=stores_model and not all(key in context.store.models for key in matrix_keys),
            gpu_fits=context.engine_settings.gpu_fits,
            cache=context.cache,
            deadline=deadline,
        )

    def store_result(self, slot: Slot, result: FitResult) -> None:
        self._record_cutoffs(slot, result.cutoffs)
        name, store = get_fit_name(self.member, slot), self.context.store
        self.context.file_tracker.record_dependencies(self.recipe.fitting_code, result.file_dependencies)
        for key, pipeline in result.pipelines.items():
            store.models.write(key, pipeline)
        if result.model:
            store.models.write(name, result.model)
        store.fits.write(name, asdict(result.info), validation=result.validation, test=result.test)
        self.completed[slot] = result.info

    def _record_cutoffs(self, slot: Slot, cutoffs: list[int]) -> None:
        """Add the iterations at which a deadline ended this fit to the recipe, which then reproduces the fit."""
        (fold, bag), model = slot, self.recipe.model
        if model.get_cutoffs(fold, bag):
            return
        cutoffs = [0 if iteration == get_max_rounds(self.recipe) else iteration for iteration in cutoffs]
        if self._uses_fold_iterations(fold) and any(model.get_cutoffs(other, bag) for other in self.folds):
            # Its length follows from folds that were cut off, so it must not be stored under the name of a full fit.
            cutoffs = [cutoff or limit for cutoff, limit in zip(cutoffs, self._average_iterations(bag), strict=True)]
        if any(cutoffs):
            model = replace(model, cutoffs=model.cutoffs | {get_cutoff_key(fold, bag): cutoffs})
            self.recipe = replace(self.recipe, model=model)
            key = compute_member_key(self.context, self.member.fit_key, self.recipe)
            self.member = replace(self.member, recipe=self.recipe, key=key)

    def discard_models(self) -> None:
        """Remove the stored models. The fits' predictions stay, so none is computed twice."""
        for slot in self.completed:
            self.context.store.models.remove(get_fit_name(self.member, slot))

    def get_validation_predictions(self, fold: int) -> tuple[Array, Array]:
        """Return the validation rows of `fold`, and the member's predictions for them."""
        rows = self.context.folds.get_fold(fold).validation_indices
        y_pred = self.aggregate_over_bags(lambda bag: self.load_fit((fold, bag))["validation"])
        return rows, apply_postprocess(self.recipe, self.context, y_pred, lambda: self.context.data.train.iloc[rows])

    def assemble_predictions(self) -> Predictions:
        data, folds = self.context.data, self.context.folds
        oof = np.full((*folds.assignment.shape, len(data.task.outputs)), np.nan)
        for fold in self.folds:
            rows, y_pred = self.get_validation_predictions(fold)
            oof[fold // folds.folds_per_repeat, rows] = y_pred
        test = self.aggregate_over_test_folds(lambda slot: self.load_fit(slot)["test"])
        return Predictions(oof, apply_postprocess(self.recipe, self.context, test, lambda: data.test))

    def save_member(self) -> Member:
        member = replace(self.member, bags=self.bags, seconds=self.seconds)
        self.context.store_objects(self.recipe)
        self.context.members.save_predictions(member, self.assemble_predictions())
        return member

    def register_member(self) -> Member:
        for warning in max((fit.warnings for fit in self.completed.values()), key=len):
            console.print_warning(f"{self.member.name}: {warning}")
        return self.context.members.register_member(self.save_member(), self.member.info)
