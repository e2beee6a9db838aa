"""Assigns rows or groups to stratified folds. Unlike scikit-learn's splitters, these accept very rare classes."""

import numpy as np

from stackyard.arrays import Array
from stackyard.dataset.competition import Competition

_BALANCED_GROUPS = 2_000  # Smaller groups than these are assigned like single rows, which is far faster.


def compute_strata(data: Competition) -> Array:
    """Return the class, the combination of classes, or the decile of the target of each row."""
    if data.task.kind == "numbers":
        values = data.y[:, 0]
        return np.searchsorted(np.quantile(values, np.linspace(0, 1, 11)[1:-1]), values)
    if data.y.shape[1] == 1:
        return data.y[:, 0].astype(int)
    return np.unique(data.y[:, :8], axis=0, return_inverse=True)[1].ravel()


def assign_rows(strata: Array, fold_count: int, generator: np.random.Generator) -> Array:
    """Assign shuffled rows round-robin, one stratum after another."""
    shuffled = generator.permutation(len(strata))
    assignment = np.empty(len(strata), dtype=int)
    assignment[shuffled[np.argsort(strata[shuffled], kind="stable")]] = np.arange(len(strata)) % fold_count
    return assignment


def assign_groups(strata: Array, groups: Array, fold_count: int, generator: np.random.Generator) -> Array:
    """Assign whole `groups`, largest first, each to the fold in which its strata are scarcest."""
    sizes, stratum_sizes = np.bincount(groups), np.maximum(np.bincount(strata), 1)
    shuffled = generator.permutation(len(sizes))
    largest = shuffled[np.argsort(-sizes[shuffled], kind="stable")][:_BALANCED_GROUPS]
    ranks = np.full(len(sizes), len(largest))
    ranks[largest] = np.arange(len(largest))
    counts = np.zeros((len(largest) + 1, len(stratum_sizes)))
    np.add.at(counts, (ranks[groups], strata), 1)
    first_rows = np.unique(groups, return_index=True)[1]
    fold_by_group = assign_rows(strata[first_rows], fold_count, np.random.default_rng(shuffled[0]))
    fold_shares = np.zeros((fold_count, len(stratum_sizes)))
    for rank, (group, shares) in enumerate(zip(largest, counts / stratum_sizes, strict=False)):
        fold_by_group[group] = rank if rank < fold_count else (fold_shares @ shares).argmin()
        fold_shares[fold_by_group[group]] += shares
    return np.asarray(fold_by_group[groups])
