"""Metrics of a confusion matrix. Fitting a decision evaluates hundreds of rules per member, and scikit-learn's input
validation would take a third of a short budget."""

import numpy as np

from stackyard.arrays import Array


def compute_confusion_matrix(
    y_true: Array, y_pred: Array, class_count: int, sample_weight: Array | None = None
) -> Array:
    """Return a `class_count` × `class_count` matrix whose rows are the true classes."""
    return np.bincount(y_true * class_count + y_pred, sample_weight, class_count**2).reshape(class_count, class_count)


def _count_outcomes(y_true: Array, y_pred: Array, sample_weight: Array | None) -> tuple[Array, Array, Array]:
    """Return the confusion matrix, and the totals per true and per predicted class."""
    class_count = int(max(y_true.max(), y_pred.max(), 1)) + 1
    matrix = compute_confusion_matrix(y_true, y_pred, class_count, sample_weight).astype(float)
    return matrix, matrix.sum(axis=1), matrix.sum(axis=0)


def compute_f1(y_true: Array, y_pred: Array, average: str = "binary", sample_weight: Array | None = None) -> float:
    matrix, actual, predicted = _count_outcomes(y_true, y_pred, sample_weight)
    scores = 2 * matrix.diagonal() / np.where(actual + predicted > 0, actual + predicted, 1)
    if average == "macro":
        is_present = np.bincount(np.concatenate([y_true, y_pred]), minlength=len(scores)) > 0
        return float(scores[is_present].mean())
    if average == "weighted":
        return float(np.average(scores, weights=actual))
    return float(scores[1])


def compute_balanced_accuracy(y_true: Array, y_pred: Array, sample_weight: Array | None = None) -> float:
    matrix, actual, _ = _count_outcomes(y_true, y_pred, sample_weight)
    return float(np.mean(matrix.diagonal()[actual > 0] / actual[actual > 0]))


def compute_mcc(y_true: Array, y_pred: Array, sample_weight: Array | None = None) -> float:
    matrix, actual, predicted = _count_outcomes(y_true, y_pred, sample_weight)
    if np.count_nonzero(actual) < 2 or np.count_nonzero(predicted) < 2:
        return 0.0
    total = matrix.sum()
    scale = np.sqrt((total**2 - actual @ actual) * (total**2 - predicted @ predicted))
    return float((matrix.trace() * total - actual @ predicted) / scale)


def compute_kappa(y_true: Array, y_pred: Array, quadratic: bool = False, sample_weight: Array | None = None) -> float:
    matrix, actual, predicted = _count_outcomes(y_true, y_pred, sample_weight)
    distances = np.subtract.outer(np.arange(len(matrix)), np.arange(len(matrix)))
    penalties = distances**2 if quadratic else distances != 0
    expected_penalty = actual @ penalties @ predicted / matrix.sum()
    if not expected_penalty:
        return np.nan
    return float(1 - (penalties * matrix).sum() / expected_penalty)
