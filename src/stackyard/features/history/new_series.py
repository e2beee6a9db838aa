"""Predicts a series that has no past from the groups that it belongs to."""

import numpy as np

from stackyard.arrays import Array
from stackyard.features.history.keys import PERIOD, SERIES, get_codes
from stackyard.features.history.lags import History
from stackyard.features.history.panel import find_same_phase

_BACKFITTING_ROUNDS = 20
_PENALTY = 0.05  # in series


class GroupEffects:
    """A ridge regression of the recent level of each series on its groups, plus the season of all series."""

    def __init__(self, history: History, keys: Array) -> None:
        keys = keys[np.unique(keys[:, SERIES], return_index=True)[1]]
        self.window = history.medium if history.layout.cycle > 1 else max(history.layout.year, history.medium)
        levels = history.target.compute_mean(get_codes(keys, SERIES), np.full(len(keys), history.origin), self.window)
        keys, levels = keys[~np.isnan(levels)], levels[~np.isnan(levels)]
        self.is_multiplicative = not history.layout.is_logarithm and bool((levels > history.floor).all())
        if self.is_multiplicative:
            levels = np.log(levels)
        self.intercept = float(levels.mean())
        residuals = levels - self.intercept
        groups = [get_codes(keys, column) + 1 for column in history.layout.parents]  # Code 0 is an unknown group.
        self.effects = [np.zeros(codes.max() + 1) for codes in groups]
        for _ in range(_BACKFITTING_ROUNDS):
            for codes, effects in zip(groups, self.effects, strict=True):
                residuals += effects[codes]
                effects[:] = np.bincount(codes, residuals) / (np.bincount(codes) + _PENALTY)
                residuals -= effects[codes]

    def predict(self, history: History, keys: Array) -> Array:
        levels = np.full(len(keys), self.intercept)
        for column, effects in zip(history.layout.parents, self.effects, strict=True):
            codes = get_codes(keys, column) + 1
            levels += effects[np.where(codes < len(effects), codes, 0)]
        total, codes, origins = history.parents[-1], np.zeros(len(keys), np.int64), np.full(len(keys), history.origin)
        periods, mean = get_codes(keys, PERIOD), total.compute_mean(codes, origins, self.window)
        season = np.zeros(len(keys))
        if history.layout.cycle > 1:
            season = history.compute_cycle_effect(total, codes, periods, origins)
        elif history.layout.year:
            season = total.get_values(codes, find_same_phase(periods, origins, history.layout.year)) - mean
        if self.is_multiplicative:
            return np.asarray(np.exp(levels) * (1 + np.nan_to_num(season / mean)))
        return np.asarray(levels + np.nan_to_num(season))
