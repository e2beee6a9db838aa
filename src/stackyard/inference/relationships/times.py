"""Checks that the times at both ends of a relationship were read, and can be compared."""

import numpy as np
import pandas as pd

from stackyard.dataset.columns import Column
from stackyard.dataset.tables import get_dialect
from stackyard.errors import UserError, format_values
from stackyard.io.dates import EPOCH_UNITS, infer_number_format, parse_number_dates, split_name
from stackyard.io.formats import iter_batches
from stackyard.io.input_files import InputFiles
from stackyard.io.time_zones import find_ambiguous_zone, has_time_zone
from stackyard.schema.tables import TableSchema

_DATE_WORDS = {"date", "datetime", "timestamp"}
_DATE_SUFFIXES = {"at", "on", "ts", "dt", "time"}
_YEAR = r"(?:19|20)\d\d"
_DATE_LIKE_TEXT = (  # a year beside short numbers, or three short numbers
    rf"\D*(?:\d\d?\D+)+{_YEAR}(?:\D+\d{{1,4}})*\D*|\D*{_YEAR}(?:\D+\d\d?){{2,}}\D*|\d\d?[-/]\d\d?[-/]\d\d(?:\D.*)?"
)
_NEAR = np.timedelta64(5 * 365, "D")


def infer_date_format(values: pd.Series, name: str, other_dates: pd.DataFrame) -> str | None:
    """Return the format in which the numbers `values` are dates, nearly all within a few years of `other_dates`."""
    if values.dtype.kind != "f" or not other_dates.count().any():
        return None
    first, last = other_dates.min().min().to_datetime64(), other_dates.max().max().to_datetime64()
    numbers = values.dropna().iloc[:: len(values) // 2000 + 1]
    date_format = infer_number_format(numbers, name, (first - _NEAR, last + _NEAR))
    if date_format is None:
        return None
    dates = parse_number_dates(numbers, date_format)
    is_near = ((dates > first - _NEAR) & (dates < last + _NEAR)).mean() > 0.98
    if is_near and dates.min() < last and dates.max() > first - _NEAR / 5:
        return date_format
    return None


def require_readable_times(
    frame: pd.DataFrame, columns: dict[str, Column], other_dates: pd.DataFrame, source: str, relationship_name: str
) -> None:
    """Raise if one of `columns` seems to hold times that were not read as dates.

    `other_dates` are the dates of the table at the other end of the relationship.
    """
    parents = {parent for column in columns.values() for parent in column.parents}
    for name, column in columns.items():
        values = frame[name].dropna().iloc[:2000]
        if column.origin or name in parents or values.dtype.kind in "Mi" or values.nunique() <= 12:
            continue
        words = split_name(name)
        is_named = bool(_DATE_WORDS & set(words) or _DATE_SUFFIXES & set(words[-1:]))
        if values.dtype.kind == "f":
            is_time = (is_named and values.min() > 10_000) or bool(infer_date_format(values, name, other_dates))
        else:
            text = values.astype("str").str.slice(0, 60)
            is_time = (text.str.fullmatch(_DATE_LIKE_TEXT) & (text.str.len() < 60)).mean() > 0.8
            is_time |= is_named and text.str.contains(r"\d").mean() > 0.8
        if is_time:
            raise UserError(
                f"{source}, column '{name}' seems to hold times, but {format_values(values.unique(), 2)} cannot be "
                "read as dates, so a row could see side rows from after its own time.\n"
                "Write them as 2024-12-31 23:59:00. Or, if every side row was known in time: "
                f"related.{relationship_name}.time=none"
            )


def read_zone(table: TableSchema, name: str, inputs: InputFiles) -> str:
    """Return "known" if the column `name` states its zone, the zone's name if that is ambiguous, and else ""."""
    if any(date.name == name and date.format in EPOCH_UNITS for date in table.dates or ()):
        return "known"
    cells = next(iter_batches(inputs.locate(table.files[0]), get_dialect(table)))
    if name not in cells.columns:
        return ""
    spellings = cells.get_text(name).iloc[:: cells.row_count // 2000 + 1]
    if has_time_zone(spellings) or spellings.str.contains(r"(?:\dZ|UTC|GMT|\+00(?::?00)?)$").any():
        return find_ambiguous_zone(spellings) or "known"
    return ""
