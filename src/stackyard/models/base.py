"""The interface between a fit and a model: training rows in, and a prediction at any iteration out."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.features.history.keys import SeriesLayout
from stackyard.metrics.objective import Objective

type Matrix = Any  # a NumPy array, a SciPy sparse matrix or a DataFrame, depending on the model's encoding


@dataclass(frozen=True)
class JointTargets:
    """All targets of a multi-target fit, for a learner that can solve them together."""

    y: Array  # rows × targets, before any scaling
    index: int  # the column that this learner predicts
    cache: dict[str, Any]  # shared by the learners of all targets


@dataclass(frozen=True)
class Rows:
    x: Matrix
    y: Array
    sample_weight: Array | None = None
    margin: Array | None = None  # another model's prediction on the link scale, from which boosting starts
    joint: JointTargets | None = None
    future_x: Matrix = None  # for a forecaster: the validation and test rows, whose covariates are known in advance
    metric_column: Array | None = None  # group codes or survival times, for the metrics that need them

    def __len__(self) -> int:
        return len(self.y)

    def select_rows(self, indices: Array | slice) -> "Rows":
        def select_values(values: Array | None) -> Array | None:
            return None if values is None else values[indices]

        return Rows(
            select_block(self.x, indices),
            self.y[indices],
            select_values(self.sample_weight),
            select_values(self.margin),
            metric_column=select_values(self.metric_column),
        )


def select_block(x: Matrix, rows: Array | slice | None = None, columns: Array | None = None) -> Matrix:
    """Return the selected rows and columns of `x`. None selects all, without a copy."""
    is_frame = isinstance(x, pd.DataFrame)
    if rows is not None:
        x = x.iloc[rows] if is_frame else x[rows]
    if columns is not None:
        x = x.iloc[:, columns] if is_frame else x[:, columns]
    return x


@dataclass(frozen=True)
class LearnerConfig:
    objective: Objective
    seed: int
    n_jobs: int
    device: str
    categorical: list[int]
    in_time_order: bool = False
    gpu_fits: int = 1  # the number of fits that share the GPU
    trial_count: float | None = None  # for the stacker of a forecast: the effective sample size of its rows
    series: SeriesLayout | None = None  # for a forecaster
    replaces_seed: bool = False  # whether `seed` overrides a seed in the estimator's parameters
    max_rows: int | None = None  # A forecaster receives all rows as history, and applies this limit itself.


@dataclass(frozen=True)
class Cutoff:
    """Ends training at the first evaluation from `iteration` on after which the next one would miss `deadline`.

    The default deadline has always passed, so `Cutoff(n)` reproduces a fit that a deadline ended at iteration n.
    """

    iteration: int
    deadline: float = -np.inf  # on the clock `time.monotonic`


class EarlyStopping:
    """Selects the iteration to predict with, without a leak and without giving up training rows.

    The validation fold is split into two halves. Each half is predicted at the iteration that was best for the other,
    so no row's label affects its prediction. Test rows are predicted at the iteration that was best for both.
    """

    def __init__(self, halves: Sequence[Rows], limit: int | None = None, cutoff: Cutoff | None = None) -> None:
        self.halves = halves  # empty in a fit on all rows, which trains for `limit` iterations
        self.limit = limit
        self.cutoff = cutoff
        self.cutoff_iteration: int | None = None  # where `cutoff` ended training, if it did
        self.last_iteration = 0
        self.selected_iterations: list[int] | None = None  # set by a learner that stops by itself
        self._best = [(np.inf, 0)] * 3  # the loss and the iteration, for each half and for their sum
        self._is_frozen = [False, False]
        self._times = {0: time.monotonic()}  # by evaluated iteration

    def limit_rounds(self, max_rounds: int) -> int:
        return max_rounds if self.limit is None else min(self.limit, max_rounds)

    def should_evaluate(self, iteration: int, max_rounds: int) -> bool:
        """Return whether to compute the losses at `iteration`. The interval grows, since later rounds change less."""
        return iteration == max_rounds or iteration - self.last_iteration >= min(1 + iteration // 25, 10)

    def record_losses(self, iteration: int, losses: Sequence[float], patience: float | None) -> bool:
        """Record the losses of the halves at `iteration`, and return whether to continue training."""
        now = self._times[iteration] = time.monotonic()
        interval = now - self._times.get(self.last_iteration, now)
        self.last_iteration = iteration
        if self.halves:
            self._update_best(iteration, losses, patience)
        if all(self._is_frozen):
            return False
        if self.cutoff and iteration >= self.cutoff.iteration and now + interval > self.cutoff.deadline:
            self.cutoff_iteration = self.cutoff_iteration or iteration
            return False
        return True

    def _update_best(self, iteration: int, losses: Sequence[float], patience: float | None) -> None:
        for index, loss in enumerate([*losses, sum(losses)]):
            is_half = index < 2
            # A half's best iteration is frozen after `patience` rounds without improvement, even if training
            # continues for the other half. Otherwise the other half's labels would affect it.
            if is_half and self._is_frozen[index]:
                continue
            best_loss, best_iteration = self._best[index]
            if loss < best_loss or not best_iteration:
                self._best[index] = (loss, iteration)
            elif is_half and patience and iteration - best_iteration >= patience:
                self._is_frozen[index] = True

    def evaluate_predictions(
        self, iteration: int, objective: Objective, predictions: Iterable[Array], patience: float | None
    ) -> bool:
        return self.record_losses(iteration, self.compute_losses(objective, predictions), patience)

    def compute_losses(self, objective: Objective, predictions: Iterable[Array]) -> list[float]:
        pairs = zip(self.halves, predictions, strict=True)
        return [objective.compute_mean_loss(half.y, y_pred, half.sample_weight) for half, y_pred in pairs]

    @property
    def round_seconds(self) -> float:
        """The mean time of a round after the first evaluation, which includes the setup. 0 if it is unknown."""
        if len(self._times) < 3:
            return 0.0
        _, first, *_, last = self._times
        return (self._times[last] - self._times[first]) / (last - first)

    @property
    def iterations(self) -> list[int]:
        """The iterations that predict the first half, the second half and the test rows."""
        return self.selected_iterations or [self._best[index][1] or self.last_iteration for index in (1, 0, 2)]


class Learner(ABC):
    """A model for one target. Classes are 0…k-1, and every class is present in the training rows."""

    supports_margin = False
    supports_scaled_target = True  # whether the target may be shifted and scaled before `fit`

    def __init__(self, setup: LearnerConfig, **params: Any) -> None:
        self.setup, self.objective, self.params = setup, setup.objective, params

    @abstractmethod
    def fit(self, train: Rows, stopping: EarlyStopping) -> None: ...

    @abstractmethod
    def predict(self, x: Matrix, iteration: int) -> Array:
        """Return probabilities or numbers, with shape (rows, objective.width)."""

    def get_importances(self) -> Array | None:
        return None

    def truncate_to_iteration(self, iteration: int) -> None:  # noqa: B027
        """Discard the state that only other iterations need. Called before the model is stored."""


class Snapshots(Learner):
    """A learner whose iterations are separate sets of weights. It retains those that early stopping selects."""

    snapshots: dict[int, Any]

    def record_checkpoint(self, iteration: int, snapshot: Any, stopping: EarlyStopping, patience: float | None) -> bool:
        """Evaluate `snapshot` as `iteration`, and return whether to continue training."""
        self.snapshots = getattr(self, "snapshots", {}) | {iteration: snapshot}
        predictions = [self.predict(half.x, iteration) for half in stopping.halves]
        should_continue = stopping.evaluate_predictions(iteration, self.objective, predictions, patience)
        self.snapshots = {selected: self.snapshots[selected] for selected in stopping.iterations}
        return should_continue

    def truncate_to_iteration(self, iteration: int) -> None:
        self.snapshots = {iteration: self.snapshots[iteration]}
