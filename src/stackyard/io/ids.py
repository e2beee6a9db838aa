"""Reads row ids without changing their spelling, and matches them between files."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.errors import UserError, make_unknown_error
from stackyard.io.spelling import fold_spelling
from stackyard.io.tables import Table

TEMPLATE_FIELD = re.compile(r"\{([^{}]*)\}")
_TOTAL_LABELS = ("total", "totals", "sum", "grand total")


def read_ids(table: Table, name: str) -> pd.Series:
    """Return integers if that loses nothing, and otherwise text, so that 007 stays 007."""
    text = table.get_text(name)
    if (text == "").any() or text.iloc[-1].lower().rstrip(":") in _TOTAL_LABELS:
        raise UserError(
            f"{table.source} has a row with no id in column '{name}'. "
            "Fill it in or, if it is a note or a total, remove it."
        )
    return convert_ids(text)


def convert_ids(text: pd.Series) -> pd.Series:
    are_integers = text.str.fullmatch(r"0|-?[1-9]\d{0,17}").all()
    return text.astype("int64[pyarrow]").astype("int64") if are_integers else text


def join_columns(table: Table, names: list[str]) -> pd.Series:
    """Return one text per row for an id that consists of the columns `names`."""
    first, *others = (fold_spelling(table.get_text(table.require_column(name))) for name in names)
    return first.str.cat(others, sep="\x1f") if others else first


def fill_id_template(template: str, table: Table, first_id: int = 0) -> pd.Series:
    """Return `template` for each row. `{name}` is a column, `{}` the row number from `first_id`; `{:04}` pads it."""
    ids = pd.Series("", range(table.row_count), dtype="str")
    for index, part in enumerate(TEMPLATE_FIELD.split(template)):
        if index % 2 == 0:
            ids += part
        elif re.fullmatch(r"(:0\d\d?)?", part):
            ids += pd.Series(first_id + np.arange(table.row_count)).astype("str").str.zfill(int(part[1:] or 0))
        elif name := table.find_column(part):
            ids += table.get_text(name)
        else:
            raise make_unknown_error(f"column in {table.source} for the id '{template}' named", part, table.columns)
    return ids


def find_id_indices(query_ids: pd.Series, known_ids: pd.Series) -> Array:
    """Return the index in `known_ids` of each of `query_ids`, or -1.

    Repeated ids pair up in order. Spellings such as 7, 007, 7.0 and row_7 match if that merges no two ids.
    """
    best = np.full(len(query_ids), -1)
    for known, queries in zip(
        _iter_spellings(known_ids, query_ids), _iter_spellings(query_ids, known_ids), strict=True
    ):
        if not (known.is_unique and queries.is_unique):
            if known.nunique() < known_ids.nunique() or queries.nunique() < query_ids.nunique():
                continue
            known, queries = (pd.MultiIndex.from_arrays([ids, ids.groupby(ids).cumcount()]) for ids in (known, queries))
        index = known if isinstance(known, pd.Index) else pd.Index(known)
        indices = np.asarray(index.get_indexer(queries))
        if (indices >= 0).sum() > (best >= 0).sum():
            best = indices
        if (best >= 0).all():
            break
    return best


def _iter_spellings(ids: pd.Series, other_ids: pd.Series) -> Iterator[pd.Series]:
    """Yield `ids` in three spellings, from the strictest to the loosest."""
    yield ids if ids.dtype == other_ids.dtype else ids.astype("str")
    folded = fold_spelling(ids.astype("str")).str.replace(r"^0+(\d+)$", r"\1", regex=True)
    yield folded
    parts = folded.str.extract(r"^(\D*)0*(\d+)$")
    has_integer_side = "i" in (ids.dtype.kind, other_ids.dtype.kind)  # train_7 is not test_7.
    has_one_prefix = parts[0].nunique(dropna=False) == 1 and not parts[1].hasnans
    yield parts[1] if has_integer_side and has_one_prefix else folded
