"""Infers the schema of a side table from its first rows."""

from dataclasses import replace

import pandas as pd

from stackyard.dataset.columns import ColumnReader, read_reference_columns
from stackyard.dataset.derived_columns import add_derived_columns, list_derivers
from stackyard.dataset.tables import add_file_column, apply_dialect, apply_unpivot, get_dialect
from stackyard.inference.columns import KindResolver
from stackyard.inference.derived_columns import infer_derivations
from stackyard.io.formats import iter_batches
from stackyard.io.input_files import InputFiles
from stackyard.io.tables import UNNAMED, concatenate_tables
from stackyard.schema.tables import TableSchema


def infer_table_schema(
    stated: TableSchema, inputs: InputFiles, notes: list[str] | None = None
) -> tuple[TableSchema, pd.DataFrame]:
    """Return the complete schema, and the first batch of every file as one typed frame with its derived columns.

    Lines and cells that were not read are added to `notes`. Raises ColumnError if one column cannot be parsed.
    """
    paths = [inputs.locate(name) for name in stated.files]
    batches = [add_file_column(next(iter_batches(path, get_dialect(stated))), stated, path) for path in paths]
    table = apply_unpivot(concatenate_tables(batches), stated)
    reader = ColumnReader(table, stated, table.notes)
    resolver = KindResolver(reader, apply_dialect(stated, table.dialect))
    names = [name for name in table.columns if not name.startswith(UNNAMED)]
    columns, frame = read_reference_columns(reader, names, resolver.get_kind)
    schema = infer_derivations(resolver.complete_schema(columns), reader, columns, frame, None)
    if len(paths) > 1:  # Each file shows its own decimal mark.
        schema = replace(schema, decimal=stated.decimal)
    frame = add_derived_columns(frame[list(schema.kinds)], list_derivers(schema, list(schema.kinds)), reader)
    if notes is not None:
        notes += reader.notes
    return schema, frame
