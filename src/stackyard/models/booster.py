"""The code that the three boosting libraries share: parameter aliases, objectives and the training loop."""

import inspect
from abc import abstractmethod
from collections.abc import Callable, Collection
from typing import Any, ClassVar, Protocol

import numpy as np

from stackyard.arrays import Array
from stackyard.config.specs import Spec
from stackyard.errors import UserError
from stackyard.models.base import EarlyStopping, Learner, LearnerConfig, Matrix


class LabeledDataset(Protocol):
    """The part of a library's dataset that a custom objective uses."""

    def get_label(self) -> Any: ...

    def get_weight(self) -> Any: ...


class Booster(Learner):
    """Stores parameters under the library's canonical names. Of two names for one parameter the later wins, so an
    alias that is added to a model's file takes effect."""

    NAMES: ClassVar[tuple[str, str, str]]  # the parameters for the rounds, the patience and the objective
    OBJECTIVES: ClassVar[dict[str, str]]  # the default objective, by `loss_kind`
    SCALE_FREE: ClassVar[Collection[str]]  # regression objectives that are equivariant to the target's shift and scale
    FOR_CLASSES: ClassVar[Collection[str]]  # objectives that predict probabilities
    UNSUPPORTED: ClassVar[Collection[str]]  # parameters

    supports_margin = True
    uses_library_link = False  # whether the library converts the sum of the trees to a prediction
    custom_objective: Any = None

    def __init__(self, setup: LearnerConfig, **params: Any) -> None:
        canonical_params = {self.resolve_alias(name): value for name, value in params.items()}
        super().__init__(setup, **{name: value for name, value in canonical_params.items() if value is not None})
        rounds_key, patience_key, objective_key = self.NAMES
        if unsupported := [name for name in self.params if name in self.UNSUPPORTED]:
            raise UserError(
                f"{type(self).__name__}'s parameter {unsupported[0]} is not supported, because stackyard supplies "
                "the data and the early stopping. Remove it; early_stopping_rounds sets the patience."
            )
        self.rounds = self.params.pop(rounds_key, 100)
        self.patience = self.params.pop(patience_key, None)
        if self.loss_kind == "quantile" and objective_key not in self.params:
            self.params |= self.get_quantile_params(self.objective.quantile)
        objective = self.params.setdefault(objective_key, self.OBJECTIVES[self.loss_kind])
        if not isinstance(objective, str):
            self.custom_objective = self.params.pop(objective_key)
            self.supports_scaled_target = False
        elif objective != self.OBJECTIVES[self.loss_kind]:
            self._check_objective(objective)

    def _check_objective(self, objective: str) -> None:
        name = objective
        if "=" in objective:  # CatBoost's objectives take options, as in Quantile:alpha=0.9.
            name = objective.partition(":")[0]
        if self.objective.class_count and name not in self.FOR_CLASSES:
            raise UserError(
                f"The objective '{objective}' does not give the probabilities of classes. "
                f"Choose from: {', '.join(self.FOR_CLASSES)}."
            )
        if self.objective.class_count or name not in self.SCALE_FREE:
            self.use_library_link()
            self.supports_scaled_target = False

    def use_library_link(self) -> None:
        self.uses_library_link, self.supports_margin = True, False

    @property
    def loss_kind(self) -> str:
        return {0: self.objective.loss.partition(":")[0], 2: "binary"}.get(self.objective.class_count, "multiclass")

    @abstractmethod
    def get_quantile_params(self, quantile: float | None) -> Spec: ...

    @abstractmethod
    def resolve_alias(self, name: str) -> str: ...

    @abstractmethod
    def predict_margins(self, x: Matrix, iteration: int) -> Array:
        """Return the sum of the trees of the first `iteration` rounds."""

    @abstractmethod
    def predict_with_link(self, x: Matrix, iteration: int) -> Array:
        """Return the library's prediction after `iteration` rounds."""

    def predict(self, x: Matrix, iteration: int, margin: Array | None = None) -> Array:
        predict = self.predict_with_link if self.uses_library_link else self.predict_margins
        y_pred = np.asarray(predict(x, iteration), dtype=float).reshape(x.shape[0], -1)
        if self.objective.class_count == 2:
            y_pred = y_pred[:, -1:]
        if y_pred.shape[1] != self.objective.width:
            raise UserError(
                f"This objective predicts {y_pred.shape[1]} values per row, and the task needs "
                f"{self.objective.width}. Choose another objective."
            )
        if self.uses_library_link:
            return self.objective.normalise_probabilities(y_pred)  # One-vs-all probabilities do not sum to one.
        if margin is not None:
            y_pred = y_pred + margin
        return self.objective.invert_link(y_pred)

    def run_rounds(
        self, stopping: EarlyStopping, add_round: Callable[[int], object], compute_losses: Callable[[], list[float]]
    ) -> None:
        max_rounds = stopping.limit_rounds(self.rounds)
        for iteration in range(1, max_rounds + 1):
            add_round(iteration)
            if stopping.should_evaluate(iteration, max_rounds) and (self.patience or iteration == max_rounds):
                losses = compute_losses() if stopping.halves else []
                if not stopping.record_losses(iteration, losses, self.patience):
                    break

    def compute_derivatives(self, margins: Array, dataset: LabeledDataset) -> tuple[Array, Array]:
        """Call the custom objective with the library's signature (margins, dataset), or with that of its
        scikit-learn wrapper, (y_true, margins) or (y_true, margins, weight)."""
        function = self.custom_objective
        names = [
            parameter.name.lower()
            for parameter in inspect.signature(function).parameters.values()
            if parameter.default is parameter.empty or "weight" in parameter.name
        ]
        if len(names) == 2 and ("pred" in names[0] or any(word in names[1] for word in ("data", "train", "matrix"))):
            return tuple(function(margins, dataset))
        weight = dataset.get_weight()
        if weight is not None and not len(weight):
            weight = None
        if len(names) > 2:
            return tuple(function(dataset.get_label(), margins, weight))
        gradient, hessian = map(np.asarray, function(dataset.get_label(), margins))
        if weight is None:
            return gradient, hessian
        return (gradient.T * weight).T, (hessian.T * weight).T
