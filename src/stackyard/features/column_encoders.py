"""Encoders of a single column, which write into their columns of a dense matrix."""

import math
from itertools import pairwise

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.config.models import Encoding
from stackyard.features.base import CategoryEncoder, FoldTarget, TargetMeans
from stackyard.features.bounds import Bounds, find_bounds, get_quantiles, has_trend

MAX_CODED_LEVELS = 16  # A category with more levels is represented by its count and its target encoding.
_MAX_INDICATORS = 32
_MAX_MAGNITUDE = 1e30  # within the range of float32
_CODE_ENCODINGS = (Encoding.CODES, Encoding.LEVELS)
_ROBUST_ENCODINGS = (Encoding.ROBUST, Encoding.RAMPS)


def sample_sorted_values(values: Array) -> Array:
    """Return a sorted sample of `values` without NaN, or a single zero if it would be empty."""
    sample = np.sort(values[:: math.ceil(len(values) / 20_000)])
    sample = sample[: np.searchsorted(sample, np.nan)]
    return sample if len(sample) else np.zeros(1)


class NumberColumnEncoder:
    """Writes the scaled value, then its ramps under `Encoding.RAMPS`, then a missing-value indicator if needed."""

    bounds: Bounds | None = None  # Trees do not extrapolate, and need no bounds.
    uses_square_root = False
    centre: float
    scale: float

    def __init__(self, column: pd.Series, encoding: Encoding, is_clock: bool, times: Array | None) -> None:
        values = column.to_numpy(float)
        self.encoding = encoding
        self.uses_square_root = encoding == Encoding.ROOTS and not is_clock and not (values < 0).any()
        if self.uses_square_root:
            values = np.sqrt(values)
        sample = sample_sorted_values(values)
        self.has_missing_indicator = False
        if encoding not in _CODE_ENCODINGS:
            self.bounds = find_bounds(values, sample, is_clock or (times is not None and has_trend(values, times)))
            values = self.bounds.clip_values(values)
            sample = sample_sorted_values(values)
            self.has_missing_indicator = bool(np.isnan(values).any())
        self._fit_scaling(values, sample)
        self.knots = sample[:1]
        if encoding == Encoding.RAMPS and len(knots := np.unique(get_quantiles(sample, np.linspace(0, 1, 13)))) > 2:
            self.knots = knots
        self.knots = self.knots.copy()  # A view would retain the whole sample.
        self.width = len(self.knots) + self.has_missing_indicator

    def _fit_scaling(self, values: Array, sample: Array) -> None:
        low, self.median, high = get_quantiles(sample, [0.25, 0.5, 0.75])
        if self.encoding in (Encoding.SCALED, Encoding.ROOTS) and not np.isnan(values).all():
            self.centre, self.scale = np.nanmean(values), np.nanstd(values) or 1.0
        elif self.encoding in _ROBUST_ENCODINGS:
            min_scale = sample.std() if high == low else sample.std() / 4
            self.centre, self.scale = self.median, max((high - low) / 1.35, min_scale) or 1.0
        else:
            # Values are unchanged, except that float32 would merge close timestamps, and forests merge tiny numbers.
            spread = (high - low) or (sample[-1] - sample[0]) or 1.0
            self.centre = self.median if abs(self.median) > 1000 * spread else 0.0
            self.scale = spread if spread < 1e-3 else 1.0

    def get_bounded_values(self, column: pd.Series) -> Array:
        values: Array = column.to_numpy(float)
        if self.uses_square_root:
            values = np.sqrt(values.clip(0))
        return self.bounds.clip_values(values) if self.bounds else values

    def write_columns(self, column: pd.Series, output: Array, target: FoldTarget | None) -> None:
        values = self.get_bounded_values(column)
        if self.encoding not in _CODE_ENCODINGS:
            is_missing = np.isnan(values)
            if is_missing.any():
                values = np.where(is_missing, self.median, values)
            if self.has_missing_indicator:
                output[:, -1] = is_missing
        scaled = values
        if self.centre != 0 or self.scale != 1:
            scaled = (values - self.centre) / self.scale
        if self.encoding in _ROBUST_ENCODINGS:
            scaled = scaled.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
            output[:, 0] = scaled / np.sqrt(1 + (scaled * 0.25) ** 2)  # a smooth clip to [-4, 4]
        else:
            scaled.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE, out=output[:, 0])
        for index, (start, end) in enumerate(pairwise(self.knots), 1):
            output[:, index] = ((values - start) / (end - start)).clip(0, 1) - 0.5


class CategoryColumnEncoder:
    """Writes a code or indicators, followed for a high-cardinality column by its log count and target encoding."""

    ranks: Array | None = None  # of the levels by target mean

    def __init__(self, column: pd.Series, encoding: Encoding, target: FoldTarget) -> None:
        self.encoder, self.means = CategoryEncoder(), TargetMeans()
        codes = self.encoder.fit(column)
        counts = self.encoder.counts
        self.is_high_cardinality = bool(np.count_nonzero(counts) > MAX_CODED_LEVELS) and encoding != Encoding.LEVELS
        means = np.bincount(codes, target.signals[:, 0], len(counts)) / (counts + 10)
        self.indicator_codes: Array | None = None
        if encoding not in _CODE_ENCODINGS:
            self.indicator_codes = self._select_indicator_codes(counts, means)
        elif self.is_high_cardinality:
            self.indicator_codes = np.zeros(0, int)
        else:  # A tree that treats codes as numbers can then separate low from high target means in one split.
            self.ranks = np.argsort(np.argsort(means, kind="stable"))
        self.level_width = 1 if self.indicator_codes is None else len(self.indicator_codes)
        self.width = self.level_width + self.is_high_cardinality * (1 + target.signals.shape[1])

    def _select_indicator_codes(self, counts: Array, means: Array) -> Array:
        codes = np.sort(np.lexsort((means, -counts))[:_MAX_INDICATORS])
        if self.is_high_cardinality:
            return np.asarray(codes[counts[codes] >= max(10, 0.005 * counts.sum())])
        codes = codes[counts[codes] > 0]
        return codes[1:] if len(codes) == 2 else codes  # Two levels need one indicator.

    def write_columns(self, column: pd.Series, output: Array, target: FoldTarget | None) -> None:
        """`target` is passed for the training rows, whose target encoding is then fitted out of fold."""
        codes = self.encoder.encode_values(column)
        if self.indicator_codes is None:
            values = codes if self.ranks is None else self.ranks[codes]
            output[:, 0] = np.where(codes == self.encoder.size, np.nan, values)
        else:
            np.equal(codes[:, None], self.indicator_codes, out=output[:, : self.level_width], order="F")
        if self.is_high_cardinality:
            output[:, self.level_width] = np.log(self.encoder.get_counts(codes, is_training=target is not None)) / 3
            if target:
                means = self.means.fit_transform(codes, self.encoder.size, target)
            else:
                means = self.means.transform(codes)
            output[:, self.level_width + 1 :] = means * 2
