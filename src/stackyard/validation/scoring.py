"""Scores OOF predictions. Each fold's decision is fitted on the other folds, so that it cannot bias the score."""

import warnings
from dataclasses import dataclass

import numpy as np

from stackyard.arrays import Array
from stackyard.dataset.competition import Competition
from stackyard.metrics.catalog import Metric
from stackyard.metrics.decisions import Decider, Decision
from stackyard.metrics.evaluation import score_answers
from stackyard.metrics.groups import select_metric_column


@dataclass(frozen=True)
class Score:
    overall: float
    per_fold: list[float]
    decision: Decision  # fitted on all OOF rows, for the test rows


@dataclass(frozen=True)
class Scorer:
    data: Competition
    metric: Metric

    @property
    def decider(self) -> Decider:
        return Decider(self.data.task, self.metric)

    def score(self, oof: Array, parts: list[Array]) -> Score:
        """Score `oof` on `parts`, the validation rows of each fold."""
        rows = np.concatenate(parts)
        with warnings.catch_warnings(action="ignore"):  # A small fold may lack a class.
            answers = self.compute_answers(oof, parts)
            per_fold = [self.compute_metric(*pair) for pair in zip(parts, answers, strict=True)]
            overall = self.compute_metric(rows, np.concatenate(answers))
        return Score(overall, per_fold, self._fit_decision(oof, parts))

    def compute_answers(self, oof: Array, parts: list[Array]) -> list[Array]:
        """Return what would be submitted for the rows of each part."""
        return [
            self.decider.compute_answers(self._fit_decision(oof, parts[:index] + parts[index + 1 :]), oof[part])
            for index, part in enumerate(parts)
        ]

    def compute_metric(self, rows: Array, answers: Array) -> float:
        metric_column = select_metric_column(self.data.metric_column, rows)
        return score_answers(self.decider, self.data.y[rows], answers, self.data.get_sample_weight(rows), metric_column)

    def score_predictions(self, rows: Array, predictions: Array) -> float:
        """Return the metric of `predictions` for `rows`, with the default decision."""
        answers = self.decider.compute_answers(self.decider.get_default_decision(), predictions)
        with warnings.catch_warnings(action="ignore"):
            return self.compute_metric(rows, answers)

    def compute_smooth_loss(self, rows: Array, predictions: Array) -> float:
        """Return the metric as a loss. For a metric of labels, return the members' loss, which is far less noisy."""
        if self.decider.outputs_labels:
            return self.data.compute_mean_loss(rows, predictions, self.metric.loss)
        return self.metric.sign * self.score_predictions(rows, predictions)

    def _fit_decision(self, oof: Array, parts: list[Array]) -> Decision:
        if not (parts and self.decider.is_fitted):
            return self.decider.get_default_decision()
        rows = np.concatenate(parts)
        with warnings.catch_warnings(action="ignore"):
            return self.decider.fit(self.data.y[rows], oof[rows], self.data.get_sample_weight(rows))


def compute_paired_interval(differences: Array) -> tuple[float, float]:
    """Return the mean of paired differences, and the half-width of its 95% confidence interval."""
    differences = differences[np.isfinite(differences)]
    count = len(differences)
    if count < 2:
        return float(differences.sum()), np.inf
    # Student's t is tabulated for few folds and approximated for more: importing SciPy would slow a cached rerun.
    critical_value = {2: 12.71, 3: 4.30, 4: 3.18, 5: 2.78}.get(count) or 1.96 + 2.4 / (count - 2)
    return float(differences.mean()), float(critical_value * differences.std(ddof=1) / np.sqrt(count))
