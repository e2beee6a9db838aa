"""The last step from a prediction to a label: a threshold, class weights or cut points."""

from dataclasses import dataclass

import numpy as np

from stackyard.arrays import Array
from stackyard.metrics.catalog import Metric
from stackyard.metrics.functions import fill_weights
from stackyard.metrics.kinds import MetricInput, TaskKind
from stackyard.metrics.task import Task

type Rule = list[float]
"""One threshold, a weight per class, or the cut points between ordered labels."""

Decision = list[Rule]
"""A rule per target."""

_THRESHOLD_QUANTILES = (0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.97, 0.99, 0.998)


@dataclass(frozen=True)
class Decider:
    task: Task
    metric: Metric

    @property
    def outputs_labels(self) -> bool:
        return self.metric.input_kind in (MetricInput.LABELS, MetricInput.ORDERED)

    @property
    def is_fitted(self) -> bool:
        # A decision is fitted row by row, so it cannot follow a metric that is computed within groups.
        return (self.metric.fits_decision and not self.metric.is_grouped) or self.task.kind == TaskKind.ORDERED

    def get_default_decision(self) -> Decision:
        if self.task.kind == TaskKind.ORDERED:
            return [[grade + 0.5 for grade in range(len(labels) - 1)] for labels in self.task.labels]
        if self.task.class_count == 2:
            return [[0.5] for _ in self.task.targets]
        return [[1.0] * self.task.class_count for _ in self.task.targets]

    def fit(self, y: Array, predictions: Array, sample_weight: Array | None) -> Decision:
        if not self.is_fitted:
            return self.get_default_decision()
        if self.metric.is_pooled:
            cell_weight = np.repeat(fill_weights(sample_weight, len(y)), y.shape[1])
            return [self._fit_threshold(y.ravel(), predictions.reshape(-1, 1), cell_weight)] * y.shape[1]
        if self.task.kind == TaskKind.ORDERED:
            return [
                _fit_cut_points(y[:, index], predictions[:, index], len(labels), sample_weight)
                for index, labels in enumerate(self.task.labels)
            ]
        fit_rule = self._fit_threshold if self.task.class_count == 2 else self._fit_class_weights
        return [
            fit_rule(y[:, index], predictions[:, columns], sample_weight)
            for index, columns in self.task.iter_target_slices()
        ]

    def apply_decision(self, decision: Decision, predictions: Array) -> Array:
        """Return rows × targets of class indices."""
        return np.column_stack(
            [
                self._apply_rule(decision[index], predictions[:, columns])
                for index, columns in self.task.iter_target_slices()
            ]
        )

    def compute_answers(self, decision: Decision, predictions: Array) -> Array:
        """Return `predictions` in the form that the metric scores: class indices, or values on the target's scale."""
        if self.outputs_labels:
            return self.apply_decision(decision, predictions)
        return self.task.to_user_scale(predictions)

    def _apply_rule(self, rule: Rule, scores: Array) -> Array:
        if self.task.class_count > 2:
            return np.asarray((scores * rule).argmax(axis=1))
        return np.searchsorted(rule, scores[:, 0])

    def _fit_threshold(self, y: Array, scores: Array, sample_weight: Array | None) -> Rule:
        # The quantiles cover a class so rare that all of its probabilities are below 0.1.
        coarse_grid = np.unique([*np.linspace(0.1, 0.9, 9), *np.quantile(scores, _THRESHOLD_QUANTILES)]).tolist()
        [threshold] = self._select_rule([[value] for value in coarse_grid], y, scores, sample_weight)
        index = coarse_grid.index(threshold)
        neighbours = coarse_grid[max(index - 1, 0) : index + 2]
        fine_grid = np.linspace(neighbours[0], neighbours[-1], 9).tolist()
        return self._select_rule([[value] for value in (threshold, *fine_grid)], y, scores, sample_weight)

    def _fit_class_weights(self, y: Array, scores: Array, sample_weight: Array | None) -> Rule:
        # Only the exponent of the class frequencies is fitted: a free weight per class overfits the rare classes.
        counts = np.bincount(y.astype(int), sample_weight, self.task.class_count)
        frequencies = np.where(counts > 0, counts, counts.max()) / counts.sum()
        rules = [(frequencies**-exponent).tolist() for exponent in np.linspace(0, 1.2, 7)]
        return self._select_rule(rules, y, scores, sample_weight)

    def _select_rule(self, rules: list[Rule], y: Array, scores: Array, sample_weight: Array | None) -> Rule:
        y_true, metric = y.astype(int), self.metric
        return min(rules, key=lambda rule: metric.sign * metric(y_true, self._apply_rule(rule, scores), sample_weight))


def _fit_cut_points(y: Array, predictions: Array, grade_count: int, sample_weight: Array | None) -> Rule:
    """Quadratic kappa is highest when the expected grade is stretched about its mean by 1 / kappa, then rounded."""

    def compute_mean(values: Array) -> float:
        return float(np.average(values, weights=sample_weight))

    true_mean, predicted_mean = compute_mean(y), compute_mean(predictions)
    deviations = predictions - predicted_mean
    slope = compute_mean((y - true_mean) * deviations) / max(compute_mean(deviations**2), 1e-12)
    midpoints = np.arange(grade_count - 1) + 0.5
    if not slope > 0:
        return [float(value) for value in midpoints]
    kappa = 0.5
    for _ in range(5):
        cut_points = predicted_mean + (midpoints - true_mean) * kappa / slope
        grades = np.searchsorted(cut_points, predictions)
        expected_error = compute_mean((y - true_mean) ** 2) + compute_mean((grades - true_mean) ** 2)
        kappa = max(1 - compute_mean((y - grades) ** 2) / expected_error, 0.05)
    return [float(value) for value in cut_points]
