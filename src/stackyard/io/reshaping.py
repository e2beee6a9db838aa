"""Turns repeated columns into rows."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stackyard.errors import UserError, format_values
from stackyard.io.missing import MARKERS
from stackyard.io.tables import Table, concatenate_columns, is_text, make_text_column


def match_repeated_columns(names: Iterable[str], pattern: str) -> dict[str, str]:
    """Return the names that match `pattern`, by the text that its one `*` stands for."""
    if pattern.count("*") != 1:
        raise UserError(f"An unpivot pattern needs exactly one *; got '{pattern}'.")
    expression = re.compile("(.+)".join(map(re.escape, pattern.split("*"))))
    return {match[1]: name for name in names if (match := expression.fullmatch(name))}


def unpivot_table(
    table: Table, patterns: Mapping[str, str], index_name: str, keep: Iterable[str] = (), drop_empty: bool = True
) -> Table:
    """Return one row per row of `table` and slot, ordered by slot. The arguments are the fields of `Unpivot`."""
    remaining = [name for name in table.columns if name not in keep]
    sources = {}
    for name in sorted(
        patterns, key=lambda name: -len(patterns[name])
    ):  # `part_id_*` takes its columns before `part_*`.
        sources[name] = match_repeated_columns(remaining, patterns[name])
        if not sources[name]:
            raise UserError(
                f"No column of {table.source} matches '{patterns[name]}'. It has {format_values(remaining)}."
            )
        matched = set(sources[name].values())
        remaining = [column for column in remaining if column not in matched]
    slots = list(dict.fromkeys(slot for name in patterns for slot in sources[name]))
    fixed = {name: cells for name, cells in table.columns.items() if name in (*remaining, *keep)}
    if clashes := fixed.keys() & {index_name, *patterns}:
        raise UserError(f"{table.source} already has the column {format_values(clashes)}. Rename it under `unpivot`.")

    empty = pa.chunked_array([pa.nulls(table.row_count)])
    stacked = {
        name: concatenate_columns([table.columns.get(sources[name].get(slot, ""), empty) for slot in slots])
        for name in patterns
    }
    rows = np.arange(len(slots) * table.row_count)
    if drop_empty:
        rows = rows[~np.logical_and.reduce([_is_missing(cells).to_numpy() for cells in stacked.values()])]
    slot_indices, row_indices = np.divmod(rows, table.row_count)
    columns = {name: cells.take(row_indices) for name, cells in fixed.items()}
    columns[index_name] = make_text_column(slots).take(slot_indices)
    columns |= {name: cells.take(rows) for name, cells in stacked.items()}
    return replace(table, columns=columns, row_count=len(rows))


def _is_missing(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if is_text(cells):
        return pc.is_in(cells, pa.array(["", *MARKERS], cells.type))
    return pc.is_null(cells, nan_is_null=True)
