"""Infers the kind of each column from its cells."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from stackyard.arrays import Array
from stackyard.config.reading import ReadSettings
from stackyard.dataset.columns import Column, ColumnReader, find_serial_dates, infer_string_kind
from stackyard.io.dates import EPOCH_UNITS, infer_number_format, is_date_column
from stackyard.io.missing import MISSING
from stackyard.io.tables import Table, is_text
from stackyard.schema.kinds import ColumnKind
from stackyard.schema.tables import DecimalMark, TableSchema, group_by_kind

_WORD = re.compile(r"(?!true$|false$)[^\W\d]", re.IGNORECASE)
_MAX_EXACT_INTEGER = 2**53  # in float64


class KindResolver:
    """Gives each column the kind that the schema states, or else the inferred one, and records the result."""

    def __init__(self, reader: ColumnReader, stated: TableSchema) -> None:
        self.reader, self.stated = reader, stated
        self.kinds: dict[str, ColumnKind] = {}
        self.stated_kinds = {reader.table.require_column(name): kind for name, kind in stated.kinds.items()}

    def get_kind(self, name: str) -> ColumnKind:
        self.kinds[name] = self.stated_kinds.get(name) or infer_column_kind(self.reader, name)
        return self.kinds[name]

    def complete_schema(self, columns: dict[str, Column]) -> TableSchema:
        """Return `stated` with the kinds, the decimal mark and the date order with which `columns` were read."""
        orders = {column.dayfirst for column in columns.values()} - {None}
        dayfirst = orders.pop() if len(orders) == 1 and self.stated.dayfirst is None else self.stated.dayfirst
        decimal = DecimalMark(self.reader.mark) if self.reader.mark else None
        return replace(self.stated, columns=group_by_kind(self.kinds), decimal=decimal, dayfirst=dayfirst)


def infer_column_kind(reader: ColumnReader, name: str) -> ColumnKind:
    cells = reader.table.columns[name]
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return ColumnKind.DATE
    if _may_hold_numbers(cells):
        values, unreadable = reader.parse_numbers(name)
        if unreadable.empty or _has_few_words(unreadable, int(np.isfinite(values).sum())):
            is_serial = len(unreadable) and not find_serial_dates(reader.get_head(name)).empty
            if is_serial and is_date_column(unreadable.index.to_series()):
                return ColumnKind.DATE
            if _is_lossy_as_float(reader, name, values):
                return ColumnKind.ID
            return ColumnKind.NUMBER
    levels = pd.Series(reader.parse_categories(name).categories)
    present = levels[~levels.str.lower().isin(MISSING)]
    if is_date_column(present.drop(find_serial_dates(present).index)):
        return ColumnKind.DATE
    return infer_string_kind(levels, reader.table.row_count)


def read_inferred_columns(table: Table, settings: ReadSettings) -> pd.DataFrame:
    """Parse every column of a table that the schema does not describe."""
    reader = ColumnReader(table, settings)
    return pd.DataFrame(
        {name: reader.read_reference(name, infer_column_kind(reader, name))[1] for name in table.columns}
    )


def _may_hold_numbers(cells: pa.ChunkedArray) -> bool:
    if not is_text(cells):
        return not (pa.types.is_temporal(cells.type) or pa.types.is_binary(cells.type))
    head = [cell for cell in cells.slice(0, 60).to_pylist() if cell.lower() not in MISSING]
    return len(list(filter(_WORD.match, head))) <= max(1, len(head) // 2)


def _has_few_words(unreadable: pd.Series, number_count: int) -> bool:
    """A stray word leaves a column numeric. Many different ones, as in codes like V57, make it a category."""
    count = unreadable.sum()
    return bool((count == 1 and number_count > 3) or (len(unreadable) <= 5 and count <= 0.02 * number_count))


def _is_lossy_as_float(reader: ColumnReader, name: str, values: Array) -> bool:
    """Return whether the column holds keys that floats would merge: very large integers, or both 007 and 7."""
    sample = values[:10_000]
    sample = sample[np.isfinite(sample)]
    large = sample[np.abs(sample) >= _MAX_EXACT_INTEGER]
    has_large = len(large) >= 0.1 * len(sample) and len(large) > 0
    if not (has_large or reader.has_in_head(name, r"^0\d+$")):
        return False
    head = reader.get_head(name)
    if not (head.str.fullmatch(r"-?\d+") | head.str.lower().isin(MISSING)).all():
        return False
    spellings = pd.Series(reader.table.get_text(name)[np.isfinite(values)].unique())
    if has_large:
        is_sentinel = (spellings.str.len() > 15).sum() == 1
        return not is_sentinel and infer_number_format(pd.Series(sample), name) not in EPOCH_UNITS
    has_collisions = not spellings.str.lstrip("0").is_unique
    return has_collisions and len(spellings) >= min(100, len(values) / 2)
