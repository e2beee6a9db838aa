"""Metric functions of `(y_true, y_pred, sample_weight)`. Classes are indices, and `y_pred` is a vector unless it has a
column per class. They avoid scikit-learn, whose import and input validation are slow under a budget."""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from stackyard.arrays import Array


def fill_weights(sample_weight: Array | None, row_count: int) -> Array:
    """Return `sample_weight`, or a weight of 1 per row if it is None."""
    return np.ones(row_count) if sample_weight is None else sample_weight


def average_scores(scores: list[float]) -> float:
    """Return the mean of the `scores` that are not NaN, or NaN if there are none."""
    defined_scores = [score for score in scores if not np.isnan(score)]
    if not defined_scores:
        return np.nan
    return sum(defined_scores) / len(defined_scores)


def compute_ranks(values: Array, sample_weight: Array | None = None) -> Array:
    """Return, for each value, the total weight of the smaller values plus half the weight of the equal ones."""
    codes = np.unique(values, return_inverse=True)[1]
    totals = np.bincount(codes, sample_weight)
    return np.asarray((totals.cumsum() - totals / 2)[codes])


def get_top_classes(probabilities: Array, k: int) -> Array:
    """Return the indices of the `k` most probable classes of each row, most probable first."""
    return np.argsort(-_expand_binary(probabilities), axis=1, kind="stable")[:, :k]


def _expand_binary(probabilities: Array) -> Array:
    if probabilities.ndim == 1:
        return np.column_stack([1 - probabilities, probabilities])
    return probabilities


def _compute_binary_auc(is_positive: Array, scores: Array, sample_weight: Array | None = None) -> float:
    weight = fill_weights(sample_weight, len(scores))
    positive, negative = weight[is_positive].sum(), weight[~is_positive].sum()
    rank_sum = compute_ranks(scores, sample_weight)[is_positive] @ weight[is_positive]
    return float((rank_sum - positive**2 / 2) / (positive * negative))


def _average_one_vs_rest(
    function: Callable[..., float], y_true: Array, y_pred: Array, sample_weight: Array | None
) -> float:
    """Return the mean of a binary metric over the classes for which `y_true` has both positive and negative rows."""
    problems = [(y_true == 1, y_pred)]
    if y_pred.ndim > 1:
        problems = [(y_true == label, scores) for label, scores in enumerate(y_pred.T)]
    values = [
        function(is_positive, scores, sample_weight=sample_weight)
        for is_positive, scores in problems
        if is_positive.any() and not is_positive.all()
    ]
    return average_scores(values)


def compute_auc(y_true: Array, y_pred: Array, sample_weight: Array | None = None) -> float:
    return _average_one_vs_rest(_compute_binary_auc, y_true, y_pred, sample_weight)


def compute_one_vs_one_auc(y_true: Array, y_pred: Array, sample_weight: Array | None = None) -> float:
    """Return the mean AUC over all ordered pairs of the classes in `y_true`, each on the rows of those two classes."""
    probabilities, weight = _expand_binary(y_pred), fill_weights(sample_weight, len(y_true))
    rows_by_class = {label: np.flatnonzero(y_true == label) for label in np.unique(y_true)}
    values = []
    for pair in combinations(rows_by_class, 2):
        rows = np.concatenate([rows_by_class[label] for label in pair])
        values += [
            _compute_binary_auc(y_true[rows] == label, probabilities[rows, label], weight[rows]) for label in pair
        ]
    return average_scores(values)


def compute_average_precision(y_true: Array, y_pred: Array, sample_weight: Array | None = None) -> float:
    from sklearn.metrics import average_precision_score

    return _average_one_vs_rest(average_precision_score, y_true, y_pred, sample_weight)


def compute_gini(y_true: Array, y_pred: Array, sample_weight: Array | None = None) -> float:
    return 2 * compute_auc(y_true, y_pred, sample_weight) - 1


def compute_normalized_gini(y_true: Array, y_pred: Array, sample_weight: Array | None = None) -> float:
    """Return the Gini coefficient of a numeric `y_true` ordered by `y_pred`, divided by that of the perfect order."""
    if y_true.min() == y_true.max():
        return np.nan
    deviations = (y_true - np.average(y_true, weights=sample_weight)) * fill_weights(sample_weight, len(y_true))
    achieved, best = (deviations @ compute_ranks(values, sample_weight) for values in (y_pred, y_true))
    return float(achieved / best)


def compute_log_loss(y_true: Array, y_pred: Array, sample_weight: Array | None = None) -> float:
    likelihoods = _expand_binary(y_pred)[np.arange(len(y_true)), y_true]
    return float(np.average(-np.log(likelihoods.clip(np.finfo(float).eps, 1)), weights=sample_weight))


def compute_balanced_log_loss(y_true: Array, y_pred: Array, sample_weight: Array | None = None) -> float:
    """Return the mean of the log losses of the classes in `y_true`."""
    return compute_log_loss(y_true, y_pred, balance_weights(y_true, sample_weight))


def balance_weights(classes: Array, sample_weight: Array | None) -> Array:
    """Return `sample_weight`, scaled so that its mean is 1 and every class has the same total."""
    weight = fill_weights(sample_weight, len(classes))
    balanced = weight / np.bincount(classes, weight)[classes]
    return np.asarray(balanced / balanced.mean())


def compute_brier_score(y_true: Array, y_pred: Array, sample_weight: Array | None = None) -> float:
    if y_pred.ndim == 1:
        return float(np.average((y_pred - y_true) ** 2, weights=sample_weight))
    errors = y_pred - np.eye(y_pred.shape[1])[y_true]
    return float(np.average((errors**2).sum(axis=1), weights=sample_weight))


def compute_accuracy(y_true: Array, y_pred: Array, sample_weight: Array | None = None) -> float:
    return float(np.average(y_true == y_pred, weights=sample_weight))


def compute_error_rate(y_true: Array, y_pred: Array, sample_weight: Array | None = None) -> float:
    return float(np.average(y_true != y_pred, weights=sample_weight))


def compute_class_map(y_true: Array, y_pred: Array, k: int, sample_weight: Array | None = None) -> float:
    """Return the mean average precision of the `k` most probable classes, of which at most one is correct."""
    hits = get_top_classes(y_pred, k) == y_true[:, None]
    return float(np.average(hits @ (1 / np.arange(1, hits.shape[1] + 1)), weights=sample_weight))


def compute_class_ndcg(y_true: Array, y_pred: Array, k: int, sample_weight: Array | None = None) -> float:
    """Return the NDCG of the `k` most probable classes, of which at most one is correct."""
    hits = get_top_classes(y_pred, k) == y_true[:, None]
    return float(np.average(hits @ (1 / np.log2(np.arange(hits.shape[1]) + 2)), weights=sample_weight))


def compute_mse(y_true: Array, y_pred: Array, sample_weight: Array | None = None) -> float:
    return float(np.average((y_true - y_pred) ** 2, weights=sample_weight))


def compute_rmse(y_true: Array, y_pred: Array, sample_weight: Array | None = None) -> float:
    return float(np.sqrt(compute_mse(y_true, y_pred, sample_weight)))


def compute_rmsle(y_true: Array, y_pred: Array, sample_weight: Array | None = None) -> float:
    return compute_rmse(np.log1p(y_true), np.log1p(y_pred), sample_weight)


def compute_mae(y_true: Array, y_pred: Array, sample_weight: Array | None = None) -> float:
    return float(np.average(np.abs(y_true - y_pred), weights=sample_weight))


def compute_smape(y_true: Array, y_pred: Array, sample_weight: Array | None = None) -> float:
    magnitudes = (np.abs(y_true) + np.abs(y_pred)) / 2
    relative_errors = np.abs(y_true - y_pred) / np.where(magnitudes > 0, magnitudes, 1)
    return float(100 * np.average(relative_errors, weights=sample_weight))


def compute_pearson(y_true: Array, y_pred: Array, sample_weight: Array | None = None) -> float:
    """Return the correlation, or 0 if either argument is constant."""
    covariance = np.cov(y_true, y_pred, aweights=sample_weight)
    return float(covariance[0, 1] / (np.sqrt(covariance[0, 0] * covariance[1, 1]) or 1.0))


def compute_spearman(y_true: Array, y_pred: Array, sample_weight: Array | None = None) -> float:
    return compute_pearson(compute_ranks(y_true), compute_ranks(y_pred), sample_weight)
