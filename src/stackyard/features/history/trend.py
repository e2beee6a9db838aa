"""Limits the extrapolation of a trend to what the history confirms."""

import numpy as np

from stackyard.arrays import Array
from stackyard.features.history.keys import PERIOD, SERIES, get_codes
from stackyard.features.history.lags import History

_MAX_WINDOWS = 8
_MAX_REMOVED_SHARE = 0.75
_CONFIRMING_YEARS = 3  # They show two changes, the second of which can confirm the first.


def measure_trend_agreement(history: History, window: int) -> float:
    """Return how far the changes between successive means of `window` periods agree, from 0 to 1.

    It is 1 if each series changes by the same amount every time, and 0 if fewer than two changes are known.
    """
    window *= max((history.origin + 1) // (_MAX_WINDOWS * window), 1)
    ends = np.arange(history.origin, window - 2, -window)
    series = np.arange(history.target.series_count)
    means = np.array([history.target.compute_mean(series, np.full(len(series), end), window) for end in ends])
    scales = history.compute_scale(history.target, series, np.full(len(series), history.origin))
    changes = np.diff(means.reshape(len(ends), len(series)) / scales, axis=0)
    changes = changes[:, np.isfinite(changes).sum(axis=0) >= 2]
    if not np.nan_to_num(changes).any():
        return 0.0
    return float(np.sum(np.nanmean(changes, axis=0) ** 2) / np.sum(np.nanmean(changes**2, axis=0)))


def compute_unconfirmed_share(period_count: int, max_lead: int, year_periods: float) -> float:
    """Return the share of past growth that must not be extrapolated. It is 0 unless just one yearly change is known.

    One change may as well be a step as a trend, and a model that learns it repeats it. The share grows with `max_lead`:
    growth since last year says much about the next weeks, and little about the next year.
    """
    if not year_periods < period_count < _CONFIRMING_YEARS * year_periods:
        return 0.0
    return _MAX_REMOVED_SHARE * min(max_lead / year_periods, 1) ** 4


def remove_unconfirmed_growth(history: History, keys: Array, y: Array) -> Array:
    """Return `y` with its earlier years moved towards the level of the last, by `compute_unconfirmed_share`."""
    layout, year = history.layout, history.layout.year
    strength = compute_unconfirmed_share(history.origin + 1, layout.gap + layout.horizon, year)
    if not strength:
        return y
    values = history.target.values[:, ::-1]  # The latest period comes first.
    series, ages = get_codes(keys, SERIES), history.origin - get_codes(keys, PERIOD)
    for start in range(year, history.origin + 1, year):
        earlier = values[:, start : start + year]
        later = values[:, start - year : start - year + earlier.shape[1]]
        is_paired = ~np.isnan(earlier + later)
        earlier_sums, later_sums = (np.where(is_paired, part, 0).sum(axis=1) for part in (earlier, later))
        if layout.is_logarithm:
            changes = (later_sums - earlier_sums) / (is_paired.sum(axis=1) + 1)
            y = np.where(ages >= start, y + strength * changes[series], y)
        else:
            is_positive = (earlier_sums > 0) & (later_sums > 0) & ~(earlier < -history.floor).any(axis=1)
            ratios = np.divide(later_sums, earlier_sums, out=np.ones(len(values)), where=is_positive).clip(0.5, 2)
            y = np.where(ages >= start, y * ratios[series] ** strength, y)
    return y
