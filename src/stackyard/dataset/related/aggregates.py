"""Computes aggregates of a one-to-many table from their names, such as `amount:mean in last 30`.

Queries refer to columns by position and to category levels through a table, so they contain no text from the input.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa

from stackyard.arrays import Array
from stackyard.errors import UserError, format_values

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_ROW_ORDER = "((t * 86400)::BIGINT::HUGEINT * 4294967296 + content % 4294967296)"  # by time, and ties by content
_ROW_FUNCTIONS = {
    "rows": "count(*)",
    "since last": "min(now - t)",
    "since first": "max(now - t)",
    "mean age": "avg(now - t)",
    "mean gap": "(max(t) - min(t)) / nullif(count(t) - 1, 0)",
}
_COLUMN_FUNCTIONS = {
    "mean": "avg({})",
    "max": "max({})",
    "min": "min({})",
    "sum": "sum({})",
    "spread": "stddev_samp({})",
    "distinct": "count(DISTINCT {})",
    "first": f"arg_min({{}}, {_ROW_ORDER})",
    "last": f"arg_max({{}}, {_ROW_ORDER})",
    "trend": "CASE WHEN max(t) > min(t) THEN regr_slope({}, t - now) END",
    "since": "any_value(now) - max({})",
    "share above 0": "avg(({} >= 1)::INT)",
}
_RELATIVE_FUNCTIONS = {"above mean": "mean", "above last": "last"}  # subtracted from the main row's own value
_WINDOW_FUNCTIONS = ("rows", "mean", "max", "min", "sum")


@dataclass(frozen=True)
class Aggregate:
    function: str
    operands: tuple[str, ...] = ()  # one column, or two that `operator` combines
    operator: str = ""
    window: int | None = None  # in days, or in periods of a numeric time
    category: str | None = None  # only rows in which this column has the value `level` count
    level: str = ""


def parse_aggregate(name: str, columns: Collection[str]) -> Aggregate | None:
    """Return the aggregate that `name` describes, or None if it is no aggregate of `columns`."""
    for category in columns if " where " in name else ():
        prefix, separator, level = name.partition(f" where {category} is ")
        if separator and (aggregate := parse_aggregate(prefix, columns)):
            return Aggregate(aggregate.function, aggregate.operands, aggregate.operator, None, category, level)
    operand, _, function = name.rpartition(":")
    window = None
    if match := re.fullmatch(rf"({'|'.join(_WINDOW_FUNCTIONS)}) in last (\d+)", function):
        function, window = match[1], int(match[2])
    if not operand and function in _ROW_FUNCTIONS:
        return Aggregate(function, window=window)
    if function not in _COLUMN_FUNCTIONS and function not in _RELATIVE_FUNCTIONS:
        return None
    if operand in columns:
        return Aggregate(function, (operand,), window=window)
    for match in re.finditer(" ([-*]) ", operand):
        operands = operand[: match.start()], operand[match.end() :]
        if all(column in columns for column in operands):
            return Aggregate(function, operands, match[1], window)
    return None


@dataclass
class LinkedRows:
    """The DuckDB view `linked`, which pairs each group of main rows with its visible side rows.

    A group `u` is a distinct key and cutoff. The view also has `is_train`, the cutoff `now`, the side row's time `t`,
    its position `row_index` and the hash `content`.
    """

    connection: "DuckDBPyConnection"
    expressions: dict[str, str]  # the SQL for each column of the side table
    group_indices: Array  # `u` for each main row

    def compute_aggregates(self, names: Iterable[str], codes: Collection[str], main: pd.DataFrame) -> pd.DataFrame:
        """Return a column per name for the rows of `main`. The numeric columns `codes` are treated as categories."""
        names = list(names)
        aggregates_by_category: dict[str | None, dict[str, Aggregate]] = {}
        for name in names:
            aggregate = parse_aggregate(name, self.expressions)
            if aggregate is None:
                raise UserError(f"'{name}' is not an aggregate of the columns {format_values(self.expressions, 20)}.")
            aggregates_by_category.setdefault(aggregate.category, {})[name] = aggregate
        columns = self._aggregate_all_rows(aggregates_by_category.pop(None, {}), codes, main)
        for category, aggregates in aggregates_by_category.items():
            columns |= self._aggregate_by_level(str(category), aggregates)
        return pd.DataFrame({name: columns[name] for name in names}, main.index)

    def _format_query(self, aggregate: Aggregate, codes: Collection[str] = ()) -> str:
        function = _RELATIVE_FUNCTIONS.get(aggregate.function, aggregate.function)
        operand = f" {aggregate.operator} ".join(self.expressions[name] for name in aggregate.operands)
        operand = f"({operand})::VARCHAR" if set(aggregate.operands) & set(codes) else f"({operand})"
        query = (_ROW_FUNCTIONS | _COLUMN_FUNCTIONS)[function].format(operand)
        if function == "last" and aggregate.category is not None:
            query = f"arg_max({operand}, (t, content))"
        if aggregate.window is not None:
            query += f" FILTER (now - t <= {aggregate.window})"
        return query

    def _aggregate_all_rows(
        self, aggregates: dict[str, Aggregate], codes: Collection[str], main: pd.DataFrame
    ) -> dict[str, Array | pd.Categorical]:
        queries = ["u", *(self._format_query(aggregate, codes) for aggregate in aggregates.values())]
        table = self.connection.sql(f"SELECT {', '.join(queries)} FROM linked GROUP BY u").to_arrow_table()
        indices = pd.Index(table.column(0).to_numpy()).get_indexer(self.group_indices)
        columns: dict[str, Array | pd.Categorical] = {}
        for (name, aggregate), result in zip(aggregates.items(), table.columns[1:], strict=True):
            if pa.types.is_string(result.type):
                columns[name] = pd.Categorical(result.to_pandas()).take(indices, allow_fill=True)
                continue
            values = np.append(_round_to_float32(result), np.nan)[indices]
            if aggregate.function == "rows":
                values = np.nan_to_num(values)
            elif aggregate.function in _RELATIVE_FUNCTIONS:
                values = main[aggregate.operands[0]].to_numpy() - values
            columns[name] = values
        return columns

    def _aggregate_by_level(self, category: str, aggregates: dict[str, Aggregate]) -> dict[str, Array]:
        queries = list(dict.fromkeys(map(self._format_query, aggregates.values())))
        levels = list(dict.fromkeys(aggregate.level for aggregate in aggregates.values()))
        self.connection.register("levels", pa.table({"level": levels, "level_index": range(len(levels))}))
        table = self.connection.sql(
            f"SELECT u, level_index, {', '.join(queries)} FROM linked "
            f"JOIN levels ON {self.expressions[category]}::VARCHAR = level GROUP BY u, level_index ORDER BY level_index"
        ).to_arrow_table()
        groups = table.column(0).to_numpy()
        starts = np.searchsorted(table.column(1).to_numpy(), np.arange(len(levels) + 1))
        results = dict(zip(queries, map(_round_to_float32, table.columns[2:]), strict=True))
        columns = {}
        for name, aggregate in aggregates.items():
            level_index = levels.index(aggregate.level)
            rows = slice(starts[level_index], starts[level_index + 1])
            values = np.full(self.group_indices.max() + 1, 0.0 if aggregate.function in ("rows", "sum") else np.nan)
            values[groups[rows]] = results[self._format_query(aggregate)][rows]
            columns[name] = values[self.group_indices]
        return columns


def _round_to_float32(result: pa.ChunkedArray) -> Array:
    """Return `result` at single precision, which hides the order in which DuckDB's threads added it up."""
    values = result.cast(pa.float32(), safe=False).to_numpy().astype(float)
    return np.where(np.isfinite(values), values, np.nan)
