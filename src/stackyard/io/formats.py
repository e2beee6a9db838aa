"""Reads a file of any supported format into a table."""

import csv
import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet

from stackyard.errors import UserError
from stackyard.io.delimited import detect_dialect, read_delimited
from stackyard.io.dialect import Dialect
from stackyard.io.nested import MAX_DEPTH
from stackyard.io.tables import NoRowsError, Table, build_table, check_width, convert_frame_to_table
from stackyard.io.workbooks import WORKBOOK_SUFFIXES, read_workbook

SUFFIX = re.compile(
    r"(\.(csv|tsv|txt|json|jsonl|ndjson))?\.(zip|gz)$|\.(csv|tsv|txt|parquet|pq|feather|arrow|xlsx?|xlsm|"
    r"ods|jsonl?|ndjson)$",
    re.IGNORECASE,
)
_PARQUET, _FEATHER, _JSON = {".parquet", ".pq"}, {".feather", ".arrow"}, {".json", ".jsonl", ".ndjson"}
_BATCH_ROWS = 500_000
_READ_ERRORS = (
    ValueError,
    LookupError,
    OSError,
    EOFError,
    csv.Error,
    zipfile.BadZipFile,
    zlib.error,
    pa.ArrowException,
)


def read_table(path: Path, encoding: str = "utf-8") -> Table:
    return read_file(path, Dialect(encoding=encoding))


def read_file(path: Path, dialect: Dialect) -> Table:
    return next(iter_batches(path, dialect, in_batches=False))


def read_header(path: Path, dialect: Dialect) -> list[str]:
    try:
        if _get_suffixes(path) & (_PARQUET | _FEATHER | _JSON | WORKBOOK_SUFFIXES):
            return list(next(iter_batches(path, dialect)).columns)
        with explain_read_errors(path, dialect):
            return [name.strip() for name in detect_dialect(path, dialect)[1] if name.strip()]
    except NoRowsError as error:
        return error.header


def iter_batches(path: Path, dialect: Dialect, in_batches: bool = True) -> Iterator[Table]:
    """Yield delimited text and Parquet in batches, so that they may be larger than memory, and other formats whole."""
    suffixes = _get_suffixes(path)
    with explain_read_errors(path, dialect):
        if suffixes & _PARQUET:
            yield from _read_parquet(path, dialect, in_batches)
        elif suffixes & _FEATHER:
            table = pyarrow.feather.read_table(path)
            yield _build_arrow_table(path, table.schema, table.columns, dialect)
        elif suffixes & WORKBOOK_SUFFIXES:
            yield read_workbook(path, dialect)
        elif suffixes & _JSON:
            frame = _read_json(path, dialect.encoding or "utf-8")
            yield replace(convert_frame_to_table(frame, str(path)), dialect=dialect)
        else:
            yield from read_delimited(path, dialect, in_batches)


@contextmanager
def explain_read_errors(path: Path, dialect: Dialect) -> Iterator[None]:
    """Turn the parsers' exceptions into a UserError that names the file."""
    try:
        yield
    except RecursionError:
        raise UserError(f"{path} nests values more than {MAX_DEPTH} levels deep, which is the limit.") from None
    except _READ_ERRORS as error:
        if isinstance(error, UnicodeError | LookupError) or "UTF8" in str(error):
            raise UserError(
                f"{path} is not {dialect.encoding or 'utf-8'} text. Save it as UTF-8, or name its encoding, as in "
                "read.encoding=cp1252."
            ) from None
        raise UserError(f"{path} cannot be read: {error}\nCorrect it, or download it again.") from None


def _get_suffixes(path: Path) -> set[str]:
    return {suffix.lower() for suffix in path.suffixes[-2:]}


def _read_parquet(path: Path, dialect: Dialect, in_batches: bool) -> Iterator[Table]:
    schema = pyarrow.parquet.read_schema(path)
    check_width(str(path), len(schema))
    if not in_batches:
        columns = pyarrow.parquet.read_table(path, pre_buffer=False, use_threads=False, partitioning=None).columns
        yield _build_arrow_table(path, schema, columns, dialect)
        return
    offset = 0
    for batch in pyarrow.parquet.ParquetFile(path).iter_batches(_BATCH_ROWS):
        yield _build_arrow_table(path, schema, pa.table(batch).columns, dialect, offset)
        offset += len(batch)
    if not offset:
        raise NoRowsError(str(path), schema.names)


def _build_arrow_table(
    path: Path, schema: pa.Schema, columns: list[pa.ChunkedArray], dialect: Dialect, offset: int = 0
) -> Table:
    """Put a named pandas index first. A RangeIndex is stored only in the metadata; `offset` is the first row's."""
    names = list(schema.names)
    indexes = [] if dialect.verbatim else (schema.pandas_metadata or {}).get("index_columns", [])
    for index in reversed(indexes):
        if index in names:
            columns.insert(0, columns.pop(names.index(index)))
            names.insert(0, names.pop(names.index(index)))
        elif isinstance(index, dict) and columns and index.get("name") not in (None, *names):
            columns.insert(
                0, pa.chunked_array([index["start"] + index["step"] * (offset + np.arange(len(columns[0])))])
            )
            names.insert(0, str(index["name"]))
    return build_table(str(path), names, columns, Dialect(verbatim=dialect.verbatim))


def _read_json(path: Path, encoding: str) -> pd.DataFrame:
    """Read a list of records, a record of columns, or one record on each line."""
    with pa.input_stream(path) as file:
        text = file.read().decode(encoding).removeprefix("\ufeff")
    try:
        content = json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
        content = [json.loads(line) for line in text.split("\n") if line.strip()]
    if isinstance(content, dict) and isinstance(content.get("data"), list) and len(content) <= 3:
        return pd.DataFrame(content["data"], columns=content.get("columns"), dtype=object)
    is_one_record = isinstance(content, dict) and not all(isinstance(item, dict | list) for item in content.values())
    return pd.DataFrame([content] if is_one_record else content, dtype=object)
