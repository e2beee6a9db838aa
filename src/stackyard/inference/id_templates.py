"""Infers how the sample's ids are spelled from a row number, or from the columns of a test row."""

import re
from collections.abc import Iterator
from itertools import combinations, islice

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.io.ids import fill_id_template
from stackyard.io.tables import Table

_MAX_LITERAL_LENGTH = 8
_MAX_CANDIDATES = 200


def infer_number_template(ids: pd.Series) -> tuple[str, int] | None:
    """Return the template and the first number, if `ids` are consecutive numbers in any order within a fixed text."""
    parts = ids.astype("str").str.extract(r"^([^\d{}]*)(\d{1,18})([^\d{}]*)$")
    if parts[1].hasnans or parts[0].nunique() > 1 or parts[2].nunique() > 1:
        return None
    numbers = parts[1].astype("int64")
    if not numbers.is_unique or numbers.max() - numbers.min() != len(ids) - 1:
        return None
    first_digits = parts[1][numbers.idxmin()]
    field = "{}" if first_digits == str(numbers.min()) else f"{{:0{len(first_digits)}}}"
    return f"{parts[0].iloc[0]}{field}{parts[2].iloc[0]}", int(numbers.min())


def infer_column_template(ids: pd.Series, test: Table) -> str | None:
    """Return a template such as {store}_{date} that gives every test row a distinct id, and covers `ids`."""
    texts = ids.astype("str")
    columns = {name: test.get_text(name) for name in test.columns if not re.search(r"[{}]", name)}
    for template in islice(_iter_templates(texts.iloc[0], columns), _MAX_CANDIDATES):
        filled = fill_id_template(template, test)
        if filled.is_unique and texts.isin(filled).all():
            return template
    return None


def _iter_templates(example: str, columns: dict[str, pd.Series]) -> Iterator[str]:
    """Yield each template that spells `example` from the values of one row, with short literal texts between them."""
    if re.search(r"[{}]", example):
        return
    bounds = {0, len(example), *(edge for word in re.finditer(r"\d+|[^\W\d_]+", example) for edge in word.span())}
    pieces = {example[start:end] for start, end in combinations(sorted(bounds)[:40], 2)}
    values = {name: sorted(set(cells[cells.isin(pieces)]), key=len, reverse=True) for name, cells in columns.items()}

    def extend_template(template: str, rest: str, used: frozenset[str], rows: Array | bool) -> Iterator[str]:
        for offset in range(min(len(rest), _MAX_LITERAL_LENGTH + 1)):
            for name in (name for name in values if name not in used):
                for value in filter(rest[offset:].startswith, values[name]):
                    matching_rows = rows & np.asarray(columns[name] == value)
                    if matching_rows.any():
                        extended = f"{template}{rest[:offset]}{{{name}}}"
                        yield from extend_template(extended, rest[offset + len(value) :], used | {name}, matching_rows)
            if rest[offset].isdigit():  # A literal text has no digits.
                return
        if used and len(rest) <= _MAX_LITERAL_LENGTH:
            yield template + rest

    yield from extend_template("", example, frozenset(), True)
