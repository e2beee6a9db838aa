"""TF-IDF weighting of sparse term counts, equal to scikit-learn's `TfidfTransformer(sublinear_tf=True)`."""

import numpy as np

from stackyard.arrays import Array
from stackyard.features.step import Matrix


def _count_documents(counts: Matrix) -> Array:
    return np.bincount(counts.indices, minlength=counts.shape[1])


def select_frequent_columns(counts: Matrix, max_columns: int) -> Array:
    """Return the sorted indices of the `max_columns` columns of `counts` with the most entries, omitting empty ones."""
    frequencies = _count_documents(counts)
    indices = np.flatnonzero(frequencies)
    if len(indices) <= max_columns:
        return indices
    return np.sort(indices[np.argsort(-frequencies[indices], kind="stable")[:max_columns]])


def compute_idf(counts: Matrix, columns: Array | slice = slice(None)) -> Array:
    """Return the smoothed inverse document frequency of these `columns` of `counts`."""
    frequencies = _count_documents(counts)[columns].astype(np.float32)
    return np.asarray(np.log((counts.shape[0] + 1) / (frequencies + 1)) + 1)


def apply_tfidf(counts: Matrix, idf: Array) -> Matrix:
    """Return (1 + log `counts`) × `idf`, with rows of unit length."""
    from sklearn.utils.sparsefuncs_fast import inplace_csr_row_normalize_l2

    weighted = counts.copy()
    weighted.data = (1 + np.log(counts.data)) * idf[counts.indices]
    inplace_csr_row_normalize_l2(weighted)
    return weighted
