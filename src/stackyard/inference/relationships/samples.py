"""Reads the rows of a side table that inference looks at."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from stackyard.dataset.columns import Column, ColumnError
from stackyard.dataset.related.keys import hash_side_keys
from stackyard.dataset.related.lookups import concatenate_frames
from stackyard.dataset.tables import describe_columns, read_typed_batches
from stackyard.errors import UserError
from stackyard.inference.relationships.candidates import KeyedRows
from stackyard.inference.relationships.profiles import count_distinct_rows, profile_columns
from stackyard.inference.relationships.times import infer_date_format
from stackyard.inference.tables import infer_table_schema
from stackyard.io.dates import build_dates, is_time_name
from stackyard.io.input_files import InputFiles
from stackyard.schema.kinds import ColumnKind
from stackyard.schema.relationships import Relationship
from stackyard.schema.tables import TableSchema, group_by_kind
from stackyard.schema.time import DerivedDate

_MAX_SAMPLE_ROWS = 500_000
_SMALL_FILE_BYTES = 2**20  # Such a file is read in one batch.


@dataclass(eq=False)
class SideSample:
    name: str
    stated: TableSchema
    table: TableSchema
    frame: pd.DataFrame  # the first batch of each file, or all rows of some keys
    inputs: InputFiles
    notes: list[str] = field(default_factory=list)
    errors: list[ColumnError] = field(default_factory=list)  # raised only if the table is used
    is_resampled: bool = False
    key_share: float = 1.0  # of the parent's keys whose rows are in `frame`

    @cached_property
    def columns(self) -> dict[str, Column]:
        return describe_columns(self.table, self.frame)

    @cached_property
    def rows(self) -> KeyedRows:
        tables = dict.fromkeys(list_key_columns(self.columns), self.name)
        row_count = count_distinct_rows(self.frame)
        return KeyedRows(self.frame, profile_columns(self.frame, tables, row_count), row_count)

    @property
    def is_small(self) -> bool:
        return all(self.inputs.locate(name).stat().st_size < _SMALL_FILE_BYTES for name in self.table.files)

    def require_readable(self) -> None:
        if self.errors:
            raise UserError(f"{self.errors[0]}\nOr leave the table out: related.{self.name}=none")

    def resample_by_key(self, relationship: Relationship, parent_keys: pd.Index) -> "SideSample":
        """Read the whole table. Return it, or if it is large, all its rows for a random share of `parent_keys`.

        The first batch alone misleads if the file is sorted by key or by time.
        """
        frames, share = list[pd.DataFrame](), 1.0
        keys, is_filtered = parent_keys.unique(), False

        def filter_rows(frame: pd.DataFrame) -> pd.DataFrame:
            sampled_keys = keys[(keys.to_numpy() >> np.uint64(1)) % 2**20 < share * 2**20]
            return frame[pd.Index(hash_side_keys(frame, relationship)).isin(sampled_keys)]

        for _, frame in read_typed_batches(self.table, self.inputs):
            frames.append(filter_rows(frame) if is_filtered else frame)
            while sum(map(len, frames)) > max(_MAX_SAMPLE_ROWS, 2 * len(keys)) and share * len(keys) > 20:
                share /= 2 if is_filtered else 1
                is_filtered = True
                frames = list(map(filter_rows, frames))
        return replace(self, frame=concatenate_frames(frames), is_resampled=True, key_share=share)


def list_key_columns(columns: dict[str, Column]) -> list[str]:
    """Return the columns of the files and all dates. A number that only encodes a date is left out."""
    return [
        name
        for name, column in columns.items()
        if (column.kind == ColumnKind.DATE or not column.parents)
        and not (column.is_replaced and f"{name}:date" in columns and is_time_name(name))
    ]


def read_sample(name: str, stated: TableSchema, inputs: InputFiles, main_dates: pd.DataFrame) -> SideSample:
    """Infer the table's schema. Numbers that are dates near `main_dates` become dates, whatever their name."""
    errors: list[ColumnError] = []
    while True:
        kinds = stated.kinds | {error.column: ColumnKind.ID for error in errors}
        notes: list[str] = []
        try:
            table, frame = infer_table_schema(replace(stated, columns=group_by_kind(kinds)), inputs, notes)
            break
        except ColumnError as error:
            if error.column in kinds:
                raise
            errors.append(error)
    has_dates = any(dtype.kind == "M" for dtype in frame.dtypes)
    for column in table.kinds if stated.dates is None else ():
        is_candidate = f"{column}:date" not in frame and (is_time_name(column) or not has_dates)
        if is_candidate and (date_format := infer_date_format(frame[column], column, main_dates)):
            date = DerivedDate((column,), date_format, replaces_column=is_time_name(column))
            table = replace(table, dates=(*(table.dates or ()), date))
            frame[date.name] = build_dates(frame, date)
    return SideSample(name, stated, table, frame, inputs, notes, errors)
