"""Wide blocks of columns, which stay sparse for a model that accepts a sparse matrix."""

import numpy as np
import pandas as pd
from scipy import sparse

from stackyard.arrays import Array
from stackyard.features.base import get_categorical_columns
from stackyard.features.custom import convert_to_plain_frame
from stackyard.features.step import Columns, Features, Matrix
from stackyard.features.tfidf import apply_tfidf, compute_idf, select_frequent_columns

_MAX_DENSE_CELLS = 200_000_000  # A model that needs a dense matrix gets a larger block's most frequent columns only.


class BlockEncoder:
    """Appends blocks to a matrix, without the sparse columns that are empty in the training rows."""

    def __init__(self, blocks: Columns, accepts_sparse: bool, use_tfidf: bool) -> None:
        self.is_sparse = accepts_sparse and any(map(sparse.issparse, blocks.values()))
        self.column_indices: dict[str, Array] = {}
        self.idf: dict[str, Array] = {}
        for name, block in blocks.items():
            if not sparse.issparse(block):
                self.column_indices[name] = np.arange(block.shape[1])
                continue
            max_columns = block.shape[1] if accepts_sparse else max(_MAX_DENSE_CELLS // block.shape[0], 1)
            self.column_indices[name] = select_frequent_columns(block, max_columns).astype(np.int32)
            if use_tfidf:
                self.idf[name] = compute_idf(block, self.column_indices[name])

    @property
    def names(self) -> list[str]:
        """The block name of each appended column."""
        names: list[str] = []
        for name, indices in self.column_indices.items():
            names += [name] * len(indices)
        return names

    def append_blocks(self, x: Matrix, blocks: Columns) -> Matrix:
        parts = {name: blocks[name][:, indices] for name, indices in self.column_indices.items()}
        parts |= {name: apply_tfidf(parts[name], idf) for name, idf in self.idf.items()}
        if isinstance(x, pd.DataFrame):
            frames = [
                pd.DataFrame(_convert_to_dense(part), x.index, self.column_indices[name]).add_prefix(f"{name}_")
                for name, part in parts.items()
            ]
            return pd.concat([x, *frames], axis=1)
        matrices = [x, *parts.values()]
        if self.is_sparse:
            return sparse.hstack([_convert_to_sparse(part) for part in matrices if part.shape[1]], "csr", np.float32)
        return np.hstack([_convert_to_dense(part) for part in matrices], dtype=np.float32)


def _convert_to_dense(x: Matrix) -> Array:
    return np.asarray(x.toarray() if sparse.issparse(x) else x)


def _convert_to_sparse(x: Matrix) -> sparse.csr_matrix:
    """Store the zeros of a dense `x` explicitly, because XGBoost treats an absent entry as a missing value."""
    if sparse.issparse(x):
        return x
    row_count, column_count = x.shape
    indices = np.tile(np.arange(column_count), row_count)
    return sparse.csr_matrix((x.ravel(), indices, np.arange(row_count + 1) * column_count), x.shape)


def concatenate_matrices(parts: list[Matrix]) -> Matrix:
    if len(parts) == 1:
        return parts[0]
    if sparse.issparse(parts[0]):
        return sparse.vstack(parts, "csr")
    if isinstance(parts[0], pd.DataFrame):
        return pd.concat(parts)
    return np.vstack(parts)


def concatenate_features(parts: list[Features]) -> Features:
    parts = [part for part in parts if len(part)]
    frame = pd.concat([convert_to_plain_frame(part.frame) for part in parts], ignore_index=True)
    blocks = {name: concatenate_matrices([part.blocks[name] for part in parts]) for name in parts[0].blocks}
    return Features(frame.astype(dict.fromkeys(get_categorical_columns(parts[0].frame), "category")), blocks)
