"""Ridge and logistic regression along a path of penalties, on the columns or on approximate kernel features."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression, Ridge

from stackyard.arrays import Array
from stackyard.features.step import Matrix
from stackyard.models.base import EarlyStopping, LearnerConfig, Rows, Snapshots
from stackyard.models.ridge import LinearModel, compute_for_all_targets, solve_jointly


class Linear(Snapshots):
    """Iteration i has the L2 penalty `alpha` × `path[i - 1]`, and early stopping selects the iteration."""

    def __init__(
        self, setup: LearnerConfig, alpha: float = 1.0, path: list[float] | None = None, max_iter: int = 100
    ) -> None:
        super().__init__(setup)
        self.penalties, self.max_iter = [alpha * factor for factor in path or [1.0]], max_iter

    def fit(self, train: Rows, stopping: EarlyStopping) -> None:
        penalties = self.penalties[: stopping.limit]
        if self.objective.class_count:
            solutions = self._iter_logistic_path(train, penalties)
        else:
            solutions = self._iter_ridge_path(train, penalties)
        for iteration, solution in enumerate(solutions, 1):
            if not self.record_checkpoint(iteration, solution, stopping, patience=1):
                break

    def _iter_ridge_path(self, train: Rows, penalties: list[float]) -> Iterator[LinearModel]:
        def solve_targets(penalty: float, y: Array) -> list[LinearModel]:
            model = Ridge(penalty)
            if sparse.issparse(train.x):
                model.set_params(solver="sparse_cg", max_iter=3 * self.max_iter)
            model.fit(train.x, y, train.sample_weight)
            return [(np.atleast_2d(model.coef_).T.astype(float), np.atleast_1d(model.intercept_).astype(float))]

        if sparse.issparse(train.x):  # The iterative solver takes one target at a time, so nothing would be shared.
            train = Rows(train.x, train.y, train.sample_weight)
        for penalty in penalties:
            yield from solve_jointly(train, f"ridge {penalty}", partial(solve_targets, penalty))

    def _iter_logistic_path(self, train: Rows, penalties: list[float]) -> Iterator[LinearModel]:
        model = LogisticRegression(solver="lbfgs", max_iter=self.max_iter, warm_start=True)
        for penalty in penalties:
            if hasattr(model, "alpha"):  # scikit-learn 1.10 replaces C with its inverse.
                model.set_params(alpha=penalty)
            else:
                model.set_params(C=1 / penalty)
            model.fit(train.x, train.y.astype(int), train.sample_weight)
            yield model.coef_.T.astype(float), np.array(model.intercept_, dtype=float)

    def predict(self, x: Matrix, iteration: int) -> Array:
        coefficients, intercept = self.snapshots[iteration]
        return self.objective.invert_link(x @ coefficients + intercept)


class KernelRidge(Linear):
    """`Linear` on the Nyström approximation of an RBF kernel, whose cost is linear in the number of rows.

    The kernel's squared bandwidth is `width` times the total variance of the columns.
    """

    def __init__(self, setup: LearnerConfig, n_components: int, width: float, **params: Any) -> None:
        super().__init__(setup, **params)
        self.n_components, self.width = n_components, width
        self.kernel: Nystroem | None = None

    def fit(self, train: Rows, stopping: EarlyStopping) -> None:
        halves = stopping.halves

        def compute_features() -> tuple[Nystroem, list[Array]]:
            gamma = 1 / (self.width * max(float(np.var(train.x, axis=0).sum()), 1e-9))
            n_components = min(self.n_components, len(train))
            kernel = Nystroem(gamma=gamma, n_components=n_components, random_state=self.setup.seed).fit(train.x)
            return kernel, [kernel.transform(rows.x) for rows in (train, *halves)]

        if self.objective.class_count > 2:  # The halves omit the rows of classes that this target lacks in training.
            kernel, matrices = compute_features()
        else:
            kernel, matrices = compute_for_all_targets(train, "nystroem", compute_features)
        train, *stopping.halves = (replace(rows, x=x) for rows, x in zip((train, *halves), matrices, strict=True))
        super().fit(train, stopping)
        stopping.halves, self.kernel = halves, kernel

    def predict(self, x: Matrix, iteration: int) -> Array:
        return super().predict(x if self.kernel is None else self.kernel.transform(x), iteration)
