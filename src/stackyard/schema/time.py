"""The time part of the schema: dates that are stored as numbers, and the time axis of a forecast."""

from dataclasses import dataclass
from enum import StrEnum


class AbsentRows(StrEnum):
    """The meaning of a (series, period) pair that has no row in train."""

    UNKNOWN = "unknown"
    ZERO = "zero"


@dataclass(frozen=True)
class DerivedDate:
    """A date that is built from one or more numeric columns.

    `format` has one `strftime` pattern per column, separated by spaces: `%Y%m%d`, `%Y %m`, `%G %V` (ISO year and week),
    `%Y %q` (year and quarter). For one column it may also be `serial` (spreadsheet days), or a unit of time since 1970:
    `s`, `ms`, `us` or `ns`.
    """

    columns: tuple[str, ...]
    format: str
    replaces_column: bool = False  # whether models use the date instead of the first of `columns`

    @property
    def name(self) -> str:
        return f"{self.columns[0]}:date"


@dataclass(frozen=True)
class TimeSchema:
    """The time axis of a forecast. Inference fills in every field that is None or empty."""

    columns: tuple[str, ...] = ()  # one column of dates or period numbers, or the parts of a date
    format: str | None = None  # as in `DerivedDate`; stays None if the column is used as it is
    zone: str | None = None  # the IANA zone in which periods are counted; stays None for UTC or times with no zone
    frequency: str | None = None  # such as "15 minutes", "1 week", "1 half-month"; a bare number for period numbers
    series: tuple[str, ...] | None = None  # the columns that identify a series; empty if there is only one
    horizon: int | None = None  # in periods
    gap: int | None = None  # periods between the end of train and the start of test
    absent_rows: AbsentRows | None = None

    @property
    def derived_date(self) -> DerivedDate | None:
        """Return the date that loading must build, or None if the time is a column of the files."""
        if self.format is None:
            return None
        return DerivedDate(self.columns, self.format, replaces_column=len(self.columns) == 1)

    @property
    def column(self) -> str:
        """Return the name of the loaded column that holds the time."""
        date = self.derived_date
        return date.name if date else self.columns[0]
