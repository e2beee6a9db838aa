"""Infers which further columns can be derived from a table's cells."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from stackyard.dataset.columns import Column, ColumnReader
from stackyard.dataset.derived_columns import check_depth
from stackyard.dataset.holidays import is_country_column
from stackyard.inference.time.date_columns import infer_derived_dates
from stackyard.io import nested, quantities
from stackyard.io.dates import is_date_column
from stackyard.schema.kinds import ColumnKind
from stackyard.schema.tables import Derivation, DerivedColumn, TableSchema

_SAMPLE_SIZE = 1_000
_MAX_PLAIN_LABELS = 40  # So few labels, such as `shop 7`, are learned as levels. Their numbers are arbitrary.
_LATITUDE, _LONGITUDE = r"lat(?:itude)?", r"(?:longitude|long|lon|lng)"


def infer_derivations(
    stated: TableSchema,
    reader: ColumnReader,
    columns: dict[str, Column],
    train: pd.DataFrame,
    test: pd.DataFrame | None,
) -> TableSchema:
    """Return `stated` with `dates` and `derived` filled in. `columns` describes the columns of `train`."""
    dates, derived = stated.dates, stated.derived
    if dates is None:
        names = [name for name, column in columns.items() if column.kind != ColumnKind.ID]
        dates = tuple(infer_derived_dates(train[names], None if test is None else test[names]))
    if derived is None:
        derived = tuple(_find_derived_columns(reader, columns, train))
    return replace(stated, dates=dates, derived=derived)


def _find_derived_columns(reader: ColumnReader, columns: dict[str, Column], frame: pd.DataFrame) -> list[DerivedColumn]:
    sample = frame.iloc[:: -(-len(frame) // _SAMPLE_SIZE)]
    derived = []
    for name, column in columns.items():
        if column.is_zoned:
            derived.append(DerivedColumn(Derivation.LOCAL_HOUR, (name,)))
        elif column.levels is not None and len(column.levels) > 1:
            cells = sample[name].dropna().astype("str").reset_index(drop=True)
            derived += _find_nested(reader, name, cells) or _find_numbers(
                name, cells, column.levels, frame[name].count()
            )
    dates = [name for name, column in columns.items() if column.kind == ColumnKind.DATE]
    if len(dates) == 1:
        categories = [name for name, column in columns.items() if column.kind == ColumnKind.CATEGORY]
        countries = [name for name in categories if is_country_column(name, columns[name].levels)]
        derived += [DerivedColumn(Derivation.HOLIDAYS, (dates[0], name)) for name in countries[:1]]
    clocks = [item.columns[0] for item in derived if item.kind == Derivation.CLOCK]
    derived += [DerivedColumn(Derivation.CLOCK, pair) for pair in combinations(clocks[:5], 2)]
    points = list(_find_coordinates(sample, columns))[:4]
    derived += [DerivedColumn(Derivation.COORDINATES, point) for point in points]
    derived += [DerivedColumn(Derivation.COORDINATES, start + end) for start, end in combinations(points, 2)]
    return derived


def _find_nested(reader: ColumnReader, name: str, cells: pd.Series) -> list[DerivedColumn]:
    if not cells.str.match(r"[\[{]").mean() > 0.8:
        return []
    check_depth(reader, name, cells)
    if np.mean([nested.parse_cell(cell) is not None for cell in cells[:50]]) <= 0.8:
        return []
    kinds = {}
    for field, values in nested.read_fields(cells.drop_duplicates(), nested.find_common_fields(cells)).items():
        present = values.dropna().astype("str")
        if pd.to_numeric(values, errors="coerce").count() >= 0.9 * len(present) and not field.endswith("items"):
            kinds[field] = ColumnKind.NUMBER
        else:
            kinds[field] = ColumnKind.DATE if is_date_column(present) else ColumnKind.CATEGORY
    return [DerivedColumn(Derivation.NESTED, (name,), replaces_column=True, fields=kinds)]


def _find_numbers(name: str, cells: pd.Series, levels: pd.Index, row_count: int) -> list[DerivedColumn]:
    """Return the derivation for cells that are times of day, durations, or numbers with units, prefixes or ranges."""
    if len(levels) < 5 or not cells.str.contains(r"\d").mean() >= 0.5 or cells.str.len().mean() > 40:
        return []
    if quantities.parse_clock_hours(cells).notna().mean() >= 0.8:
        return [DerivedColumn(Derivation.CLOCK, (name,), replaces_column=True)]
    family = quantities.find_unit_family(cells)
    shares = quantities.compute_shapes(cells).value_counts(normalize=True)
    if family is not None:  # `2h 50m` has a number for each unit.
        amount_share = shares[shares.index.str.count("#").isin(range(1, 10))].sum()
    else:
        number_counts = [1, 2] if _holds_ranges(cells) else [1]
        amount_share = shares[shares.index.str.count("#").isin(number_counts)].iloc[:5].sum()
    usual_shape = shares.index[0]
    is_label = family is None and bool(re.match(r"[^\W\d]", usual_shape))  # such as `location 118`
    if amount_share < (0.5 if usual_shape == "#" else 0.8) or (is_label and len(levels) <= _MAX_PLAIN_LABELS):
        return []
    replaces_column = len(levels) > row_count / 20 and not is_label  # Levels that recur are informative themselves.
    return [
        DerivedColumn(Derivation.QUANTITY, (name,), replaces_column, family, usual_shape if len(shares) > 1 else None)
    ]


def _holds_ranges(cells: pd.Series) -> bool:
    ends = cells.str.extract(f"({quantities.NUMBER}){quantities.RANGE_SEPARATOR}({quantities.NUMBER})").dropna()
    low, high = (ends[side].str.replace(",", "").astype(float) for side in (0, 1))
    return bool(len(ends) and (high >= low).mean() > 0.95)


def _find_coordinates(sample: pd.DataFrame, columns: dict[str, Column]) -> Iterator[tuple[str, str]]:
    latitudes = _find_angles(_LATITUDE, 90, sample, columns)
    longitudes = _find_angles(_LONGITUDE, 360, sample, columns)
    yield from ((name, longitudes[rest]) for rest, name in latitudes.items() if rest in longitudes)


def _find_angles(word: str, limit: int, sample: pd.DataFrame, columns: dict[str, Column]) -> dict[str, str]:
    """Return the numeric columns within ±`limit` whose name contains `word`, by the rest of their name."""
    pattern, matches = re.compile(rf"(?<![a-z]){word}(?![a-z])"), {}
    for name, column in columns.items():
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
        is_named = column.kind == ColumnKind.NUMBER and pattern.search(words)
        if is_named and sample[name].dropna().between(-limit, limit).mean() >= 0.99:
            matches[pattern.sub("", words)] = name
    return matches
