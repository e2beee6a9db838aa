"""A table of cells, in which text stays text."""

import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import reduce

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stackyard.arrays import Array
from stackyard.errors import UserError, format_values, make_unknown_error
from stackyard.io.dialect import Dialect

MAX_COLUMNS = 20_000
UNNAMED = "Unnamed: "


class NoRowsError(UserError):
    def __init__(self, source: str, header: Iterable[str] = ()) -> None:
        super().__init__(f"{source} has no rows of data. Download it again.")
        self.header = [name.strip() for name in header if name.strip()]


@dataclass
class Table:
    """Columns by name: trimmed strings from a text file, stored types from Parquet or a frame."""

    source: str
    columns: dict[str, pa.ChunkedArray]
    row_count: int
    dialect: Dialect = field(default_factory=Dialect)  # as it was read
    notes: list[str] = field(default_factory=list)  # about the lines and sheets that are not in `columns`

    def get_text(self, name: str) -> pd.Series:
        return pc.fill_null(self.columns[name].cast(pa.string()), "").to_pandas()

    def find_column(self, name: str) -> str | None:
        return match_name(name, self.columns)

    def require_column(self, name: str) -> str:
        """Return the table's spelling of the column `name`, or raise a UserError."""
        if (match := self.find_column(name)) is None:
            raise make_unknown_error(f"column in {self.source} named", name, self.columns)
        return match

    def release_column(self, name: str) -> None:
        """Remove a column and return its memory, which Arrow's pool would otherwise keep."""
        del self.columns[name]
        if self.row_count > 500_000:
            pa.default_memory_pool().release_unused()

    def filter_rows(self, mask: Array) -> "Table":
        columns = {name: cells.filter(pa.array(mask)) for name, cells in self.columns.items()}
        return replace(self, columns=columns, row_count=int(mask.sum()))


def is_text(cells: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def make_text_column(cells: Iterable[str]) -> pa.ChunkedArray:
    return pa.chunked_array([list(cells)], pa.string())


def match_name(name: str, names: Iterable[str]) -> str | None:
    """Return `name` if `names` has it, or else the only entry that differs from it just in case or spacing."""
    if name in names:
        return name
    matches = [other for other in names if normalise_name(other) == normalise_name(name)]
    return matches[0] if len(matches) == 1 else None


def normalise_name(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFC", name)).casefold()


def convert_frame_to_table(frame: pd.DataFrame, source: str = "The frame") -> Table:
    frame = frame.reset_index(drop=frame.index.name is None or frame.index.name in frame)
    columns = [
        make_text_column(map(_format_cell, values)) if values.dtype == object else pa.array(values)
        for _, values in frame.items()
    ]
    return build_table(source, list(map(str, frame)), pa.table(columns, list(map(str, frame))).columns, Dialect())


def check_width(source: str, column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise UserError(
            f"{source} has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}. Select columns first."
        )


def build_table(source: str, header: Sequence[str], cells: list[pa.ChunkedArray], dialect: Dialect) -> Table:
    """Trim names and cells, and remove rows without data. Empties `cells`, so that one column at a time is copied."""
    names = [name.strip() for name in header]
    table = Table(source, {}, len(cells[0]) if cells else 0, dialect)
    for index, name in enumerate(names):
        column = _convert_column(cells.pop(0))
        if name in table.columns:
            raise UserError(
                f"{source} has two columns named '{name}'. Its header is {format_values(names)}. Rename one."
            )
        is_padding = not name and is_text(column) and pc.all(pc.equal(column, "")).as_py()
        if not is_padding and not name.startswith("__index_level_"):
            table.columns[name or f"{UNNAMED}{index}"] = column
    if dialect.skip_rows:
        table.notes.append(f"{source}: {dialect.skip_rows:,} lines above the table are skipped.")
    if len(table.columns) > 1 and all(pa.types.is_string(column.type) for column in table.columns.values()):
        is_data = (pc.and_(pc.not_equal(cell, ""), pc.not_equal(cell, name)) for name, cell in table.columns.items())
        has_data = reduce(pc.or_, is_data).to_numpy()
        if not has_data.all():
            table.notes.append(f"{source}: {(~has_data).sum():,} rows are empty or repeat the header, and are skipped.")
            table = table.filter_rows(has_data)
    if not table.row_count:
        raise NoRowsError(source, names)
    return table


def concatenate_tables(tables: Sequence[Table]) -> Table:
    """Stack `tables`, matching columns by name. A column that a table lacks is missing in its rows."""
    if len(tables) == 1:
        return tables[0]
    parts: dict[str, dict[int, pa.ChunkedArray]] = {}
    for index, table in enumerate(tables):
        earlier = [name for name in parts if name not in table.columns]
        for name, cells in table.columns.items():
            parts.setdefault(name if name in parts else match_name(name, earlier) or name, {})[index] = cells
    columns = {}
    for name, by_table in parts.items():
        padded = [
            by_table.get(index, pa.chunked_array([pa.nulls(tables[index].row_count)])) for index in range(len(tables))
        ]
        columns[name] = concatenate_columns(padded)
    source, *others = dict.fromkeys(table.source for table in tables)
    if others:
        source += f" and {others[0] if len(others) == 1 else f'{len(others)} more files'}"
    notes = [note for table in tables for note in table.notes]
    dialect = merge_dialects([table.dialect for table in tables])
    return Table(source, columns, sum(table.row_count for table in tables), dialect, notes)


def concatenate_columns(columns: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    """Join `columns` end to end. Columns of different types become text."""
    types = {column.type for column in columns} - {pa.null()}
    common_type = types.pop() if len(types) == 1 else pa.string()
    joined = pa.chunked_array([chunk for column in columns for chunk in column.cast(common_type).chunks], common_type)
    return pc.fill_null(joined, "") if is_text(joined) else joined


def merge_dialects(dialects: Sequence[Dialect]) -> Dialect:
    """Return the fields on which all `dialects` agree."""
    values = {item.name: {getattr(dialect, item.name) for dialect in dialects} for item in fields(Dialect)}
    return Dialect(**{name: choices.pop() for name, choices in values.items() if len(choices) == 1})


def _convert_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Decode dictionaries, write nested values as JSON, and trim text."""
    if pa.types.is_dictionary(column.type):
        chunks = [_cast_string_view(chunk.dictionary).take(chunk.indices) for chunk in column.chunks]
        column = pa.chunked_array(chunks) if chunks else make_text_column([])
    if pa.types.is_map(column.type):
        column = make_text_column(_format_cell(pairs and dict(pairs)) for pairs in column.to_pylist())
    elif pa.types.is_nested(column.type):
        column = make_text_column(map(_format_cell, column.to_pylist()))
    column = _cast_string_view(column)
    if is_text(column):
        return pc.utf8_trim_whitespace(pc.fill_null(column, ""))
    return column


def _cast_string_view(cells: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    is_view = pa.types.is_string_view(cells.type) or pa.types.is_binary_view(cells.type)
    return cells.cast(pa.large_string()) if is_view else cells


def _format_cell(cell: object) -> str:
    if isinstance(cell, list | tuple | dict) or getattr(cell, "ndim", 0) > 0:
        return json.dumps(cell, ensure_ascii=False, default=lambda inner: getattr(inner, "tolist", inner.__str__)())
    return "" if pd.isna(cell) else str(cell)
