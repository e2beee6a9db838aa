"""Finds the reading on which a format-1 output directory has its members, where inference now gives another."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from stackyard.dataset.columns import ColumnReader, read_columns
from stackyard.dataset.competition import Competition
from stackyard.dataset.loading import compute_data_key
from stackyard.dataset.tables import read_cells
from stackyard.errors import UserError, format_override
from stackyard.io.input_files import InputFiles
from stackyard.io.tables import match_name
from stackyard.io.workbooks import load_sheets
from stackyard.schema.kinds import ColumnKind
from stackyard.schema.schema import MAIN_TABLES, TEST, Schema
from stackyard.schema.tables import TableSchema, group_by_kind
from stackyard.validation.repository import FoldRepository


def find_format_1_reading(
    data: Competition,
    inputs: InputFiles,
    load: Callable[[Schema], Competition],
    folds: FoldRepository,
    may_swap_classes: bool,
) -> tuple[Schema, str, tuple[str, ...]] | None:
    """Return the schema, the data key and the notes of the reading that has members, unless that is `data` itself."""
    if folds.find_earlier_folds(data):
        return None
    for schema in _iter_schemas(data, inputs, may_swap_classes):
        try:
            candidate = data if schema is data.schema else load(schema)
        except UserError:
            continue
        for key in dict.fromkeys([candidate.key, _compute_first_key(candidate, inputs)]):
            if folds.find_earlier_folds(replace(candidate, key=key)):
                notes = [note for note in data.notes if not note.startswith("The positive class")]
                if (classes := schema.task.classes) and classes != data.schema.task.classes:
                    notes.append(
                        f"This output/ keeps '{classes[1]}' as its positive class, as its members were made so. "
                        f"To adopt '{classes[0]}': {format_override('classes', classes[::-1])}"
                    )
                return schema, key, tuple(notes)
    return None


def _iter_schemas(data: Competition, inputs: InputFiles, may_swap_classes: bool) -> Iterator[Schema]:
    """Yield the inferred schema, and the variants with format 1's class order and its reading of files."""
    schema = data.schema
    tables = {name: _convert_table(table, data, inputs) for name, table in schema.tables.items() if name in MAIN_TABLES}
    for variant in (schema, replace(schema, tables=schema.tables | tables)):
        yield variant
        if may_swap_classes and schema.task.classes:
            yield replace(variant, task=replace(schema.task, classes=schema.task.classes[::-1]))


def _convert_table(table: TableSchema, data: Competition, inputs: InputFiles) -> TableSchema:
    """Format 1 read only the largest sheet, took every quote as quoting, and read long integers as numbers."""
    kinds = {
        name: ColumnKind.NUMBER if kind == ColumnKind.ID and name != data.layout.id else kind
        for name, kind in table.kinds.items()
    }
    if table.sheets:
        largest = max(load_sheets(inputs.locate(table.files[0])), key=lambda sheet: sheet.cells.size)
        table = replace(table, sheets=(largest.name,), skip_rows=None)
    return replace(table, quoting=True, verbatim=True, columns=group_by_kind(kinds))


def _compute_first_key(data: Competition, inputs: InputFiles) -> str:
    """The first release did not respell test's columns, and hashed ids that only the sample has in its order."""
    test = data.test
    if TEST in data.schema.tables and not data.schema.tables[TEST].unpivot:
        reader = ColumnReader(read_cells(data.schema.tables[TEST], inputs), data.schema.tables[TEST], dropped=["*"])
        read_columns(reader, {name: data.columns[name] for name in data.layout.features})
        test = test.assign(**{match_name(name, test) or name: values for name, values in reader.unreconciled.items()})
    has_only_sample_ids = data.layout.sample_id and not data.layout.test_id
    return compute_data_key(data, test, data.form.ids if has_only_sample_ids else data.test_ids)
