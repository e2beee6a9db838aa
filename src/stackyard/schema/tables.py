"""How the files of one table are read."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum

from stackyard.errors import UserError, format_values
from stackyard.schema.kinds import ColumnKind
from stackyard.schema.time import DerivedDate


class DecimalMark(StrEnum):
    POINT = "point"
    COMMA = "comma"


class Derivation(StrEnum):
    """How further columns are computed from a column's cells."""

    QUANTITY = "quantity"  # a number with a unit, a prefix or a range
    CLOCK = "clock"  # a duration or a time of day; of two columns, the hours between them
    NESTED = "nested"  # JSON or a Python literal
    LOCAL_HOUR = "local_hour"  # of a time with a zone
    COORDINATES = "coordinates"  # a latitude and a longitude; of two such pairs, the distance and the bearing
    HOLIDAYS = "holidays"  # a date and a country


@dataclass(frozen=True)
class DerivedColumn:
    kind: Derivation
    columns: tuple[str, ...]
    replaces_column: bool = False  # whether models use the derived columns instead of the first of `columns`
    units: str | None = None  # QUANTITY: the family of units that are converted, such as "mass"
    usual_shape: str | None = None  # QUANTITY: cells of any other shape also become a category
    fields: dict[str, ColumnKind] = field(default_factory=dict)  # NESTED: the fields that become columns


@dataclass(frozen=True)
class Unpivot:
    """Turns repeated columns, such as `part_1` to `part_8` or one column per day, into rows.

    `columns` maps each new column to a pattern with one `*`. Each distinct text that `*` matches gives one row per
    row of the file, unless all its cells are missing. The new column `index` holds that text.
    """

    columns: dict[str, str]
    index: str = "slot"
    keep: tuple[str, ...] = ()  # columns that match a pattern but are not unpivoted


@dataclass(frozen=True)
class TableSchema:
    """Inference fills in every field that is None, and the kind of every column that `columns` does not list."""

    # Relative to the input directory; `a.zip/b.csv` is a member of an archive. Several files are one table: columns
    # are matched by name, and a column that a file lacks is missing in its rows.
    files: tuple[str, ...] = ()
    sheets: tuple[str, ...] | None = None
    encoding: str | None = None
    separator: str | None = None
    quoting: bool | None = None  # whether a double quote can enclose a cell
    skip_rows: int | None = None  # lines or spreadsheet rows above the header
    header: bool | None = None  # without one, the columns are `names`, or else column_1, column_2, ...
    names: tuple[str, ...] | None = None
    verbatim: bool = False  # True: no Unicode normalization, no filling of merged cells and no stored pandas index
    decimal: DecimalMark | None = None
    dayfirst: bool | None = None
    file_column: str | None = None  # a new column that holds the stem of each row's file
    unpivot: Unpivot | None = None
    columns: dict[ColumnKind, tuple[str, ...]] = field(default_factory=dict)
    dates: tuple[DerivedDate, ...] | None = None
    derived: tuple[DerivedColumn, ...] | None = None

    def __post_init__(self) -> None:
        counts = Counter(name for names in self.columns.values() for name in names)
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise UserError(f"The schema lists {format_values(repeated)} under several kinds of column. Keep one.")
        if self.separator is not None and len(self.separator) != 1:
            raise UserError(f'`separator` in the schema must be one character, such as "\\t"; got {self.separator!r}.')
        if self.skip_rows is not None and self.skip_rows < 0:
            raise UserError(f"`skip_rows` in the schema must be 0 or more; got {self.skip_rows}.")

    @property
    def kinds(self) -> dict[str, ColumnKind]:
        """Return the kind of each column that `columns` lists."""
        return {name: kind for kind, names in self.columns.items() for name in names}


def group_by_kind(kinds: dict[str, ColumnKind]) -> dict[ColumnKind, tuple[str, ...]]:
    """Return the value of `TableSchema.columns` that states `kinds`."""
    groups = {kind: tuple(name for name in kinds if kinds[name] == kind) for kind in ColumnKind}
    return {kind: names for kind, names in groups.items() if names}
