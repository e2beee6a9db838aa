"""The task: the kind and transform of the targets, and the shape of a prediction."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.metrics.kinds import TaskKind
from stackyard.metrics.objective import Objective

_MIN_POISSON_MEAN = 1e-3  # A prediction of 0 would make the Poisson deviance infinite.
TRANSFORMS: dict[str, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    "none": (np.asarray, np.asarray),
    "positive": (np.asarray, lambda values: np.maximum(values, _MIN_POISSON_MEAN)),
    "log1p": (lambda values: np.log1p(np.maximum(values, 0)), lambda values: np.expm1(np.clip(values, 0, 700))),
    "log": (lambda values: np.log(np.maximum(values, 1e-300)), lambda values: np.exp(np.minimum(values, 700))),
    "sqrt": (lambda values: np.sqrt(np.maximum(values, 0)), lambda values: np.maximum(values, 0) ** 2),
}
"""The forward and the inverse function of each target transform."""


@dataclass(frozen=True)
class Task:
    """Targets are rows × targets and predictions are rows × outputs, both on the scale on which models learn.

    On that scale a class is its index in `labels`, and a number is transformed (log1p for RMSLE).
    The fields are hashed into the key under which members are stored, so a new field belongs in a subclass.
    """

    kind: TaskKind
    targets: tuple[str, ...]
    labels: tuple[tuple[str, ...], ...]  # per target; empty for numbers
    transform: str = "none"

    @property
    def source_columns(self) -> tuple[str, ...]:
        """The columns of the training table from which the targets are read."""
        return self.targets

    @property
    def group_column(self) -> str | None:
        """The column within whose groups the metric is computed."""
        return None

    @property
    def class_count(self) -> int:
        """The largest number of classes of any target. The other targets are padded with classes that never occur."""
        return max(map(len, self.labels)) if self.kind == TaskKind.CLASSES else 0

    @property
    def outputs(self) -> list[str]:
        """The names of the columns of a prediction."""
        if self.class_count <= 2:
            return list(self.targets)
        return [
            f"{target}_{label}"
            for target, labels in zip(self.targets, self.labels, strict=True)
            for label in (*labels, *(f"unused{index}" for index in range(self.class_count - len(labels))))
        ]

    @property
    def description(self) -> str:
        match self.kind, len(self.targets), self.class_count:
            case TaskKind.NUMBERS, 1, _:
                return "regression"
            case TaskKind.NUMBERS, _, _:
                return "regression on several targets"
            case TaskKind.ORDERED, _, _:
                return "ordered labels"
            case _, 1, 2:
                return "binary"
            case _, 1, _:
                return f"multiclass ({self.class_count} classes)"
            case _, _, 2:
                return "multilabel"
        return "several targets of classes"

    def get_objective(self, loss: str | None = None, target_index: int = 0) -> Objective:
        default_loss = "log" if self.class_count else "squared"
        return Objective(self.class_count, loss or default_loss)

    def iter_target_slices(self) -> Iterator[tuple[int, slice]]:
        """Yield the index of each target, with the columns of a prediction that belong to it."""
        width = self.get_objective().width
        for index in range(len(self.targets)):
            yield index, slice(index * width, (index + 1) * width)

    def apply_per_target(self, function: Callable[[Array], Array], predictions: Array) -> Array:
        return np.hstack([function(predictions[:, columns]) for _, columns in self.iter_target_slices()])

    def to_model_scale(self, values: Array) -> Array:
        if grades := self._parse_grades():
            return _extrapolate_values(values, grades, range(len(grades)))
        return TRANSFORMS[self.transform][0](values)

    def to_user_scale(self, values: Array) -> Array:
        if grades := self._parse_grades():
            return _extrapolate_values(values, range(len(grades)), grades)
        return TRANSFORMS[self.transform][1](values)

    def get_true_values(self, y: Array) -> Array:
        """Return the targets on the user's scale. The transform "positive" clips predictions only."""
        if self.transform == "positive":
            return y
        return self.to_user_scale(y)

    def _parse_grades(self) -> list[float]:
        """Return ordered labels as numbers if they are increasing numbers, so that 5.3 lies between 5 and 6."""
        if self.kind != TaskKind.ORDERED or len(set(self.labels)) > 1:
            return []
        if not all(re.fullmatch(r"-?\d+(\.\d+)?", label) for label in self.labels[0]):
            return []
        grades = [float(label) for label in self.labels[0]]
        if grades != sorted(set(grades)):
            return []
        return grades

    def encode_targets(self, y: Array) -> Array:
        """Return the perfect prediction of `y`."""
        return np.hstack([self.get_objective().encode_target(column) for column in y.T])

    def compute_row_losses(self, y: Array, predictions: Array, loss: str | None = None) -> Array:
        """Return the loss of each row, averaged over the targets."""
        losses = [
            self.get_objective(loss, index).compute_row_losses(y[:, index], predictions[:, columns])
            for index, columns in self.iter_target_slices()
        ]
        return np.mean(losses, axis=0)

    def compute_confidence(self, predictions: Array) -> Array:
        """Return the probability of the most probable class. With several targets, return the lowest of them."""
        expand = self.get_objective().expand_probabilities
        return np.min([expand(predictions[:, columns]).max(axis=1) for _, columns in self.iter_target_slices()], axis=0)


@dataclass(frozen=True, kw_only=True)
class GroupedTask(Task):
    """A task whose metric is computed within the groups of the column `group`."""

    group: str

    @property
    def group_column(self) -> str:
        return self.group

    @property
    def description(self) -> str:
        return f"{super().description} within each '{self.group}'"


@dataclass(frozen=True, kw_only=True)
class QuantileTask(Task):
    """Several quantiles of one column. Each target is a copy of that column, and has the loss of one quantile."""

    column: str
    quantiles: tuple[float, ...]  # increasing

    @property
    def source_columns(self) -> tuple[str, ...]:
        return (self.column,)

    @property
    def description(self) -> str:
        return f"{len(self.quantiles)} quantiles of '{self.column}'"

    def get_objective(self, loss: str | None = None, target_index: int = 0) -> Objective:
        if loss and loss.startswith("quantile"):
            loss = f"quantile:{self.quantiles[target_index]:g}"
        return super().get_objective(loss)

    def to_user_scale(self, values: Array) -> Array:
        # Separate models can predict crossing quantiles. Sorting them never increases the pinball loss.
        return np.sort(super().to_user_scale(values), axis=-1)


@dataclass(frozen=True, kw_only=True)
class SurvivalTask(Task):
    """A right-censored time to an event. The one target is a risk score that is computed from both columns."""

    time_column: str
    event_column: str

    @property
    def source_columns(self) -> tuple[str, ...]:
        return self.time_column, self.event_column

    @property
    def description(self) -> str:
        return f"survival, with the time '{self.time_column}' and the event '{self.event_column}'"


def _extrapolate_values(values: Array, x_points: Sequence[float], y_points: Sequence[float]) -> Array:
    """Interpolate linearly between the points, and continue with slope 1 beyond them."""
    return np.asarray(np.interp(values, x_points, y_points) + values - np.clip(values, x_points[0], x_points[-1]))


def decode_targets(task: Task, y: Array) -> pd.DataFrame:
    """Return `y` as the user has it: numbers on their original scale, and labels as numbers if all of them are."""
    if not task.labels:
        return pd.DataFrame(task.get_true_values(y), columns=task.targets)
    columns = {}
    for name, labels, codes in zip(task.targets, task.labels, y.T, strict=True):
        values = pd.to_numeric(pd.Index(labels), errors="coerce")
        if values.hasnans:
            values = pd.Index(labels)
        columns[name] = values[codes.round().clip(0, len(labels) - 1).astype(int)]
    return pd.DataFrame(columns)
