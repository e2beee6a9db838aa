"""Bounds on a numeric column, so that one outlier cannot dominate a model that extrapolates."""

import math
from dataclasses import dataclass

import numpy as np

from stackyard.arrays import Array

_RANGE_MARGIN = 0.5  # A new value may exceed the training range by this share of it.
# The others are multiples of the width of the central 90% of the training values.
_SHORT_TAIL_WIDTHS = 2  # A column has short tails if its values, apart from outliers, are within this distance.
_OUTLIER_WIDTHS = 8  # In such a column, a value beyond this distance is a typo or a placeholder.
_TREND_WIDTHS = 10  # A trend may continue for this distance.


@dataclass(frozen=True)
class Bounds:
    low: float = -np.inf
    high: float = np.inf
    lower_outlier_threshold: float = -np.inf
    upper_outlier_threshold: float = np.inf

    def clip_values(self, values: Array) -> Array:
        """Return `values` clipped to [`low`, `high`], with NaN for those beyond the outlier thresholds."""
        clipped = values.clip(self.low, self.high)
        if math.isfinite(self.lower_outlier_threshold) or math.isfinite(self.upper_outlier_threshold):
            clipped[(values < self.lower_outlier_threshold) | (values > self.upper_outlier_threshold)] = np.nan
        return np.asarray(clipped)


def get_quantiles(sorted_values: Array, shares: Array | list[float]) -> Array:
    """Return the elements of `sorted_values` that are nearest to the quantiles `shares`."""
    return np.asarray(sorted_values[(np.asarray(shares) * (len(sorted_values) - 1)).round().astype(int)])


def find_bounds(values: Array, sorted_sample: Array, is_trend: bool) -> Bounds:
    """Return the bounds of the training `values`, of which `sorted_sample` is a sample without NaN."""
    lowest, low, high, highest = get_quantiles(sorted_sample, [0.005, 0.05, 0.95, 0.995])
    width = high - low
    if is_trend and width:
        return Bounds(-np.inf, np.inf, low - _TREND_WIDTHS * width, high + _TREND_WIDTHS * width)
    thresholds, inliers = (-np.inf, np.inf), values
    if width and _has_short_tails(sorted_sample, low, high):
        thresholds = low - _OUTLIER_WIDTHS * width, high + _OUTLIER_WIDTHS * width
        inliers = values[(values >= thresholds[0]) & (values <= thresholds[1])]
    minimum, maximum = np.fmin.reduce(inliers, initial=np.inf), np.fmax.reduce(inliers, initial=-np.inf)
    if minimum > maximum:
        return Bounds()
    max_distance = _OUTLIER_WIDTHS * (highest - lowest) or np.inf  # This limits a long tail too.
    minimum, maximum = max(minimum, lowest - max_distance), min(maximum, highest + max_distance)
    margin = _RANGE_MARGIN * (maximum - minimum)
    return Bounds(minimum - margin, maximum + margin, *thresholds)


def _has_short_tails(sorted_sample: Array, low: float, high: float) -> bool:
    if np.count_nonzero(np.diff(sorted_sample)) < 20:
        return False  # So few distinct values, as in a count that is usually 0 or 1, do not show the tails.
    distances = np.maximum(low - sorted_sample, sorted_sample - high) / (high - low)
    return not ((distances > _SHORT_TAIL_WIDTHS) & (distances <= _OUTLIER_WIDTHS)).any()


def has_trend(values: Array, times: Array) -> bool:
    """Return whether the median of the latest third of `values` is outside the central 90% of the earliest third."""
    stride = math.ceil(len(times) / 5_000)
    ordered = values[::stride][np.argsort(times[::stride], kind="stable")]
    ordered = ordered[~np.isnan(ordered)]
    if len(ordered) < 9:
        return False
    early, _, late = np.array_split(ordered, 3)
    low, high = np.quantile(early, [0.05, 0.95])
    return not low <= np.median(late) <= high
