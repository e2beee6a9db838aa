"""Reads the sheets of Excel and OpenDocument workbooks. Every cell becomes a string."""

import datetime
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stackyard.digest import hash_file
from stackyard.errors import make_unknown_error
from stackyard.io.dialect import Dialect, get_column_names, has_header
from stackyard.io.tables import NoRowsError, Table, build_table, concatenate_tables, normalise_name

WORKBOOK_SUFFIXES = {".xlsx", ".xls", ".xlsm", ".ods"}

type CellRange = tuple[tuple[int, int], tuple[int, int]]


@dataclass(frozen=True)
class Sheet:
    name: str
    cells: NDArray[np.object_]
    merged_ranges: list[CellRange]
    is_hidden: bool

    @property
    def filled_counts(self) -> NDArray[np.int64]:
        """Return the number of non-empty cells in each row."""
        return np.asarray((self.cells != "").sum(axis=1))

    @property
    def first_row(self) -> int:
        """Return the index of the first row that fills most of the columns. The rows above it are a title."""
        counts = self.filled_counts
        return int((counts > counts.max() / 2).argmax())


def load_sheets(path: Path) -> list[Sheet]:
    """Return the sheets that are not empty."""
    return _load_sheets(path, hash_file(path))


def group_sheets(sheets: list[Sheet]) -> list[list[Sheet]]:
    """Group the sheets that have the same header. The group with the most filled cells comes first."""
    groups: dict[frozenset[str], list[Sheet]] = {}
    for sheet in sheets:
        groups.setdefault(frozenset(map(normalise_name, sheet.cells[sheet.first_row])) - {""}, []).append(sheet)
    return sorted(groups.values(), key=lambda group: -sum(sheet.filled_counts.sum() for sheet in group))


def read_workbook(path: Path, stated: Dialect) -> Table:
    """Read `stated.sheets` as one table. By default, read the largest group of visible sheets with one header."""
    sheets = {sheet.name: sheet for sheet in load_sheets(path)}
    if not sheets:
        raise NoRowsError(str(path))
    visible = [sheet for sheet in sheets.values() if not sheet.is_hidden] or list(sheets.values())
    names = stated.sheets or tuple(sheet.name for sheet in group_sheets(visible)[0])
    tables, errors = [], []
    for name in names:
        if name not in sheets:
            raise make_unknown_error(f"sheet in {path} named", name, sheets)
        try:
            tables.append(_read_sheet(path, sheets[name], replace(stated, sheets=names)))
        except NoRowsError as error:
            errors.append(error)
    if not tables:
        raise errors[0]
    table = concatenate_tables(tables)
    if len(names) > 1:
        table.notes.append(f"{path}: the sheets {', '.join(names)} have one header, and are read as one table.")
    if not stated.sheets and len(names) < len(sheets):
        table.notes.append(
            f"{path}: the sheets {', '.join(name for name in sheets if name not in names)} are not read."
        )
    return table


def _read_sheet(path: Path, sheet: Sheet, stated: Dialect) -> Table:
    first_row = sheet.first_row if stated.skip_rows is None else stated.skip_rows
    cells = sheet.cells.copy()
    for (top, left), (bottom, _) in [] if stated.verbatim else sheet.merged_ranges:
        if first_row < top < cells.shape[0] and left < cells.shape[1]:
            cells[top : bottom + 1, left] = cells[top, left]
    cells = cells[first_row:]
    if not len(cells):
        raise NoRowsError(str(path))
    header = has_header(cells[:200].tolist()) if stated.header is None else stated.header
    dialect = replace(stated, skip_rows=first_row, header=header)
    columns = [pa.chunked_array([column.tolist()], pa.string()) for column in cells[int(header) :].T]
    return build_table(str(path), get_column_names(dialect, cells[0]), columns, dialect)


@lru_cache(maxsize=3)  # Inference reads the headers of train, test and the sample before their rows.
def _load_sheets(path: Path, content_hash: str) -> list[Sheet]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    sheets = []
    has_merged_cells = path.suffix.lower() != ".ods"  # The library does not report them for this format.
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            for metadata in workbook.sheets_metadata:
                if metadata.typ != SheetTypeEnum.WorkSheet:
                    continue
                sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=has_merged_cells)
                cells = np.array([list(map(_format_cell, row)) for row in sheet.to_python(False)], dtype=object)
                if cells.size and (cells != "").any():
                    ranges = sheet.merged_cell_ranges if has_merged_cells else []
                    sheets.append(Sheet(metadata.name, cells, ranges, metadata.visible != SheetVisibleEnum.Visible))
    except CalamineError as error:
        raise ValueError(error) from None
    return sheets


def _format_cell(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if type(value) is datetime.date:
        return f"{value} 00:00:00"
    return str(value)
