"""Reads extra training rows, and decides which fits may train on each of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from stackyard import console
from stackyard.arrays import Array
from stackyard.dataset.columns import ColumnReader, read_columns
from stackyard.dataset.competition import Competition
from stackyard.dataset.derived_columns import add_derived_columns
from stackyard.dataset.targets import read_known_targets
from stackyard.errors import UserError
from stackyard.fitting.copies import CopyIndex
from stackyard.validation.folds import FoldPlan
from stackyard.validation.overlap import Grouping


@dataclass
class ExtraRows:
    frame: pd.DataFrame
    y: Array
    allowed: Array  # (folds, then the final fit) × extra rows
    holds_test: bool  # whether they include test rows, whose labels can only be predictions


def read_extra_rows(reader: ColumnReader, data: Competition, folds: FoldPlan, scratch: Path) -> ExtraRows:
    """Read the table of `reader`. A fold excludes the copies of its validation rows, their groups and their future."""
    table, y = reader.table, read_known_targets(reader, data.task)
    names = [name for name in data.layout.features if name not in data.unusable_columns]
    if data.layout.id in data.get_feature_names():
        names.append(data.layout.id)
    shared = [name for name in names if table.find_column(name)]
    if not shared:
        raise UserError(f"{table.source} has none of train's feature columns. Rename its columns to match.")
    is_labelled = np.isfinite(y).all(axis=1)
    texts = {
        name: table.get_text(column)[is_labelled]
        for name in (data.layout.id, *data.train_only_columns)
        if (column := table.find_column(name))
    }
    columns = {name: column for name, column in data.columns.items() if column.kind != "id"}
    frame = add_derived_columns(read_columns(reader, columns, required=False), data.column_derivers, reader)
    frame = frame[is_labelled].reset_index(drop=True)
    if data.related:
        frame = data.related.add_side_columns(frame, [], scratch)
    train_copies = CopyIndex(frame[shared], data.train[shared])
    group_keys = list(_iter_group_keys(data, folds, frame[shared], texts))

    allowed = _allow_by_time(frame, data, folds, table.source)
    for index in range(len(folds)):
        validation_indices = folds.get_fold(index).validation_indices
        allowed[index] &= ~train_copies.find_copies(validation_indices)
        for extra_keys, train_keys in group_keys:
            allowed[index] &= ~extra_keys.isin(train_keys.iloc[validation_indices].dropna().unique()).to_numpy()
    # The original data of a synthetic competition matches test rows too, but no more often than training rows.
    test_share = CopyIndex(frame[shared], data.test[shared]).copied_share
    holds_test = test_share > 2 * train_copies.copied_share + max(0.01, 4 / len(data.test))
    return ExtraRows(frame, y[is_labelled], allowed, bool(holds_test))


def _iter_group_keys(
    data: Competition, folds: FoldPlan, features: pd.DataFrame, texts: dict[str, pd.Series]
) -> Iterator[tuple[pd.Series, pd.Series]]:
    """Yield the keys of the extra rows and of train, for each grouping of `folds` whose column both have."""
    for column, pattern in folds.grouped_by:
        if column in features:
            extra_values, train_values = features[column], data.train[column]
        elif column in texts:
            extra_values, train_values = (
                texts[column],
                data.train_only_columns.get(column, data.train_ids).astype("str"),
            )
        else:
            continue
        grouping = Grouping(column, pattern)
        yield grouping.extract_keys(extra_values), grouping.extract_keys(train_values)


def _allow_by_time(frame: pd.DataFrame, data: Competition, folds: FoldPlan, source: str) -> Array:
    """Return `ExtraRows.allowed` as far as time decides it.

    No fold can train on an undated row. The final fit does not either, or CV would not measure its effect.
    """
    allowed = np.ones((len(folds) + 1, len(frame)), dtype=bool)
    name = folds.time_column
    if folds.times is None or name not in frame:
        return allowed
    is_dated = frame[name].notna().to_numpy()
    if not is_dated.any():
        raise UserError(
            f"{source} has no value of '{name}', by which the folds are ordered, so its rows may come from a fold's "
            "future. Add that column, or leave out extra.file."
        )
    if not is_dated.all():
        console.print_warning(f"{source}: {(~is_dated).sum():,} rows have no value of '{name}', and are left out.")
    allowed[-1] = is_dated
    for index in range(len(folds)):
        indices = folds.get_fold(index).train_indices
        allowed[index] = frame[name] <= data.train[name].iloc[indices[folds.times[indices] >= 0]].max()
    return allowed
