"""Finds the columns that identify the series of a forecast."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.dataset.series import combine_hashes, hash_series, hash_series_column

_SEARCHED_ROWS = 60_000
_MAX_COLUMNS = 6
_UNIQUE = 0.99  # the share of rows that are alone in their (series, period) cell, if there are no duplicates
_NEARLY_UNIQUE = 0.85
_MIN_FILL = 0.25
_MIN_FILL_IF_INEXACT = 0.6  # Events that arrive at random fill this many cells only if a third of them collide.


@dataclass(frozen=True)
class PanelShape:
    """How the rows of a table occupy the grid of series by periods."""

    unique_share: float  # occupied cells per row
    fill: float  # the share of cells that are occupied, between the first and the last row of each series
    mean_length: float  # rows per series
    cells_per_row: float  # of the whole grid

    def is_panel(self, is_aligned: bool) -> bool:
        """Return whether the rows are series with one row a period, as opposed to dated events."""
        min_fill = _MIN_FILL if is_aligned and self.unique_share >= _UNIQUE else _MIN_FILL_IF_INEXACT
        is_dense = self.fill >= min_fill and self.mean_length >= 5 and self.cells_per_row <= 30
        return is_dense and self.unique_share >= _NEARLY_UNIQUE


def measure_panel(frame: pd.DataFrame, series: tuple[str, ...], periods: Array) -> PanelShape:
    is_dated = periods >= 0
    keys, periods = hash_series(frame, series)[is_dated], periods[is_dated]
    spans = pd.Series(periods).groupby(keys).agg(["min", "max"])
    cell_count = len(pd.unique(combine_hashes([keys, periods.astype(np.uint64)], len(keys))))
    return PanelShape(
        unique_share=cell_count / len(periods),
        fill=cell_count / (spans["max"] - spans["min"] + 1).sum(),
        mean_length=len(periods) / len(spans),
        cells_per_row=len(spans) * (periods.max() + 1) / len(periods),
    )


def find_series_columns(frame: pd.DataFrame, periods: Array, candidates: list[str]) -> tuple[str, ...] | None:
    """Return the fewest of `candidates` that leave one row per series and period, apart from a few duplicates."""
    first_period = max(min(np.sort(periods)[-_SEARCHED_ROWS:][0], periods.max() - 8), 0)
    rows = np.flatnonzero(periods >= first_period)
    period_hashes = periods[rows].astype(np.uint64)
    hashes = {}
    for name in candidates:
        values = frame[name].iloc[rows]
        is_discrete = values.dtype.kind != "M" and not (values.dtype.kind == "f" and (values % 1 > 0).any())
        if is_discrete and 1 < values.nunique(dropna=False) <= len(rows) / min(3, len(np.unique(period_hashes))):
            hashes[name] = hash_series_column(values)

    def count_series_and_cells(names: list[str]) -> tuple[int, int]:
        keys = combine_hashes((hashes[name] for name in names), len(rows))
        return len(pd.unique(keys)), len(pd.unique(combine_hashes([keys, period_hashes], len(rows))))

    selected: list[str] = []
    series_count, cell_count = count_series_and_cells(selected)
    while cell_count < _UNIQUE * len(rows) and len(selected) < min(len(hashes), _MAX_COLUMNS):
        # A series column multiplies the occupied cells as much as the series. Any other column scatters them.
        counts = {name: count_series_and_cells([*selected, name]) for name in hashes if name not in selected}
        best = max(counts, key=lambda name: counts[name][1] ** 2 / counts[name][0])
        resolves_duplicates = counts[best][1] - cell_count > 0.3 * (len(rows) - cell_count)
        if cell_count >= _NEARLY_UNIQUE * len(rows) and (
            counts[best][0] > 1.5 * series_count or not resolves_duplicates
        ):
            break
        selected.append(best)
        series_count, cell_count = counts[best]
    if cell_count < _NEARLY_UNIQUE * len(rows):
        return None
    for name in list(selected):
        others = [other for other in selected if other != name]
        if count_series_and_cells(others)[1] >= min(_UNIQUE * len(rows), cell_count):
            selected = others
    return tuple(sorted(selected))
