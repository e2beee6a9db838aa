"""Proposes the frequency of a column of times."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stackyard.dataset.forecast import TimeUnit, convert_to_scale, format_frequency, measure_phase

_MIN_PERIODS = 6
_MINUTE = 1 / 1440
_CALENDAR_STEPS = (  # finest first
    *((minutes * _MINUTE, TimeUnit.DAY) for minutes in (1, 5, 10, 15, 20, 30, 60, 120, 180, 240, 360, 480, 720)),
    (1, TimeUnit.DAY),
    (7, TimeUnit.DAY),
    (1 / 3, TimeUnit.MONTH),
    (14, TimeUnit.DAY),
    (1 / 2, TimeUnit.MONTH),
    (1, TimeUnit.MONTH),
    (3, TimeUnit.MONTH),
)
_SAMPLE_TIMES = 20_000


@dataclass(frozen=True)
class FrequencyCandidate:
    frequency: str
    is_aligned: bool = True  # whether the times lie on or near the grid, as opposed to anywhere within their periods


def iter_frequencies(values: pd.Series) -> Iterator[FrequencyCandidate]:
    """Yield the plausible frequencies of the times `values`, best first."""
    distinct = pd.Series(np.sort(values.dropna().unique()))
    if len(distinct) < _MIN_PERIODS:
        return
    if values.dtype.kind != "M":
        yield from _iter_exact_grid(distinct, TimeUnit.NUMBER)
        return
    if np.quantile(np.diff(convert_to_scale(distinct)), 0.1) >= 27:
        yield from _iter_exact_grid(distinct, TimeUnit.MONTH)
    yield from _iter_exact_grid(distinct, TimeUnit.DAY)
    yield from _iter_calendar_grids(values[values >= distinct.iloc[-_SAMPLE_TIMES:].iloc[0]])


def _iter_exact_grid(distinct: pd.Series, unit: TimeUnit) -> Iterator[FrequencyCandidate]:
    """Yield the most frequent gap between the times, if the other gaps are multiples of it."""
    gaps = np.diff(convert_to_scale(distinct, unit))
    mode = float(pd.Series(gaps.round(6)).mode()[0])
    if mode < 0.999 * _MINUTE:
        return
    step = float(np.median(gaps[np.abs(gaps - mode) < 1e-5]))
    for calendar_step, calendar_unit in _CALENDAR_STEPS:
        if unit == calendar_unit and abs(step / calendar_step - 1) < 0.02:  # Late readings blur the gaps.
            step = calendar_step
    multiples = np.round(gaps / step)
    if np.mean((np.abs(gaps / step - multiples) < 0.01) & (multiples > 0)) > 0.9 and np.mean(multiples == 0) < 0.03:
        yield FrequencyCandidate(format_frequency(step, unit))


def _iter_calendar_grids(values: pd.Series) -> Iterator[FrequencyCandidate]:
    """Yield the coarsest calendar step that the times lie near, and the finest with an even number of rows a period."""
    aligned, even = [], []
    for step, unit in _CALENDAR_STEPS:
        times = convert_to_scale(values, unit, min(step, 0.5))
        if not _MIN_PERIODS <= np.ptp(times) / step + 1 <= 30 * len(times):
            continue
        if abs(measure_phase(times, step)) > 0.8:
            aligned.append(FrequencyCandidate(format_frequency(step, unit)))
        counts = np.bincount((np.floor(times / step) - np.floor(times.min() / step)).astype(int))
        # Rows that arrive at random have Poisson counts, for which this mean square is twice the mean count.
        if np.mean(counts > 0) > 0.7 and np.mean(np.diff(counts[1:-1]) ** 2) < counts.mean():
            even.append(FrequencyCandidate(format_frequency(step, unit), is_aligned=False))
    yield from aligned[::-1][:2] + even[:1]
