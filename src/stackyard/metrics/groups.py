"""Metrics that are computed within each group of rows, such as a query or a period, and then averaged.

`groups` holds an integer code per row. A group's weight is the mean `sample_weight` of its rows. A group on which the
metric is undefined, because it has no relevant row or a constant target, is left out of the average.
"""

import numpy as np
import pandas as pd

from stackyard.arrays import Array

MAX_RELEVANCE = 30


def select_metric_column(values: Array | None, rows: Array, row_count: int = 0) -> Array | None:
    """Return `values[rows]`, extended to `row_count` entries with new codes: each appended row is its own group."""
    if values is None:
        return None
    return np.concatenate([values[rows], values.max() + 1 + np.arange(row_count - len(rows))])


def compute_group_ndcg(
    y_true: Array, y_pred: Array, groups: Array, k: int | None, sample_weight: Array | None = None
) -> float:
    """Return the mean NDCG of each group's first `k` rows, with the gain `2 ** y_true - 1`."""
    codes = pd.factorize(groups)[0]

    def compute_dcg(scores: Array) -> Array:
        order, ranks = _sort_within_groups(scores, codes)
        gains = (2.0 ** y_true[order] - 1) * (ranks <= (k or np.inf))
        return np.bincount(codes[order], gains / np.log2(ranks + 1))

    return _average_ratios(compute_dcg(y_pred), compute_dcg(y_true), codes, sample_weight)


def compute_group_map(
    y_true: Array, y_pred: Array, groups: Array, k: int | None, sample_weight: Array | None = None
) -> float:
    """Return the mean average precision of each group's first `k` rows. A row is relevant if `y_true` is above 0."""
    codes = pd.factorize(groups)[0]
    order, ranks = _sort_within_groups(y_pred, codes)
    is_relevant = y_true[order] > 0
    running_total = np.concatenate([[0], is_relevant.cumsum()])
    hit_counts = running_total[1:] - running_total[np.arange(len(order)) + 1 - ranks]
    precision_sums = np.bincount(codes[order], hit_counts / ranks * is_relevant * (ranks <= (k or np.inf)))
    relevant_counts = np.minimum(np.bincount(codes[order], is_relevant), k or np.inf)
    return _average_ratios(precision_sums, relevant_counts, codes, sample_weight)


def compute_group_pearson(y_true: Array, y_pred: Array, groups: Array, sample_weight: Array | None = None) -> float:
    """Return the mean correlation within the groups. A group with a constant `y_pred` counts as 0."""
    codes = pd.factorize(groups)[0]
    true_deviations, predicted_deviations = _centre_within_groups(y_true, codes), _centre_within_groups(y_pred, codes)
    covariances = np.bincount(codes, true_deviations * predicted_deviations)
    true_variances = np.bincount(codes, true_deviations**2)
    predicted_variances = np.bincount(codes, predicted_deviations**2)
    scales = np.sqrt(true_variances * np.where(predicted_variances > 0, predicted_variances, 1))
    return _average_ratios(covariances, scales, codes, sample_weight)


def compute_group_spearman(y_true: Array, y_pred: Array, groups: Array, sample_weight: Array | None = None) -> float:
    true_ranks, predicted_ranks = (
        pd.DataFrame({"true": y_true, "predicted": y_pred}).groupby(groups).rank().T.to_numpy()
    )
    return compute_group_pearson(true_ranks, predicted_ranks, groups, sample_weight)


def _sort_within_groups(scores: Array, codes: Array) -> tuple[Array, Array]:
    """Return the row order by group and descending score, and each sorted row's rank in its group, from 1."""
    # A fixed shuffle breaks ties, because a file that is sorted by relevance would reward a constant prediction.
    order = np.random.default_rng(0).permutation(len(codes))
    order = order[np.lexsort((-scores[order], codes[order]))]
    sizes = np.bincount(codes)
    return order, np.arange(len(order)) + 1 - np.repeat(sizes.cumsum() - sizes, sizes)


def _centre_within_groups(values: Array, codes: Array) -> Array:
    # Subtracting one of the group's values first makes the result exactly 0 for a constant group.
    references = np.empty(codes.max() + 1)
    references[codes] = values
    shifted = values - references[codes]
    return np.asarray(shifted - (np.bincount(codes, shifted) / np.bincount(codes))[codes])


def _average_ratios(numerators: Array, denominators: Array, codes: Array, sample_weight: Array | None) -> float:
    is_defined = denominators > 0
    if not is_defined.any():
        return np.nan
    group_weights = np.bincount(codes, sample_weight) / np.bincount(codes)
    return float(np.average(numerators[is_defined] / denominators[is_defined], weights=group_weights[is_defined]))
