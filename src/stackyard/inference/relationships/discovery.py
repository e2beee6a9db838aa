"""Infers which side tables are used, how they are read, and how they join."""

from collections.abc import Iterable
from dataclasses import replace

import pandas as pd

from stackyard.dataset.competition import Competition
from stackyard.errors import UserError, format_values
from stackyard.inference.relationships.profiles import ColumnProfile
from stackyard.inference.relationships.samples import SideSample, read_sample
from stackyard.inference.relationships.screening import find_target_column
from stackyard.inference.relationships.search import RelationshipSearch, build_main_parent
from stackyard.inference.relationships.shapes import find_numbered_parts, find_partitions, infer_unpivot
from stackyard.inference.relationships.statements import Entry, Statements, parse_statements
from stackyard.io.input_files import InputFiles
from stackyard.schema.relationships import Relationship
from stackyard.schema.tables import TableSchema


def infer_relationships(
    data: Competition, tables: dict[str, TableSchema], stated: list[Entry] | None, related: object, inputs: InputFiles
) -> tuple[dict[str, TableSchema], tuple[Relationship, ...]]:
    """Return the complete schemas of the side tables that are used, and their relationships in the order of joining.

    `stated` are the entries of a schema file, and `related` is the setting of that name. `data.notes` gets the reason
    for each table that is left out. Raises UserError where the data leaves two readings.
    """
    if related in ("none", False):
        if tables:
            data.notes.append(f"Not used, because of related=none: {format_values(tables)}. related=auto joins them.")
        return {}, ()
    statements = parse_statements(stated, related, tables)
    if not tables:
        statements.require_patterns_used(tables)
        return {}, ()
    root = build_main_parent(data)
    reader = _SampleReader(data, statements, inputs, root.rows.frame.select_dtypes("datetime"))
    for name, table in tables.items():
        reader.read_table(name, table)
    reader.reshape_tables(root.rows.profiles)
    search = RelationshipSearch(data, root, list(reader.samples.values()), statements)
    search.reasons |= reader.reasons
    search.run()
    statements.require_patterns_used({*tables, *reader.samples, *search.names})
    used_names = {relationship.table for relationship in search.relationships}
    used = {name: sample for name, sample in reader.samples.items() if name in used_names}
    data.notes += [note for sample in used.values() for note in sample.notes]
    data.notes += [f"The side table {name} is not used: {reason}" for name, reason in search.reasons.items()]
    return {name: sample.table for name, sample in used.items()}, tuple(search.relationships)


class _SampleReader:
    def __init__(self, data: Competition, statements: Statements, inputs: InputFiles, main_dates: pd.DataFrame) -> None:
        self.data = data
        self.statements = statements
        self.inputs = inputs
        self.main_dates = main_dates
        self.samples: dict[str, SideSample] = {}
        self.reasons: dict[str, str] = {}

    def read_table(self, name: str, table: TableSchema, note: str | None = None) -> None:
        if self.statements.is_disabled(name):
            self.reasons[name] = "related= leaves it out."
            return
        if not self.statements.get_entries(name):
            self.reasons[name] = "the schema has no relationship for it."
            return
        try:
            sample = read_sample(name, table, self.inputs, self.main_dates)
        except UserError as error:
            if any(entry["table"] == name for entry in self.statements.entries):
                raise
            self.reasons[name] = str(error)
            return
        if reason := find_target_column(sample, self.data):
            self.reasons[name] = reason
            return
        sample.notes += [note] if note else []
        self.samples[name] = sample

    def reshape_tables(self, main_columns: list[ColumnProfile]) -> None:
        self._unite_tables(find_numbered_parts(self._list_unstated()))
        for sample in self._list_unstated():
            others = [other for other in self.samples.values() if other is not sample]
            if unpivot := infer_unpivot(sample, others):
                del self.samples[sample.name]
                note = f"{sample.name}: the columns {format_values(unpivot.columns.values())} are read as rows."
                self.read_table(sample.name, replace(sample.stated, unpivot=unpivot), note)
        self._unite_tables(find_partitions(self._list_unstated(), main_columns))

    def _list_unstated(self) -> list[SideSample]:
        """Return the tables whose shape and key are left to inference."""
        return [
            sample
            for sample in self.samples.values()
            if not sample.stated.columns
            and not any("key" in entry for entry in self.statements.get_entries(sample.name))
            and not any(entry["table"] == sample.name for entry in self.statements.entries)
        ]

    def _unite_tables(self, unions: dict[str, list[SideSample]]) -> None:
        for name, parts in unions.items():
            for part in parts:
                del self.samples[part.name]
            name = _make_unique_name(name, self.samples)
            files = tuple(file for part in parts for file in part.stated.files)
            note = f"{format_values((part.name for part in parts), 20)} are read as one table, {name}."
            table = replace(parts[0].stated, files=files)
            if not any(profile.is_unique for profile in parts[0].rows.profiles):
                # Without it, rows that happen to be equal in two files would count once.
                table = replace(table, file_column=_make_unique_name("file", parts[0].table.kinds))
            self.read_table(name, table, note)


def _make_unique_name(name: str, names: Iterable[str]) -> str:
    while name in names:
        name += "_2"
    return name
