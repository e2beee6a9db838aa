"""Reads the files of a table as its `TableSchema` says."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path

import pandas as pd
import pyarrow as pa

from stackyard.dataset.columns import Column, ColumnReader, read_columns, read_reference_columns
from stackyard.dataset.derived_columns import add_derived_columns, describe_derived_column, list_derivers
from stackyard.io.dialect import Dialect
from stackyard.io.formats import SUFFIX, iter_batches, read_file
from stackyard.io.input_files import InputFiles
from stackyard.io.reshaping import unpivot_table
from stackyard.io.tables import Table, concatenate_tables, match_name
from stackyard.schema.kinds import ColumnKind
from stackyard.schema.tables import TableSchema


def get_stem(path: Path) -> str:
    return SUFFIX.sub("", path.name)


def get_dialect(schema: TableSchema) -> Dialect:
    return Dialect(**{item.name: getattr(schema, item.name) for item in fields(Dialect)})


def apply_dialect(schema: TableSchema, dialect: Dialect) -> TableSchema:
    return replace(schema, **asdict(dialect))


def read_cells(schema: TableSchema, inputs: InputFiles) -> Table:
    """Return the union of the table's files, not yet unpivoted."""
    paths = [inputs.locate(name) for name in schema.files]
    return concatenate_tables([add_file_column(read_file(path, get_dialect(schema)), schema, path) for path in paths])


def add_file_column(table: Table, schema: TableSchema, path: Path) -> Table:
    if schema.file_column:
        table.columns[schema.file_column] = pa.chunked_array([pa.repeat(get_stem(path), table.row_count)])
    return table


def apply_unpivot(table: Table, schema: TableSchema, drop_empty: bool = True) -> Table:
    if schema.unpivot is None:
        return table
    return unpivot_table(table, schema.unpivot.columns, schema.unpivot.index, schema.unpivot.keep, drop_empty)


def read_typed_batches(
    schema: TableSchema, inputs: InputFiles, extra_files: Sequence[Path] = ()
) -> Iterator[tuple[int, pd.DataFrame]]:
    """Yield the index of each batch's file, and the batch with the kinds and derived columns of the complete `schema`.

    `extra_files` hold more rows of the table, in any dialect.
    """
    kinds = schema.kinds
    derivers = list_derivers(schema, list(kinds))
    sources = [(inputs.locate(name), get_dialect(schema)) for name in schema.files]
    sources += [(path, Dialect(encoding=schema.encoding)) for path in extra_files]
    columns: dict[str, Column] = {}
    for file_index, (path, dialect) in enumerate(sources):
        for table in iter_batches(path, dialect):
            table = apply_unpivot(add_file_column(table, schema, path), schema)
            if not table.row_count:
                continue
            reader = ColumnReader(table, schema)
            frame = _read_batch(reader, kinds, columns)
            yield file_index, add_derived_columns(frame, derivers, reader)


def describe_columns(schema: TableSchema, frame: pd.DataFrame) -> dict[str, Column]:
    """Describe the columns of a batch from `read_typed_batches`."""
    kinds, columns = schema.kinds, {}
    derivers = list_derivers(schema, list(kinds))
    replaced = {deriver.columns[0] for deriver in derivers if deriver.replaces_column}
    for name, values in frame.items():
        if name in kinds:
            kind = ColumnKind.CATEGORY if kinds[name] == ColumnKind.ID else kinds[name]
            columns[name] = Column(kind, getattr(values.dtype, "categories", None), is_replaced=name in replaced)
            continue
        sources = [item.columns for item in derivers if any(name.startswith(f"{part}:") for part in item.columns)]
        parents = max(sources, key=lambda parts: (sum(part in name for part in parts), -len(parts)))
        columns[name] = describe_derived_column(values, f"from {', '.join(parents)}", parents)
    return columns


def _read_batch(reader: ColumnReader, kinds: dict[str, ColumnKind], columns: dict[str, Column]) -> pd.DataFrame:
    """Parse one batch. The first batch that has a column is its reference, and adds it to `columns`."""
    table, other_names = reader.table, [name for name in reader.table.columns if name not in kinds]
    for name in kinds.keys() - table.columns.keys():
        if source_name := match_name(name, other_names):
            table.columns[name] = table.columns[source_name]
    new_names = [name for name in kinds if name in table.columns and name not in columns]
    new_columns, frame = read_reference_columns(reader, new_names, kinds.__getitem__)
    known = {name: columns.get(name, Column(kind)) for name, kind in kinds.items() if name not in new_columns}
    columns |= {name: replace(column, levels=None) for name, column in new_columns.items()}
    values = dict(frame.items()) | dict(read_columns(reader, known, required=False).items())
    return pd.DataFrame({name: values[name] for name in kinds}, frame.index, copy=False)
