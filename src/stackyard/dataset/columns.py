"""Parses the columns of a table as given kinds, and the columns of other tables to match them."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stackyard.arrays import Array
from stackyard.config.reading import ReadSettings
from stackyard.errors import UserError, format_override, format_values
from stackyard.io.dates import SERIAL_RANGE, infer_dayfirst, parse_dates, parse_number_dates
from stackyard.io.missing import MARKERS, MISSING
from stackyard.io.numbers import detect_decimal_mark, parse_numbers
from stackyard.io.quantities import parse_clock_hours
from stackyard.io.spelling import (
    compose_unicode,
    compute_typical_size,
    is_nearer_when_scaled,
    is_percent,
    parse_booleans,
    respell_levels,
)
from stackyard.io.tables import Table, is_text, match_name, normalise_name
from stackyard.io.time_zones import has_time_zone
from stackyard.schema.kinds import ColumnKind
from stackyard.schema.tables import TableSchema

CODE_SEPARATORS = r"[/_|: -]"
UNSPACED = "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]"  # scripts without spaces
TEXT_KINDS = (ColumnKind.TEXT, ColumnKind.NAME)
_HEAD_ROWS = 300

type Values = Array | pd.Categorical


class ColumnError(UserError):
    """The cells of one column cannot be parsed."""

    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column


@dataclass
class Column:
    """A column's kind, and what was learned from its training cells."""

    kind: str  # a ColumnKind
    levels: pd.Index | None = None
    dayfirst: bool | None = None
    is_zoned: bool = False
    is_percent: bool = False
    is_blank: bool = False
    size: float = 0.0  # the median absolute value
    origin: str = ""  # for a derived column, its source columns or its relationship
    parents: tuple[str, ...] = ()  # Dropping one of these columns drops this one.
    is_replaced: bool = False  # whether models use the columns derived from it instead
    is_aggregate: bool = False  # of a side table's rows
    decimal: str | None = None  # its decimal mark, if that differs from the table's
    placeholders: tuple[str, ...] = ()  # words, such as "Unknown", that are read as missing

    @cached_property
    def character_count(self) -> float:
        """Return the approximate total length of the levels."""
        levels = pd.Series(self.levels)
        return len(levels) * compute_mean_length(levels)


@dataclass
class ColumnReader:
    """Parses the columns of one table, and adds a note for the cells that it reads as missing."""

    table: Table
    settings: ReadSettings | TableSchema
    notes: list[str] = field(default_factory=list)
    dropped: Sequence[str] | None = None  # the value of drop=, if it applies; unreadable cells there are no error
    unreconciled: dict[str, Values] = field(default_factory=dict)  # respelled columns, as they were spelled

    def __post_init__(self) -> None:
        self.mark = self.settings.decimal or detect_decimal_mark(self.table.columns.values())
        # Inference parses a column to find its kind, and loading then asks for the same result.
        self._last_numbers: tuple[object, tuple[Array, pd.Series]] | None = None
        self._last_categories: tuple[object, pd.Categorical] | None = None

    def describe_column(self, name: str) -> str:
        return f"{self.table.source}, column '{name}'"

    def is_dropped(self, name: str) -> bool:
        return bool(expand_patterns(self.dropped or (), [name]))

    def make_cell_error(self, name: str, problem: str) -> ColumnError:
        advice = "remove the column from the file"
        if self.dropped is not None:
            advice = f"leave the column out with {format_override('drop', [name])}"
        return ColumnError(f"{self.describe_column(name)} {problem}.\nCorrect those cells, or {advice}", name)

    def get_head(self, name: str) -> pd.Series:
        return self.table.columns[name].slice(0, _HEAD_ROWS).cast(pa.string()).to_pandas().fillna("")

    def has_in_head(self, name: str, pattern: str) -> bool:
        """Return whether a cell of `get_head` contains `pattern`. It is far faster than `get_head`."""
        cells = self.table.columns[name]
        return is_text(cells) and bool(pc.any(pc.match_substring_regex(cells.slice(0, _HEAD_ROWS), pattern)).as_py())

    def parse_numbers(self, name: str) -> tuple[Array, pd.Series]:
        """Return the column as floats, and the count of each spelling that is not a number."""
        cells = self.table.columns[name]
        if self._last_numbers is None or self._last_numbers[0] is not cells:
            self._last_numbers = cells, parse_numbers(cells, self.mark, self.describe_column(name))
        return self._last_numbers[1]

    def parse_categories(self, name: str) -> pd.Categorical:
        cells = self.table.columns[name]
        if self._last_categories is None or self._last_categories[0] is not cells:
            self._last_categories = cells, self._parse_categories(name)
        return self._last_categories[1]

    def read_reference(self, name: str, kind: ColumnKind) -> tuple[Column, Values]:
        """Parse a training column as `kind`. Return its values, and the `Column` with which to read other tables."""
        if kind == ColumnKind.NUMBER:
            values, unreadable = self.parse_numbers(name)
            column = Column(kind, is_percent=self._is_percent(name), is_blank=bool(np.isnan(values).all()))
            column.size = compute_typical_size(values)
            if self.mark == "comma" or self.has_in_head(name, ","):
                mark = detect_decimal_mark([self.table.columns[name]])
                column.decimal = mark if mark != self.mark else None
        elif kind == ColumnKind.DATE:
            values, unreadable, column = self._parse_dates(name, self.settings.dayfirst)
        else:
            categories = self.parse_categories(name)
            return Column(ColumnKind.CATEGORY if kind == ColumnKind.ID else kind, categories.categories), categories
        if len(unreadable):
            self._report_unreadable(name, kind, unreadable, max_count=np.inf if pd.notna(values).any() else 0)
            column.placeholders = tuple(unreadable.index[:20])
        return column, values

    def read_like(self, name: str, column: Column) -> Values:
        """Parse a column so that it matches the training column that `column` describes."""
        if column.kind == ColumnKind.NUMBER:
            return self._read_numbers_like(name, column)
        if column.kind == ColumnKind.DATE:
            return self._read_dates_like(name, column)
        values = self._parse_categories(name, column.levels)
        if column.levels is not None and not values.categories.isin(column.levels).all():
            respelled = self._parse_categories(name, column.levels, loosely=True)
            if not respelled.categories.equals(values.categories):
                self._report_respelled(name, values)
                return respelled
        return values

    def _is_percent(self, name: str) -> bool:
        return self.has_in_head(name, "%") and is_percent(self.get_head(name))

    def _read_numbers_like(self, name: str, column: Column) -> Array:
        mark = column.decimal or self.mark
        values, unreadable = parse_numbers(self.table.columns[name], mark, self.describe_column(name))
        if column.is_blank:
            return values
        if len(unreadable) and column.size <= 1 and not np.isnan(parse_booleans(unreadable.index)).any():
            return parse_booleans(self.table.get_text(name))
        self._check_against_train(name, column, values, unreadable)
        factor = 0.01 if column.is_percent else 100
        if self._is_percent(name) != column.is_percent and is_nearer_when_scaled(values, factor, column.size):
            self._report_respelled(name, values)
            return values * factor
        return values

    def _read_dates_like(self, name: str, column: Column) -> Array:
        dayfirst = self.settings.dayfirst if column.dayfirst is None else column.dayfirst
        dates, unreadable, _ = self._parse_dates(name, dayfirst)
        if np.isnat(dates).all() and parse_clock_hours(unreadable.index.to_series()).count() > len(unreadable) / 2:
            self.notes.append(
                f"{self.describe_column(name)} has lost its dates: only times such as '{unreadable.index[0]}' are left."
            )
        else:
            self._check_against_train(name, column, dates, unreadable)
        return dates

    def _parse_categories(self, name: str, known: pd.Index | None = None, loosely: bool = False) -> pd.Categorical:
        codes, spellings = pd.factorize(self.table.get_text(name))
        if not self.table.dialect.verbatim:
            spellings = compose_unicode(spellings)
        markers = spellings[spellings.isin(MARKERS)]
        if known is not None:
            markers = markers.difference(known)
        elif len(markers) > 1 or "" in spellings:  # Beside blanks or another marker, it may be a level of its own.
            markers = markers[:0]
        level_codes, levels = pd.factorize(spellings.where(~spellings.isin(["", *markers])))
        if known is not None:
            levels = respell_levels(levels, known, loosely)
        order, levels = pd.factorize(levels, sort=True)
        return pd.Categorical.from_codes(np.append(order, -1)[level_codes[codes]], levels)

    def _parse_dates(self, name: str, dayfirst: bool | None) -> tuple[Array, pd.Series, Column]:
        """Return the dates, the count of each unreadable spelling, and the order and zone that the cells show."""
        cells = self.table.columns[name]
        if pa.types.is_temporal(cells.type):
            column = Column(ColumnKind.DATE, is_zoned=has_time_zone(self.get_head(name)))
            return (
                cells.cast(pa.timestamp("us"), safe=False).to_numpy(),
                pd.Series([], pd.Index([], "str"), int),
                column,
            )
        codes, unique = pd.factorize(self.table.get_text(name))
        spellings = pd.Series(unique)
        dayfirst = infer_dayfirst(spellings, dayfirst, self.describe_column(name))
        dates = parse_dates(spellings, dayfirst)
        if np.isnat(dates).any():
            serials = find_serial_dates(spellings[np.isnat(dates)])
            dates = dates.copy()
            dates[serials.index] = parse_number_dates(serials, "serial")
        is_unreadable = np.isnat(dates) & ~unique.str.lower().isin(MISSING)
        column = Column(ColumnKind.DATE, dayfirst=dayfirst, is_zoned=has_time_zone(_sample_levels(spellings)))
        return dates[codes], pd.Series(np.bincount(codes), unique)[is_unreadable], column

    def _check_against_train(self, name: str, column: Column, values: Array, unreadable: pd.Series) -> None:
        if unreadable.empty:
            return
        readable_count = int(pd.notna(values).sum())
        max_count = max(0.1 * readable_count, min(readable_count, 1))
        max_count += unreadable[unreadable.index.isin(column.placeholders)].sum()
        self._report_unreadable(name, column.kind, unreadable, max_count)

    def _report_unreadable(self, name: str, kind: str, counts: pd.Series, max_count: float) -> None:
        examples = format_values(counts.index, 3)
        if counts.sum() > max_count and not self.is_dropped(name):
            raise self.make_cell_error(name, f"should hold a {kind} in each cell, but has {examples}")
        self.notes.append(
            f"{self.describe_column(name)}: {examples} is not a {kind}, and is read as missing "
            f"({counts.sum():,} of {self.table.row_count:,} cells)."
        )

    def _report_respelled(self, name: str, as_spelled: Values) -> None:
        self.unreconciled[name] = as_spelled
        self.notes.append(
            f"{self.describe_column(name)} has values spelled differently from train's, read to match it."
        )


def read_reference_columns(
    reader: ColumnReader, names: Iterable[str], get_kind: Callable[[str], ColumnKind]
) -> tuple[dict[str, Column], pd.DataFrame]:
    """Parse the training columns `names`, and release their cells from `reader.table`."""
    columns, values = {}, {}
    for name in names:
        try:
            columns[name], values[name] = reader.read_reference(name, get_kind(name))
        except UserError as error:
            raise ColumnError(str(error), name) from None
        if not columns[name].is_zoned:  # The local hour is derived from the text.
            reader.table.release_column(name)
    return columns, pd.DataFrame(values, pd.RangeIndex(reader.table.row_count), copy=False)


def read_columns(reader: ColumnReader, columns: dict[str, Column], required: bool = True) -> pd.DataFrame:
    """Parse the table's columns to match `columns`, under those names. Unless `required`, an absent one is missing."""
    table, values = reader.table, {}
    other_names = [name for name in table.columns if name not in columns]
    for name, column in columns.items():
        if column.origin:
            continue
        source_name = name if name in table.columns else match_name(name, other_names)
        if source_name is None and required:
            raise UserError(f"{table.source} has no column '{name}', which the models were trained on. Add it.")
        if source_name is None:
            values[name] = _make_missing_values(column.kind, table.row_count)
        else:
            values[name] = reader.read_like(source_name, column)
    return pd.DataFrame(values, index=pd.RangeIndex(table.row_count), copy=False)


def expand_patterns(patterns: Iterable[str], names: Collection[str]) -> list[str]:
    """Return the `names` that `patterns` select. A pattern is a column name, or else has the wildcards of `fnmatch`."""
    matches = []
    for pattern in patterns:
        name = match_name(pattern, names)
        matches += [name] if name else [name for name in names if fnmatchcase(name, pattern)]
    return list(dict.fromkeys(matches))


def find_serial_dates(spellings: pd.Series) -> pd.Series:
    """Return the values of the `spellings` that may be a spreadsheet's serial dates."""
    numbers = spellings[spellings.str.fullmatch(r"\d{5}([.,]\d+)?")].str.replace(",", ".").astype(float)
    return numbers[numbers.between(*SERIAL_RANGE)]


def infer_string_kind(levels: pd.Series, row_count: int) -> ColumnKind:
    """Return whether `levels` are prose, compound codes, names or plain categories."""
    sample = _sample_levels(levels)
    break_count = sample.str.count(f"[ ,;]|{UNSPACED}").mean()
    is_code = count_code_parts(levels) > 0
    if not is_code:
        break_count += sample.str.count(r"\|").mean()
    if break_count >= (2 if len(levels) >= 50 else 12):
        return ColumnKind.TEXT
    if is_code:
        return ColumnKind.CODE
    # Many names are so rare that only their spelling is informative. Labels such as shop17 are not names.
    has_words = sample.str.contains(r"[^\s\d_./:|-]{3}").mean() >= 0.8
    min_level_count = 50 if break_count >= 0.7 else max(50, row_count / 50)
    if has_words and len(levels) >= min_level_count and sample.str.replace(r"\d", "", regex=True).nunique() >= 25:
        return ColumnKind.NAME
    return ColumnKind.CATEGORY


def compute_mean_length(levels: pd.Series) -> float:
    return float(_sample_levels(levels).str.len().mean())


def count_code_parts(levels: pd.Series) -> int:
    """Return the number of parts of a compound code such as B/0/P, or 0 for any other column."""
    if len(levels) < 20:
        return 0
    shares = _sample_levels(levels).str.count(CODE_SEPARATORS).value_counts(normalize=True)
    if 1 <= shares.index[0] <= 5 and shares.iloc[0] >= 0.9:
        return int(shares.index[0]) + 1
    return 0


def natural_order(name: str) -> tuple[list[str | int], str]:
    """Return a sort key under which x2 precedes x10. Columns are sorted so that their order cannot change a result."""
    parts = re.split(r"(\d+)", normalise_name(name))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def _make_missing_values(kind: str, row_count: int) -> Values:
    if kind == ColumnKind.NUMBER:
        return np.full(row_count, np.nan)
    if kind == ColumnKind.DATE:
        return np.full(row_count, np.datetime64("NaT", "us"))
    return pd.Categorical.from_codes(np.full(row_count, -1), pd.Index([], dtype="str"))


def _sample_levels(levels: pd.Series) -> pd.Series:
    return levels.iloc[:: max(1, len(levels) // 500)]
