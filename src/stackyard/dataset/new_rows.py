"""Reads the rows that `predict` is given, as the schema says that test is read."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from stackyard.dataset.columns import ColumnReader, read_columns
from stackyard.dataset.competition import Competition
from stackyard.dataset.derived_columns import add_derived_columns
from stackyard.dataset.loading import prepend_ids
from stackyard.dataset.tables import add_file_column, apply_unpivot
from stackyard.io.dialect import Dialect
from stackyard.io.formats import read_file
from stackyard.io.ids import read_ids
from stackyard.io.numbers import detect_decimal_mark
from stackyard.io.tables import Table
from stackyard.schema.kinds import ColumnKind
from stackyard.schema.schema import TEST, TRAIN, Schema
from stackyard.schema.tables import TableSchema


def read_new_file(path: Path, schema: Schema) -> Table:
    """Read a file that is not in the schema. One with the name of a test file is read exactly as that file is."""
    test = schema.tables.get(TEST, TableSchema(encoding=schema.tables[TRAIN].encoding))
    dialect = Dialect(encoding=test.encoding, quoting=test.quoting, verbatim=test.verbatim)
    if test.names:  # If this file does have a header, it is skipped as a repeated one.
        dialect = replace(dialect, header=test.header, names=test.names)
    if path.name in (Path(name).name for name in test.files):
        dialect = replace(dialect, sheets=test.sheets)
    return apply_unpivot(add_file_column(read_file(path, dialect), test, path), test, drop_empty=False)


def read_new_rows(table: Table, data: Competition, dropped: Sequence[str], notes: list[str]) -> pd.DataFrame:
    """Return the features of `table`, with derived columns but without those of side tables."""
    settings = data.schema.tables.get(TEST, data.schema.tables[TRAIN])
    reader = ColumnReader(table, settings, notes, dropped)
    columns = {name: column for name, column in data.columns.items() if column.kind != ColumnKind.ID}
    # A file may use another decimal mark than the schema's, but only unambiguous numbers can show that.
    numeric = [name for name, column in columns.items() if column.kind == ColumnKind.NUMBER and not column.decimal]
    cells = [table.columns[match] for name in numeric if (match := table.find_column(name))]
    reader.mark = detect_decimal_mark(cells) or settings.decimal or data.schema.tables[TRAIN].decimal
    frame = read_columns(reader, columns)
    if len(columns) < len(data.columns):
        id_name = table.find_column(str(data.layout.test_id))
        ids = read_ids(table, id_name) if id_name else pd.Series(np.arange(table.row_count))
        frame = prepend_ids(frame, data.layout.id, ids)
    return add_derived_columns(frame, data.column_derivers, reader)


def is_test_table(table: Table, rows: pd.DataFrame, data: Competition) -> bool:
    """Return whether `rows`, read from `table`, are the competition's test rows."""
    names = [name for name, column in data.columns.items() if not column.origin]
    if not data.has_test or not rows[names].equals(data.test[names]):
        return False
    id_name = data.layout.test_id and table.find_column(data.layout.test_id)
    return not id_name or bool(read_ids(table, id_name).equals(data.test_ids))
