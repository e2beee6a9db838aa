"""Joins a look-up, which has one side row per key."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from stackyard.arrays import Array
from stackyard.dataset.columns import Column
from stackyard.dataset.related.keys import (
    compute_period_ends,
    convert_to_days,
    hash_keys,
    hash_parent_keys,
    hash_side_keys,
)
from stackyard.dataset.tables import describe_columns
from stackyard.schema.kinds import ColumnKind
from stackyard.schema.relationships import Relationship
from stackyard.schema.tables import TableSchema


class Lookup:
    """The rows of a side table, indexed by the key of `relationship`.

    Of several rows with one key, one from the last file is used, chosen by its content and not by its position.
    If `parent_keys` is given, rows with other keys are not held in memory.
    """

    def __init__(
        self,
        relationship: Relationship,
        table: TableSchema,
        batches: Iterable[tuple[int, pd.DataFrame]],
        parent_keys: Array | None = None,
    ) -> None:
        frames, file_indices = [], []
        for file_index, frame in batches:
            if parent_keys is not None:
                frame = frame[pd.Index(hash_side_keys(frame, relationship)).isin(parent_keys)]
            frames.append(frame)
            file_indices.append(np.full(len(frame), file_index))
        rows = concatenate_frames(frames)
        keys = hash_side_keys(rows, relationship)
        order = np.lexsort((hash_keys(rows, rows), -np.concatenate(file_indices)))
        order = order[~pd.Index(keys[order]).duplicated() & (keys[order] > 0)]
        self.relationship = relationship
        self.rows = rows.iloc[order]
        self.index = pd.Index(keys[order])
        self.columns = exclude_key_columns(describe_columns(table, rows), relationship)

    def find_row_indices(self, parent: pd.DataFrame, apply_cutoff: bool) -> Array:
        """Return the index in `rows` for each row of `parent`, or -1 if it has no visible side row."""
        relationship = self.relationship
        indices = np.asarray(self.index.get_indexer(hash_parent_keys(parent, relationship)))
        if apply_cutoff and relationship.time:
            indices[self._is_after_cutoff(relationship.time, indices, parent)] = -1
        return indices

    def join_columns(self, parent: pd.DataFrame, apply_cutoff: bool) -> pd.DataFrame:
        """Return the side columns for the rows of `parent`, without the prefix."""
        indices = self.find_row_indices(parent, apply_cutoff)
        guards = find_guard_dates(self.columns, self.relationship) if apply_cutoff else {}
        joined = {}
        for name in self.columns:
            values = pd.Series(self.rows[name].array.take(indices, allow_fill=True), parent.index)
            if name in guards:
                values = values.mask(self._is_after_cutoff(guards[name], indices, parent))
            if isinstance(values.dtype, pd.CategoricalDtype):
                values = values.cat.remove_unused_categories()
            joined[name] = values
        return pd.DataFrame(joined, parent.index)

    def _is_after_cutoff(self, name: str, indices: Array, parent: pd.DataFrame) -> Array:
        relationship = self.relationship
        if relationship.cutoff is None:
            return np.zeros(len(parent), bool)
        ends = np.append(compute_period_ends(self.rows[name], relationship.resolution.get(name)), np.nan)
        return np.asarray(ends[indices] > convert_to_days(parent[relationship.cutoff]) - relationship.gap)


def exclude_key_columns(columns: dict[str, Column], relationship: Relationship) -> dict[str, Column]:
    """Return `columns` without the key of `relationship` and the columns that are derived from it."""
    key = set(relationship.key)
    return {name: column for name, column in columns.items() if not key & {name, *column.parents}}


def find_guard_dates(columns: dict[str, Column], relationship: Relationship) -> dict[str, str]:
    """Map each column that reveals a date to that date. The column is hidden where the date is after the cutoff."""
    guards: dict[str, str] = {}
    for date, column in columns.items():
        if column.kind == ColumnKind.DATE and not {date, *column.parents} & set(relationship.known_in_advance):
            derived = [name for name in columns if date in columns[name].parents]
            guards |= dict.fromkeys([date, *column.parents, *derived], date)
    return guards


def concatenate_frames(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Return the rows of `frames`. Unlike `pandas.concat`, keep categorical columns whose categories differ."""
    columns = {}
    for name in frames[0]:
        parts = [frame[name] for frame in frames]
        if isinstance(parts[0].dtype, pd.CategoricalDtype):
            parts = [part.cat.set_categories(part.cat.categories.astype("str")) for part in parts]
            columns[name] = union_categoricals(parts, sort_categories=True)
        else:
            columns[name] = np.concatenate(parts)
    return pd.DataFrame(columns, copy=False)
