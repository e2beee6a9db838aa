"""Streams one-to-many tables into DuckDB, and pairs their rows with the main rows that may see them."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from stackyard.arrays import Array
from stackyard.dataset.columns import Column
from stackyard.dataset.related.aggregates import LinkedRows
from stackyard.dataset.related.keys import (
    compute_period_ends,
    convert_to_days,
    hash_keys,
    hash_parent_keys,
    hash_side_keys,
)
from stackyard.dataset.related.lookups import Lookup, exclude_key_columns, find_guard_dates
from stackyard.dataset.tables import describe_columns
from stackyard.engine.machine import count_available_cores, get_available_memory
from stackyard.schema.relationships import Relationship
from stackyard.schema.tables import TableSchema

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_MAX_PAIRS = 20_000_000  # of a main row and a side row, or ten per side row if that is more


@dataclass
class StagedTable:
    """A DuckDB view of a one-to-many table, with the columns of its look-ups.

    Its columns are the key `k`, the time `t`, the instant `known` at which the row's period ends, `row_index`, the
    hash `content`, `v<i>` for each of `columns`, `known<i>` for each date, and `child<i>` for each of `children`.
    """

    relationship: Relationship
    view: str
    columns: dict[str, Column]
    guards: dict[str, list[str]]  # for each column, the dates that must be before the cutoff for it to be visible
    children: list[Relationship]

    def format_column(self, name: str, is_guarded: bool) -> str:
        names = list(self.columns)
        conditions = [f"known{names.index(date)} < now" for date in self.guards.get(name, [])]
        if is_guarded and conditions:
            return f"(CASE WHEN {' AND '.join(conditions)} THEN v{names.index(name)} END)"
        return f"v{names.index(name)}"


@contextmanager
def open_database(scratch_directory: Path) -> Iterator["Database"]:
    import duckdb

    scratch_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=scratch_directory, prefix=".side") as directory:
        config: dict[str, str | bool | int | float | list[str]] = {
            "temp_directory": directory,
            "threads": count_available_cores(),
            "memory_limit": f"{max(get_available_memory() // 2**21, 256)}MiB",  # half; the rest spills to disk
            "preserve_insertion_order": False,
            "autoinstall_known_extensions": False,
        }
        with duckdb.connect(config=config) as connection:
            yield Database(connection, Path(directory))


class Database:
    def __init__(self, connection: "DuckDBPyConnection", directory: Path) -> None:
        self.connection = connection
        self.directory = directory
        self.tables: dict[str, StagedTable] = {}

    def stage_table(
        self,
        relationship: Relationship,
        table: TableSchema,
        batches: Iterable[tuple[int, pd.DataFrame]],
        lookups: list[Lookup],
        children: list[Relationship],
    ) -> None:
        """Write `batches` to Parquet with the columns of `lookups`. Only one batch is in memory at a time."""
        view = f"side{len(self.tables)}"
        staged, paths, row_count, file_index = None, list[str](), 0, 0
        for file_index, frame in batches:
            arrays: dict[str, Array | pd.Categorical] = {
                "k": hash_side_keys(frame, relationship),
                "file": np.full(len(frame), file_index, np.int32),
                "row_index": np.arange(row_count, row_count + len(frame)),
                "content": hash_keys(frame, [name for name in frame if name in table.kinds]),
            }
            if staged is None:
                columns = exclude_key_columns(describe_columns(table, frame), relationship)
                staged = StagedTable(relationship, view, *_describe_joined(columns, relationship, lookups), children)
            for lookup in lookups:
                joined = lookup.join_columns(frame, apply_cutoff=False)
                frame = pd.concat([frame, joined.add_prefix(f"{lookup.relationship.name}.")], axis=1)
            paths.append(str(self.directory / f"{view}-{len(paths)}.parquet"))
            _write_parquet(arrays | _encode_columns(frame, staged, lookups), paths[-1])
            row_count += len(frame)
        assert staged is not None
        self.connection.read_parquet(paths).create_view(f"{view}_files")
        query = f"SELECT * FROM {view}_files"
        if file_index > 0:  # A row that is in several files, such as those for train and test, counts once.
            first_files = f"SELECT k, content, min(file) AS file FROM {view}_files GROUP BY k, content"
            query += f" SEMI JOIN ({first_files}) USING (k, content, file)"
        if relationship.parent:
            query = self._inherit_from_parent(query, relationship)
        self.connection.execute(f"CREATE VIEW {view} AS {query}")
        self.tables[relationship.name] = staged

    def _inherit_from_parent(self, query: str, relationship: Relationship) -> str:
        """Return `query` with the main table's key. A row is known no earlier than its parent row."""
        parent = self.tables[str(relationship.parent)]
        time = "greatest(child.t, parent.t)"
        if not relationship.cutoff and any(ancestor.cutoff for ancestor in self.list_ancestors(relationship)):
            time = "parent.t"
        return (
            f"SELECT child.* REPLACE (parent.k AS k, {time} AS t, greatest(child.known, parent.known) AS known) "
            f"FROM ({query}) AS child JOIN {parent.view} AS parent "
            f"ON child.k = parent.child{parent.children.index(relationship)} AND child.k > 0"
        )

    def list_ancestors(self, relationship: Relationship) -> list[Relationship]:
        """Return `relationship` and its parents, up to the one that joins the main table."""
        if relationship.parent is None:
            return [relationship]
        return [relationship, *self.list_ancestors(self.tables[relationship.parent].relationship)]

    def link_rows(
        self, name: str, main: pd.DataFrame, train_count: int, step: float | None, latest_time: float | None
    ) -> tuple[LinkedRows, float, float]:
        """Create the view `linked`. Return it with `step` and `latest_time`, which are computed if they are None.

        Cutoffs are rounded down to multiples of `step`. Without a cutoff, ages count from `latest_time`.
        """
        staged = self.tables[name]
        ancestors = self.list_ancestors(staged.relationship)
        cutoff = next((ancestor.cutoff for ancestor in ancestors if ancestor.cutoff), None)
        keys = hash_parent_keys(main, ancestors[-1])
        if cutoff:
            cutoffs = convert_to_days(main[cutoff]) - max(ancestor.gap for ancestor in ancestors)
            step = self._compute_step(staged, keys, cutoffs) if step is None else step
            cutoffs = np.floor(cutoffs / step) * step if step else cutoffs
        else:
            if latest_time is None:
                self.connection.register("train_keys", pa.table({"k": keys[:train_count][keys[:train_count] > 0]}))
                query = f"SELECT max(t) FROM {staged.view} SEMI JOIN train_keys USING (k)"
                latest_time = self.connection.execute(query).fetchall()[0][0] or 0.0
            cutoffs = np.full(len(main), latest_time)
        grouped = pd.DataFrame({"k": keys, "now": cutoffs}).groupby(["k", "now"], dropna=False, sort=False)
        group_indices = grouped.ngroup().to_numpy()
        groups = grouped.size().index.to_frame(index=False)
        groups = groups.assign(u=groups.index, is_train=groups.index.isin(group_indices[:train_count]))
        self.connection.register("main_groups", pa.Table.from_pandas(groups[groups.k > 0], preserve_index=False))
        self.connection.execute(
            f"CREATE OR REPLACE VIEW linked AS SELECT side.*, u, now, is_train FROM main_groups "
            f"JOIN {staged.view} AS side ON side.k = main_groups.k {'AND side.known < now' if cutoff else ''}"
        )
        has_date_cutoff = cutoff is not None and main[cutoff].dtype.kind == "M"
        expressions = {column: staged.format_column(column, has_date_cutoff) for column in staged.columns}
        return LinkedRows(self.connection, expressions, group_indices), step or 0.0, latest_time or 0.0

    def _compute_step(self, staged: StagedTable, keys: Array, cutoffs: Array) -> float:
        """Return the least step, 0 or a power of two, that keeps the view `linked` within `_MAX_PAIRS`."""
        query = f"SELECT k, count(*) AS n FROM {staged.view} GROUP BY k"
        row_counts = self.connection.execute(query).df().set_index("k")["n"]
        span = float(np.nanmax(cutoffs) - np.nanmin(cutoffs))
        step = 0.0
        while step <= span:
            groups = pd.DataFrame({"k": keys, "now": np.floor(cutoffs / step) if step else cutoffs}).drop_duplicates()
            if row_counts.reindex(groups["k"]).sum() <= max(_MAX_PAIRS, 10 * row_counts.sum()):
                break
            step = 2 * step or float(2.0 ** np.floor(np.log2(span / 4096 or 1)))
        return step


def _describe_joined(
    columns: dict[str, Column], relationship: Relationship, lookups: list[Lookup]
) -> tuple[dict[str, Column], dict[str, list[str]]]:
    """Return `columns` with those of `lookups`, and the dates that guard each."""
    columns = dict(columns)
    guards = {name: [date] for name, date in find_guard_dates(columns, relationship).items()}
    for lookup in lookups:
        child = lookup.relationship
        row_guards = [date for name in child.key.values() for date in guards.get(name, [])]
        if child.time:
            row_guards.append(f"{child.name}.{child.time}")
        date_guards = find_guard_dates(lookup.columns, child)
        for name, column in lookup.columns.items():
            columns[f"{child.name}.{name}"] = column
            guards[f"{child.name}.{name}"] = list(row_guards)
            if name in date_guards:
                guards[f"{child.name}.{name}"].append(f"{child.name}.{date_guards[name]}")
    return columns, guards


def _encode_columns(
    frame: pd.DataFrame, staged: StagedTable, lookups: list[Lookup]
) -> dict[str, Array | pd.Categorical]:
    relationship = staged.relationship
    resolution = dict(relationship.resolution)
    for lookup in lookups:
        child = lookup.relationship
        resolution |= {f"{child.name}.{name}": period for name, period in child.resolution.items()}
    arrays: dict[str, Array | pd.Categorical] = {
        "t": np.full(len(frame), np.nan),
        "known": np.full(len(frame), -np.inf),
    }
    if relationship.time:
        times = frame[relationship.time]
        arrays["t"] = convert_to_days(times)
        if relationship.cutoff:  # A row without a time is never certainly earlier.
            ends = compute_period_ends(times, resolution.get(relationship.time))
            arrays["known"] = np.where(np.isnan(ends), np.inf, ends)
    guard_dates = {date for dates in staged.guards.values() for date in dates}
    for index, name in enumerate(staged.columns):
        values = frame[name]
        if isinstance(values.dtype, pd.CategoricalDtype):
            arrays[f"v{index}"] = values.array.rename_categories(values.cat.categories.astype("str"))
        else:
            arrays[f"v{index}"] = convert_to_days(values)
        if name in guard_dates:
            arrays[f"known{index}"] = compute_period_ends(values, resolution.get(name))
    for index, child in enumerate(staged.children):
        arrays[f"child{index}"] = hash_parent_keys(frame, child)
    return arrays


def _write_parquet(columns: dict[str, Array | pd.Categorical], path: str) -> None:
    arrays = {name: pa.array(values, from_pandas=True) for name, values in columns.items()}
    categories = [name for name, array in arrays.items() if pa.types.is_dictionary(array.type)]
    for name in categories:  # The index type depends on the number of levels, and must be equal in all files.
        arrays[name] = arrays[name].cast(pa.dictionary(pa.int32(), pa.string()))
    pyarrow.parquet.write_table(pa.table(arrays), path, compression="lz4", use_dictionary=categories)
