"""Reads folds that a file or a column of train assigns."""

from pathlib import Path

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.dataset.competition import Competition
from stackyard.errors import UserError
from stackyard.io.formats import read_table
from stackyard.io.ids import find_id_indices, read_ids
from stackyard.io.missing import convert_to_strings


def read_fold_file(path: Path, data: Competition) -> Array:
    """Return the assignment in `path`, which has a column per repeat, and ids unless it is in the order of train."""
    table = read_table(path)
    id_name = table.find_column(data.layout.id)
    names = [name for name in table.columns if name != id_name]
    names = [name for name in names if "fold" in name.lower()] or names
    order = find_id_indices(data.train_ids, read_ids(table, id_name)) if id_name else np.arange(table.row_count)
    if not names or len(order) != len(data.y) or (order < 0).any():
        raise UserError(
            f"{path} must have the columns '{data.layout.id}' and 'fold', and a row for each of train's "
            f"{len(data.y):,}."
        )
    return np.array([encode_fold_labels(table.get_text(name).iloc[order].replace(["", "-1"], None)) for name in names])


def encode_fold_labels(labels: pd.Series) -> Array:
    """Number the distinct `labels` from 0 in sorted order. A missing label becomes -1."""
    numbers = pd.to_numeric(labels.astype(object), errors="coerce")
    codes = pd.factorize(numbers if numbers.count() == labels.count() else convert_to_strings(labels), sort=True)[0]
    return np.asarray(codes.clip(max=1000), dtype=np.int16)
