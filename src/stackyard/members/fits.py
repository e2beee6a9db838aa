"""The stored fits of a member, by fold and bag."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from stackyard.arrays import Array
from stackyard.digest import hash_values
from stackyard.errors import UserError
from stackyard.members.context import Context
from stackyard.members.registry import DamagedError, Member
from stackyard.metrics.task import Task

Slot = tuple[int, int]  # a fold and a bag


def get_fit_name(member: Member, slot: Slot) -> str:
    name = f"{member.fit_key}-{slot[0]}-{slot[1]}"
    if member.recipe and (cutoffs := member.recipe.model.get_cutoffs(*slot)):
        return f"{name}-{hash_values(cutoffs)[:8]}"
    return name


def get_matrix_names(member: Member, fold: int) -> list[str]:
    return [f"{key}-{fold}" for key in (member.matrix_key, member.margin_key) if key]


def load_stored_fits(context: Context, member: Member) -> "StoredFits":
    """Return the stored fits of `member`, without fitting anything."""
    if member.recipe is None or not member.scored:
        raise UserError(f"{member.name} holds imported predictions, so it has no fits here.")
    fits = StoredFits(context, member).collect_fits()
    if not fits.is_finished:
        raise DamagedError(member, "fits")
    return fits


@dataclass
class FitInfo:
    seconds: float
    library_seconds: float  # of CPU time inside the model's fit and predict
    row_count: int
    best_iterations: list[int]  # per target, the iteration that predicts the test rows
    last_iteration: int  # the last iteration reached
    seeded: bool
    fingerprint: str  # of the predictions, to tell whether bags differ
    training_loss: float
    importances: dict[str, float]
    preparing_seconds: float = 0.0  # of `seconds`, spent on features and imports, which further bags share
    warnings: list[str] = field(default_factory=list)
    round_seconds: float = 0.0  # the mean training time of a round, if the learner reports its rounds
    predicting_seconds: float = 0.0  # of `seconds`, spent after training


def aggregate_bags(bags: list[Array], method: str, task: Task) -> Array:
    objective = task.get_objective()
    if method == "vote":
        bags = [task.apply_per_target(objective.compute_votes, bag) for bag in bags]
    if method == "median":
        return task.apply_per_target(objective.normalise_probabilities, np.median(bags, axis=0))
    return np.asarray(sum(bags) / len(bags))


class StoredFits:
    def __init__(self, context: Context, member: Member, max_folds: int | None = None) -> None:
        assert member.recipe is not None
        self.context, self.member, self.recipe = context, member, member.recipe
        self.max_folds = max_folds  # fewer than all, for a trial
        self.completed: dict[Slot, FitInfo] = {}
        self.all_folds = list(range(member.first_fold, len(context.folds)))

    @property
    def folds(self) -> list[int]:
        return self.all_folds[: self.max_folds]

    @property
    def test_folds(self) -> list[int]:
        return [len(self.context.folds)] if self.context.should_refit(self.recipe) else self.folds

    @property
    def bags_differ(self) -> bool | None:
        """Whether bags have different predictions. None until the first fold's first two bags are fitted."""
        if self.recipe.bag.varies:
            return True
        first, second = (self.completed.get((self.all_folds[0], bag)) for bag in (0, 1))
        if first and not first.seeded and not self.recipe.bag.shuffle:
            return False
        return first.fingerprint != second.fingerprint if first and second else None

    @property
    def bags(self) -> int:
        return 1 if self.bags_differ is False else self.recipe.bags

    @property
    def seconds(self) -> float:
        return sum(fit.seconds for fit in self.completed.values())

    @property
    def seconds_per_fit(self) -> float:
        """The mean time of a fit whose matrices exist."""
        return sum(fit.seconds - fit.preparing_seconds for fit in self.completed.values()) / len(self.completed)

    def get_missing_slots(self) -> list[Slot]:
        folds = self.folds if self.max_folds else dict.fromkeys([*self.folds, *self.test_folds])
        return [(fold, bag) for bag in range(self.bags) for fold in folds if (fold, bag) not in self.completed]

    @property
    def is_finished(self) -> bool:
        return not self.get_missing_slots()

    def collect_fits(self) -> Self:
        for slot in self.get_missing_slots():
            if slot[1] < self.bags:  # The first bags may show that there are no more.
                self.collect_fit(slot)
        return self

    def collect_fit(self, slot: Slot) -> bool:
        """Add the stored fit for `slot` to `completed`, and return whether there is one."""
        if stored := self.context.store.fits.read(get_fit_name(self.member, slot)):
            self.completed[slot] = FitInfo(**stored["record"])
        return slot in self.completed

    def load_fit(self, slot: Slot) -> dict[str, Any]:
        if stored := self.context.store.fits.read(get_fit_name(self.member, slot)):
            return stored
        raise DamagedError(self.member, "fits")

    def aggregate_over_bags(self, predict: Callable[[int], Array], count: int | None = None) -> Array:
        return aggregate_bags(
            [predict(bag) for bag in range(count or self.bags)], self.recipe.bag.aggregate, self.context.data.task
        )

    def load_bag_predictions(self) -> tuple[Array, Array]:
        """Return the first repeat's validation rows, and every bag's predictions for them."""
        folds = self.folds[: self.context.folds.folds_per_repeat]
        rows = np.concatenate([self.context.folds.get_fold(fold).validation_indices for fold in folds])
        return rows, np.array(
            [np.vstack([self.load_fit((fold, bag))["validation"] for fold in folds]) for bag in range(self.bags)]
        )

    def aggregate_over_test_folds(self, predict: Callable[[Slot], Array]) -> Array:
        def predict_fold(fold: int) -> Array:
            return self.aggregate_over_bags(lambda bag: predict((fold, bag)))

        return np.asarray(sum(map(predict_fold, self.test_folds)) / len(self.test_folds))
