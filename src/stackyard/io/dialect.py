"""The layout of a file's cells, and the detection of its header."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stackyard.io.missing import MISSING

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")


@dataclass(frozen=True)
class Dialect:
    """The fields of the same names in `TableSchema`. A reader detects those that are None, and reports them."""

    sheets: tuple[str, ...] | None = None
    encoding: str | None = None
    separator: str | None = None
    quoting: bool | None = None
    skip_rows: int | None = None
    header: bool | None = None
    names: tuple[str, ...] | None = None
    verbatim: bool = False


def has_header(rows: Sequence[Sequence[str]]) -> bool:
    """Return False only if the cells of `rows[0]` resemble the cells below them, and none contradicts that."""
    if len(rows) < 4:
        return True
    similar_count = undecided_count = 0
    numbers = []
    for first, *others in zip(*rows, strict=False):
        first, cells = first.strip(), [cell.strip() for cell in others if cell.strip().lower() not in MISSING]
        if first.lower() in MISSING:
            continue
        if cells and _NUMBER.fullmatch(first):
            numbers.append(float(first.replace(",", ".")))
            similar_count += any(map(_NUMBER.fullmatch, cells))
        elif _mask_digits(first) in map(_mask_digits, cells):
            similar_count += first != _mask_digits(first)  # A word that recurs may be a repeated header.
        elif (
            len(set(cells)) < len(cells) / 2 or np.mean([bool(_NUMBER.fullmatch(cell)) for cell in cells or "0"]) > 0.9
        ):
            return True
        elif len(first) <= 30:
            undecided_count += 1
    return similar_count <= 2 * undecided_count or _is_label_sequence(numbers)


def get_column_names(dialect: Dialect, first_row: Sequence[str]) -> list[str]:
    if dialect.names:
        if len(dialect.names) != len(first_row):
            raise ValueError(f"it has {len(first_row)} columns, and the schema lists {len(dialect.names)} names")
        return list(dialect.names)
    if dialect.header:
        return list(first_row)
    return [f"column_{number}" for number in range(1, len(first_row) + 1)]


def _mask_digits(cell: str) -> str:
    return re.sub(r"\d+", "#", cell)


def _is_label_sequence(numbers: list[float]) -> bool:
    """Return whether `numbers` look like column labels: 0, 1, 2, or years, or a long sorted run of wavelengths."""
    steps = np.diff(numbers)
    if len(steps) >= 7:
        return bool((steps > 0).all() or (steps < 0).all())
    are_years = all(number in range(1800, 2101) for number in numbers) and (steps != 0).all()
    return len(steps) > 0 and bool(are_years or (steps == 1).all())
