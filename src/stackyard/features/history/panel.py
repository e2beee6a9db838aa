"""A matrix of series by periods, with cumulative sums so that the mean of any window takes constant time."""

from enum import Enum, auto
from functools import cached_property

import numpy as np

from stackyard.arrays import Array


class Term(Enum):
    """What a window averages."""

    PRESENCE = auto()
    VALUE = auto()
    SQUARE = auto()
    MAGNITUDE = auto()


class Panel:
    """Each method takes arrays of series and periods. A series or period that the panel lacks gives NaN."""

    def __init__(self, series: Array, periods: Array, values: Array, period_count: int) -> None:
        is_valid = (series >= 0) & (periods >= 0) & ~np.isnan(values)
        self.series_count, self.period_count = int(series.max()) + 1, period_count
        cells, size = series[is_valid] * period_count + periods[is_valid], (self.series_count + 1) * period_count
        with np.errstate(invalid="ignore"):
            means = np.bincount(cells, values[is_valid], size) / np.bincount(cells, minlength=size)
        self.values = means.reshape(-1, period_count)  # The last row stands for unknown series.
        self._cumulative_sums: dict[tuple[Term, int], Array] = {}

    def get_values(self, series: Array, periods: Array) -> Array:
        is_inside = (periods >= 0) & (periods < self.period_count)
        return np.where(is_inside, self.values[self._get_rows(series), self._clip_periods(periods)], np.nan)

    def get_last_periods(self, series: Array, end: Array) -> Array:
        """Return the latest period up to `end` that has a value, or -1."""
        return np.where(end < 0, -1, self._last_periods[self._get_rows(series), self._clip_periods(end)])

    def get_last_values(self, series: Array, end: Array) -> Array:
        return self.get_values(series, self.get_last_periods(series, end))

    def compute_mean(self, series: Array, end: Array, count: int, stride: int = 1, term: Term = Term.VALUE) -> Array:
        """Return the mean of `term` over `count` periods that are `stride` apart and stop at `end`."""
        counts, totals = self._get_cumulative_sums(Term.PRESENCE, stride), self._get_cumulative_sums(term, stride)
        offsets = self._get_rows(series) * counts.shape[1]
        last_column = self.period_count - 1 + stride
        stop = offsets + (end + stride).clip(0, last_column)
        start = offsets + (end + stride - count * stride).clip(0, last_column)
        counts, totals = counts.ravel(), totals.ravel()
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.asarray((totals[stop] - totals[start]) / (counts[stop] - counts[start]))

    def compute_std(self, series: Array, end: Array, count: int) -> Array:
        mean_squares = self.compute_mean(series, end, count, term=Term.SQUARE)
        return np.sqrt(np.maximum(mean_squares - self.compute_mean(series, end, count) ** 2, 0))

    def _get_rows(self, series: Array) -> Array:
        return np.where((series < 0) | (series > self.series_count), self.series_count, series)

    def _clip_periods(self, periods: Array) -> Array:
        return np.asarray(periods.clip(0, self.period_count - 1))

    @cached_property
    def _last_periods(self) -> Array:
        periods = np.where(np.isnan(self.values), -1, np.arange(self.period_count, dtype=np.int32))
        return np.maximum.accumulate(periods, axis=1)

    def _get_cumulative_sums(self, term: Term, stride: int) -> Array:
        if (term, stride) not in self._cumulative_sums:
            terms = np.nan_to_num(self.values)
            if term == Term.PRESENCE:
                terms = (~np.isnan(self.values)).astype(float)
            elif term == Term.SQUARE:
                terms = terms**2
            elif term == Term.MAGNITUDE:
                terms = np.abs(terms)
            padded = np.pad(terms, ((0, 0), (stride, -self.period_count % stride)))
            sums = padded.reshape(len(padded), -1, stride).cumsum(axis=1)
            self._cumulative_sums[term, stride] = sums.reshape(len(padded), -1)
        return self._cumulative_sums[term, stride]


def find_same_phase(periods: Array, origins: Array, cycle: int) -> Array:
    """Return the latest period up to each of `origins` that is a whole number of cycles before `periods`."""
    return np.asarray(periods - cycle * np.maximum(-(-(periods - origins) // cycle), 1))


def coalesce(*candidates: Array) -> Array:
    """Return the first of `candidates` that is not NaN, element by element."""
    result = candidates[0]
    for fallback in candidates[1:]:
        result = np.where(np.isnan(result), fallback, result)
    return result
