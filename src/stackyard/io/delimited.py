"""Reads CSV and other delimited text. Every cell stays a string."""

import codecs
import csv
import gzip
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from stackyard.errors import UserError
from stackyard.io.archives import list_members, open_member
from stackyard.io.dialect import Dialect, get_column_names, has_header
from stackyard.io.tables import NoRowsError, Table, build_table, check_width

_BATCH_BYTES = 2**25
_HEAD_BYTES = 2**21
_HEAD_ROWS = 200


class _MalformedRowError(UserError):
    pass


def read_delimited(path: Path, stated: Dialect, in_batches: bool) -> Iterator[Table]:
    """Yield the file's rows. Unless `stated.quoting` is set, check that no stray quote merges lines."""
    dialect, names, first_line = detect_dialect(path, stated)
    is_verified, has_yielded = dialect.quoting is not None, False
    try:
        for columns in _parse_batches(path, dialect, len(names), first_line, in_batches):
            if not is_verified and any(map(_has_line_break, columns)):
                _check_quotes(path, dialect, len(names), first_line)
                is_verified = True
            table = build_table(str(path), names, columns, dialect)
            has_yielded = True
            yield table
    except _MalformedRowError:
        if dialect.quoting is not None or has_yielded or not _is_rectangular(path, dialect, len(names), first_line):
            raise
        yield from read_delimited(path, replace(dialect, quoting=False), in_batches)


def detect_dialect(path: Path, stated: Dialect) -> tuple[Dialect, list[str], int]:
    """Return the complete dialect, the column names, and the number of lines above the first row of data."""
    encoding = stated.encoding or "utf-8"
    with _open_binary(path) as file:
        head = codecs.getincrementaldecoder(encoding)().decode(file.read(_HEAD_BYTES)).removeprefix("\ufeff")
    separator, width, rows = _split_head(head, stated)
    if not rows:
        raise NoRowsError(str(path))
    check_width(str(path), width)
    if len(rows) == 1 and stated.header is not False:
        raise NoRowsError(str(path), rows[0][0])
    index = 0 if stated.skip_rows is not None else _find_first_row([row for row, _ in rows], width)
    if index is None:
        raise UserError(f"{path} has no header row that names its {width} columns. Add one.")
    first_row, lines = rows[index]
    while len(first_row) > width and not first_row[-1].strip():
        first_row.pop()
    first_row += [""] * (width - len(first_row))
    header = (
        has_header([row for row, _ in rows[index:] if len(row) == width]) if stated.header is None else stated.header
    )
    dialect = replace(stated, encoding=encoding, separator=separator, skip_rows=lines.start, header=header)
    return dialect, get_column_names(dialect, first_row), lines.stop if header else lines.start


def _open_binary(path: Path) -> IO[bytes]:
    if path.suffix.lower() == ".gz":
        return gzip.open(path)  # type: ignore[return-value]
    if path.suffix.lower() != ".zip":
        return path.open("rb")
    names = list_members(path)
    if len(names) != 1:
        raise UserError(f"{path} holds {len(names)} files, not one table. Unzip it.")
    return open_member(path, names[0])


def _split_head(head: str, stated: Dialect) -> tuple[str, int, list[tuple[list[str], range]]]:
    """Return the separator that gives most rows one width, that width, and the non-blank rows with their lines."""
    csv.field_size_limit(2**31 - 1)
    quoting = csv.QUOTE_NONE if stated.quoting is False else csv.QUOTE_MINIMAL
    skipped = stated.skip_rows or 0
    candidates = []
    for separator in stated.separator or "\t;,|":
        lines = islice(io.StringIO(head, newline=""), skipped, None)
        reader = csv.reader(lines, delimiter=separator, quoting=quoting)  # type: ignore[arg-type]
        rows, start = [], skipped
        for row in islice(reader, _HEAD_ROWS):
            if any(cell.strip() for cell in row):
                rows.append((row, range(start, skipped + reader.line_num)))
            start = skipped + reader.line_num
        counts = Counter(len(row) for row, _ in rows)
        width = max(counts, key=lambda size: (counts[size], size), default=0)
        score = (len(rows) > 1, width > 1, counts[width] / max(len(rows), 1), width)
        candidates.append((score, (separator, width, rows)))
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _find_first_row(rows: list[list[str]], width: int) -> int | None:
    """Return the index of the first row that fills most of the columns in use. The rows above it are a title."""
    used_count = sum(any(row[index].strip() for row in rows if len(row) == width) for index in range(width))
    for index, row in enumerate(rows):
        filled_count = sum(bool(cell.strip()) for cell in row)
        has_unnamed_index = len(row) == width == 2 and not row[0].strip()
        if (filled_count > used_count / 2 and len(row) >= used_count) or has_unnamed_index:
            return index
    return None


def _parse_batches(
    path: Path, dialect: Dialect, width: int, first_line: int, in_batches: bool
) -> Iterator[list[pa.ChunkedArray]]:
    invalid_rows = []

    def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.replace(dialect.separator, "").strip():
            return "skip"
        invalid_rows.append(row)
        return "error"

    names = [str(index) for index in range(width)]
    block_size = _BATCH_BYTES if in_batches else 2**23
    options = (
        pyarrow.csv.ReadOptions(
            skip_rows=first_line, column_names=names, encoding=dialect.encoding, block_size=block_size
        ),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.separator,
            quote_char=dialect.quoting is not False and '"',
            newlines_in_values=True,
            invalid_row_handler=handle_invalid_row,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    try:
        with _open_binary(path) as file:
            if in_batches:
                yield from (pa.table(batch).columns for batch in pyarrow.csv.open_csv(file, *options))
            else:
                yield pyarrow.csv.read_csv(file, *options).columns
    except pa.ArrowInvalid as error:
        if "straddl" in str(error):
            raise _MalformedRowError(f"{path} has a double quote that is never closed. Remove it.") from None
        if not invalid_rows:
            raise
        raise _MalformedRowError(
            f"{path} has {width} columns, but this row has {invalid_rows[0].actual_columns} cells:\n"
            f"  {invalid_rows[0].text[:200]}\n"
            f"Correct or remove the row, and quote any cell that contains {dialect.separator!r}."
        ) from None


def _has_line_break(column: pa.ChunkedArray) -> bool:
    buffers = filter(None, (chunk.buffers()[2] for chunk in column.chunks))
    return any((np.frombuffer(buffer, np.uint8) == ord("\n")).any() for buffer in buffers)


def _iter_lines(path: Path, dialect: Dialect, first_line: int) -> Iterator[str]:
    with io.TextIOWrapper(_open_binary(path), dialect.encoding, newline="") as file:
        yield from islice(file, first_line, None)


def _is_rectangular(path: Path, dialect: Dialect, width: int, first_line: int) -> bool:
    """Return whether every line is one complete row when double quotes are ordinary characters."""
    lines = filter(str.strip, _iter_lines(path, dialect, first_line))
    return width > 1 and all(line.count(str(dialect.separator)) == width - 1 for line in lines)


def _check_quotes(path: Path, dialect: Dialect, width: int, first_line: int) -> None:
    """Raise `_MalformedRowError` if a quoted cell that spans lines was opened by a stray double quote."""
    is_rectangular = _is_rectangular(path, dialect, width, first_line)
    reader = csv.reader(_iter_lines(path, dialect, first_line), delimiter=str(dialect.separator), strict=True)
    while True:
        start = reader.line_num + 1
        try:
            row = next(reader)
            is_suspect = is_rectangular or any(_holds_rows(cell, row, dialect) for cell in row if "\n" in cell)
        except StopIteration:
            return
        except csv.Error:
            is_suspect = True
        if is_suspect and reader.line_num > start:
            raise _MalformedRowError(
                f"{path}, line {first_line + start}: a double quote opens a cell that runs to line "
                f"{first_line + reader.line_num}.\nRemove the quote or, if the cell is meant to span lines, set "
                "`quoting: true` for this table in schema=FILE."
            )


def _holds_rows(cell: str, row: list[str], dialect: Dialect) -> bool:
    """Return whether the lines inside `cell` are rows like `row`: as wide, and starting with a number if it does."""
    lines = [line.split(str(dialect.separator)) for line in cell.splitlines()[1:-1]]
    if len(lines) < 2 or len(row) < 2 or not any(character.isdigit() for character in row[0][:20]):
        return False
    return all(len(line) >= len(row) and re.search(r"^\S*\d\S*$", line[0]) for line in lines)
