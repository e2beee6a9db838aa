"""Adds the columns of side tables to the main table, as the schema's relationships state."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from stackyard.dataset.columns import Column
from stackyard.dataset.competition import Competition
from stackyard.dataset.derived_columns import describe_derived_column
from stackyard.dataset.related import selection
from stackyard.dataset.related.keys import hash_parent_keys
from stackyard.dataset.related.lookups import Lookup
from stackyard.dataset.related.staging import Database, open_database
from stackyard.dataset.tables import get_dialect, read_typed_batches
from stackyard.digest import hash_array
from stackyard.errors import UserError, format_values, make_unknown_error
from stackyard.io.dialect import Dialect
from stackyard.io.formats import read_header
from stackyard.io.input_files import InputFiles
from stackyard.io.tables import match_name
from stackyard.schema.conversion import from_plain, to_plain
from stackyard.schema.relationships import Relationship
from stackyard.schema.tables import TableSchema


@dataclass(frozen=True)
class JoinPlan:
    """What is learned from train about one relationship, so that new rows get the same columns."""

    columns: tuple[str, ...] = ()  # without the prefix
    codes: tuple[str, ...] = ()  # numeric side columns that are aggregated as categories
    step: float = 0.0  # cutoffs are rounded down to its multiples
    latest_time: float = 0.0  # ages count from it if there is no cutoff


@dataclass
class SideTables:
    tables: dict[str, TableSchema]
    relationships: tuple[Relationship, ...]  # each after its parent and after the look-ups that supply its key
    inputs: InputFiles
    plans: dict[str, JoinPlan] = field(default_factory=dict)
    coverage: dict[str, tuple[float, float]] = field(default_factory=dict)  # the shares of train and test rows reached

    @property
    def column_names(self) -> dict[str, list[str]]:
        """Return the names of the main table's columns that each relationship adds."""
        names: dict[str, list[str]] = {relationship.name: [] for relationship in self.relationships}
        return names | {name: [f"{name}.{column}" for column in plan.columns] for name, plan in self.plans.items()}

    def to_record(self) -> dict[str, object]:
        return {name: to_plain(plan) for name, plan in self.plans.items()}

    @classmethod
    def from_record(
        cls,
        tables: dict[str, TableSchema],
        relationships: Sequence[Relationship],
        record: Mapping[str, object],
        inputs: InputFiles,
    ) -> "SideTables":
        plans = {name: from_plain(JoinPlan, plan, name) for name, plan in record.items()}
        return cls(tables, tuple(relationships), inputs, plans)

    def add_side_columns(self, frame: pd.DataFrame, extra_files: list[Path], scratch_directory: Path) -> pd.DataFrame:
        """Return `frame` with the planned columns. `extra_files` hold further rows of the side tables."""
        with _Joiner(self, frame, 0, extra_files, scratch_directory) as joiner:
            columns = dict(frame.items())
            for relationship, joined, _ in joiner.join_relationships():
                columns |= dict(joined.add_prefix(f"{relationship.name}.").items())
        return pd.DataFrame(columns, frame.index)

    def find_table(self, path: Path) -> str:
        """Return the name of the side table whose columns the file `path` has."""
        matches = []
        for name, table in self.tables.items():
            header = read_header(path, Dialect(encoding=table.encoding))
            for file in table.files:
                expected = read_header(self.inputs.locate(file), get_dialect(table))
                if all(match_name(column, header) for column in expected):
                    matches.append((name.lower() in path.name.lower(), len(expected), name))
        if not matches:
            raise UserError(f"{path} has the columns of no side table: {format_values(self.tables)}.")
        return max(matches)[-1]


def join_side_tables(
    data: Competition,
    tables: dict[str, TableSchema],
    relationships: Sequence[Relationship],
    inputs: InputFiles,
    scratch_directory: Path,
) -> None:
    """Add the columns of `relationships` to `data`, and set `data.related`."""
    if not relationships:
        return
    side_tables = SideTables(tables, tuple(relationships), inputs)
    train_count = len(data.train)
    main = pd.concat([data.train, data.test], ignore_index=True)
    frames = []
    with _Joiner(side_tables, main, train_count, [], scratch_directory) as joiner:
        for relationship, joined, side_columns in joiner.join_relationships():
            prefix = f"{relationship.name}."
            frames.append(joined.add_prefix(prefix))
            for name, values in frames[-1].items():
                column = describe_derived_column(values, relationship.name, (), not relationship.is_lookup)
                if relationship.is_lookup:
                    source = side_columns[name.removeprefix(prefix)]
                    column.parents = tuple(prefix + parent for parent in source.parents)
                    column.is_replaced = source.is_replaced
                    expected_count = values[:train_count].count() / train_count * len(data.test)
                    if values[train_count:].count() <= 0.05 * expected_count - 0.5:
                        data.unusable_columns.append(name)
                        data.notes.append(f"Left out, because it is blank for the test rows: '{name}'.")
                column.is_aggregate = not relationship.is_lookup
                data.columns[name] = column
    data.train = pd.concat([data.train, *(frame[:train_count] for frame in frames)], axis=1)
    data.test = pd.concat([data.test, *(frame[train_count:].reset_index(drop=True) for frame in frames)], axis=1)
    data.related = side_tables
    descriptions = (f"{relationship.name} ({relationship.description})" for relationship in relationships)
    data.notes.append(f"Joined {'; '.join(descriptions)}.")


class _Joiner(ExitStack):
    """Joins the rows of `main`. If its first `train_count` rows are train's, the plans are learned from them."""

    def __init__(
        self, side_tables: SideTables, main: pd.DataFrame, train_count: int, extra_files: list[Path], scratch: Path
    ) -> None:
        super().__init__()
        self.side_tables = side_tables
        self.main = main
        self.train_count = train_count
        self.extra_files = {path: side_tables.find_table(path) for path in extra_files}
        self.scratch_directory = scratch
        self.database: Database | None = None
        self.batches: dict[str, list[tuple[int, pd.DataFrame]]] = {}

    def join_relationships(self) -> Iterator[tuple[Relationship, pd.DataFrame, dict[str, Column]]]:
        """Yield each relationship that adds columns to the main table, those columns and the side table's types."""
        for relationship in self.side_tables.relationships:
            if relationship.parent is None:  # An id column is optional in new rows.
                absent = [name for name in relationship.key.values() if name not in self.main]
                self.main = self.main.assign(**dict.fromkeys(absent, np.nan)) if absent else self.main
            if not relationship.is_lookup:
                yield relationship, self._join_aggregates(relationship), {}
            elif relationship.parent is None:
                lookup = self._load_lookup(relationship)
                yield relationship, self._join_lookup(lookup), lookup.columns

    def _read_batches(self, relationship: Relationship) -> Iterator[tuple[int, pd.DataFrame]]:
        extra_files = [path for path, table in self.extra_files.items() if table == relationship.table]
        table, inputs = self.side_tables.tables[relationship.table], self.side_tables.inputs
        header = read_header(inputs.locate(table.files[0]), get_dialect(table))
        for file_index, frame in read_typed_batches(table, inputs, extra_files):
            # Ties are broken by a hash of the row, which must not depend on the names or the kinds of its columns.
            names = dict.fromkeys([*(name for name in header if name in frame), *frame])
            yield file_index, frame[list(names)]

    def _load_lookup(self, relationship: Relationship) -> Lookup:
        table = self.side_tables.tables[relationship.table]
        if relationship.parent is None:
            parent_keys = hash_parent_keys(self.main, relationship)
            return Lookup(relationship, table, self._read_batches(relationship), parent_keys)
        if relationship.table not in self.batches:  # It is held whole, and may have several relationships.
            self.batches[relationship.table] = list(self._read_batches(relationship))
        return Lookup(relationship, table, self.batches[relationship.table])

    def _join_lookup(self, lookup: Lookup) -> pd.DataFrame:
        relationship = lookup.relationship
        joined = lookup.join_columns(self.main, apply_cutoff=True)
        if self.train_count:
            names = relationship.columns
            if names is None:
                is_new = [name not in self.main or not self.main[name].equals(joined[name]) for name in joined]
                names = self._select_informative(joined.loc[:, is_new])
            for name in names:
                if name not in joined:
                    raise make_unknown_error(f"column of {relationship.table} named", name, joined)
            self._record_plan(relationship, JoinPlan(names), lookup.find_row_indices(self.main, True) >= 0)
        self.main = pd.concat([self.main, joined.add_prefix(f"{relationship.name}.")], axis=1)
        return joined[list(self.side_tables.plans[relationship.name].columns)]

    def _join_aggregates(self, relationship: Relationship) -> pd.DataFrame:
        database = self.database = self.database or self.enter_context(open_database(self.scratch_directory))
        children = [child for child in self.side_tables.relationships if child.parent == relationship.name]
        database.stage_table(
            relationship,
            self.side_tables.tables[relationship.table],
            self._read_batches(relationship),
            [self._load_lookup(child) for child in children if child.is_lookup],
            [child for child in children if not child.is_lookup],
        )
        if self.train_count:
            return self._learn_aggregates(relationship, database)
        plan = self.side_tables.plans[relationship.name]
        linked, _, _ = database.link_rows(relationship.name, self.main, 0, plan.step, plan.latest_time)
        return linked.compute_aggregates(plan.columns, plan.codes, self.main)

    def _learn_aggregates(self, relationship: Relationship, database: Database) -> pd.DataFrame:
        linked, step, latest_time = database.link_rows(relationship.name, self.main, self.train_count, None, None)
        columns = database.tables[relationship.name].columns
        unpivot = self.side_tables.tables[relationship.table].unpivot
        ignored = [relationship.time, unpivot.index if unpivot else None]
        roles = selection.assign_roles(linked, columns, ignored)
        names = relationship.columns
        if names is None:
            is_timed = any(ancestor.time for ancestor in database.list_ancestors(relationship))
            names = selection.select_aggregates(linked, roles, self.main, self.train_count, relationship.time, is_timed)
        joined = linked.compute_aggregates(dict.fromkeys(["rows", *names]), roles.codes, self.main)
        if relationship.columns is None:
            train = joined[list(self._select_informative(joined))][: self.train_count]
            names = tuple(selection.remove_redundant_aggregates(train, columns))
        plan = JoinPlan(names, tuple(roles.codes), step, latest_time)
        self._record_plan(relationship, plan, joined["rows"].to_numpy() > 0)
        return joined[list(names)]

    def _select_informative(self, joined: pd.DataFrame) -> tuple[str, ...]:
        """Return the names of the columns that vary in train and do not repeat an earlier column."""
        names_by_content: dict[str, str] = {}
        for name, values in joined[: self.train_count].items():
            if values.nunique(dropna=False) > 1:
                names_by_content.setdefault(hash_array(values), name)
        return tuple(names_by_content.values())

    def _record_plan(self, relationship: Relationship, plan: JoinPlan, is_reached: np.ndarray) -> None:
        train, test = np.split(is_reached, [self.train_count])
        self.side_tables.plans[relationship.name] = plan
        self.side_tables.coverage[relationship.name] = float(train.mean()), float(test.mean())
