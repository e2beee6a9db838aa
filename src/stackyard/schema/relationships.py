"""How a side table joins the main table, or another side table."""

from dataclasses import dataclass, field
from enum import StrEnum


class Cardinality(StrEnum):
    LOOKUP = "lookup"  # one side row per key; its columns are copied
    ONE_TO_MANY = "one_to_many"  # several side rows per key; their columns are aggregated


class Period(StrEnum):
    """The span of time that one value of a date column stands for, in ascending order."""

    HOUR = "hour"
    DAY = "day"
    WEEK = "week"
    MONTH = "month"
    QUARTER = "quarter"
    YEAR = "year"


@dataclass(frozen=True)
class Relationship:
    name: str  # unique, and the prefix of the columns that it adds
    table: str
    key: dict[str, str]  # the parent's column for each key column of `table`
    cardinality: Cardinality = Cardinality.LOOKUP
    # The name of the one-to-many relationship whose rows hold the key, or None for the main table.
    # A look-up's columns, such as `stores.town`, count as columns of its parent.
    parent: str | None = None
    normalized: tuple[str, ...] = ()  # key columns that are compared without letter case and leading zeros
    # By date column of `table`. A key matches every time in its period, and a row is earlier once its period has ended.
    resolution: dict[str, Period] = field(default_factory=dict)
    week_start: int = 0  # the first weekday of a key's weeks; Monday is 0
    time: str | None = None  # the column of `table` that says when a row was recorded
    cutoff: str | None = None  # the main table's column; only side rows and dates earlier than it are visible
    gap: float = 0.0  # days, or periods of a numeric time, that are subtracted from the cutoff
    known_in_advance: tuple[str, ...] = ()  # date columns of `table` that stay visible when later than the cutoff
    columns: tuple[str, ...] | None = None  # the columns to add, without the prefix; None selects them from train
    evidence: str = field(default="", compare=False)  # for the reader only; not part of the dataset version

    @property
    def is_lookup(self) -> bool:
        return self.cardinality == Cardinality.LOOKUP

    @property
    def description(self) -> str:
        keys = []
        for column, parent_column in self.key.items():
            text = column if column == parent_column else f"{column} = {parent_column}"
            if column in self.resolution:
                text += f" by {self.resolution[column]}"
            keys.append(text)
        description = f"{'look-up' if self.is_lookup else 'one-to-many'} on {', '.join(keys)}"
        if self.parent:
            description += f", under {self.parent}"
        if self.time and self.cutoff:
            description += f", where {self.time} is before {self.cutoff}"
        if self.gap:
            description += f" - {self.gap:g}"
        return description
