"""Features of the past of a series. None of them uses a period after the origin of its row."""

from collections.abc import Iterator
from enum import StrEnum

import numpy as np

from stackyard.arrays import Array
from stackyard.features.history.keys import PERIOD, SERIES, SeriesLayout, get_codes
from stackyard.features.history.panel import Panel, Term, coalesce, find_same_phase

type Features = dict[str, Array]


class Anchor(StrEnum):
    """The level from which a forecast starts."""

    LAST = "last"  # the last value
    MEAN = "mean"  # a recent mean, adjusted for the weekday
    YEAR = "year"  # last year's value, plus half of the growth since


class History:
    """The training targets as panels: of each series, of each of its groups, and of all series together."""

    def __init__(self, keys: Array, y: Array, layout: SeriesLayout) -> None:
        series, periods = get_codes(keys, SERIES), get_codes(keys, PERIOD)
        self.layout, self.origin = layout, int(periods.max())
        self.target = Panel(series, periods, y, self.origin + 1)
        self.parents = [Panel(codes, periods, y, self.origin + 1) for codes in self._list_group_codes(keys)]
        self.past = [Panel(series, periods, keys[:, column].astype(float), self.origin + 1) for column in layout.past]
        self.short = layout.cycle if layout.cycle > 1 else 3  # window lengths, in periods
        self.medium, self.long = 4 * self.short, 13 * self.short
        self.floor = 0.02 * float(np.median(np.abs(y))) or 0.1 * float(np.abs(y).mean()) or 1.0

    def _list_group_codes(self, keys: Array) -> list[Array]:
        return [*(get_codes(keys, column) for column in self.layout.parents), np.zeros(len(keys), np.int64)]

    def _iter_groups(self, keys: Array) -> Iterator[tuple[Panel, Array]]:
        return zip(self.parents, self._list_group_codes(keys), strict=True)

    def compute_level(self, keys: Array, origins: Array, anchor: str) -> Array:
        """Return the `Anchor` level of each row. A series with no past takes the mean of its first group."""
        series, periods = get_codes(keys, SERIES), get_codes(keys, PERIOD)
        target, cycle, year = self.target, self.layout.cycle, self.layout.year
        level = target.get_last_values(series, origins)
        if anchor != Anchor.LAST:
            recent = target.compute_mean(series, origins, self.medium)
            level = coalesce(recent, level)
            if cycle > 1:
                level = coalesce(level + self.compute_cycle_effect(target, series, periods, origins), level)
            if anchor == Anchor.YEAR and year:
                growth = np.nan_to_num(recent - target.compute_mean(series, origins - year, self.medium))
                level = coalesce(self.get_last_year(series, periods, origins) + growth / 2, level)
        if np.isnan(level).any():
            means = [panel.compute_mean(codes, origins, self.medium) for panel, codes in self._iter_groups(keys)]
            level = coalesce(level, *means)
        return level

    def get_last_year(self, series: Array, periods: Array, origins: Array) -> Array:
        return self.target.get_values(series, find_same_phase(periods, origins, self.layout.year))

    def compute_cycle_effect(self, panel: Panel, series: Array, periods: Array, origins: Array) -> Array:
        """Return by how much the weekday of each of `periods` has lately exceeded the mean."""
        cycle = self.layout.cycle
        same_phase = panel.compute_mean(series, find_same_phase(periods, origins, cycle), 13, cycle)
        return np.asarray(same_phase - panel.compute_mean(series, origins, self.long))

    def compute_scale(self, panel: Panel, series: Array, origins: Array) -> Array:
        """Return the typical magnitude of each series, or 1 on a log scale, where differences are ratios already."""
        if self.layout.is_logarithm:
            return np.ones(len(series))
        window = max(self.long, self.layout.year)
        return np.nan_to_num(panel.compute_mean(series, origins, window, term=Term.MAGNITUDE)) + self.floor

    def compute_features(self, keys: Array, origins: Array, level: Array, scale: Array) -> Features:
        """Return the lag features, relative to `level` and in units of `scale`. Stored models rely on their order."""
        series, periods = get_codes(keys, SERIES), get_codes(keys, PERIOD)
        values, changes = self._compute_series_features(series, periods, origins)
        features = {name: (column - level) / scale for name, column in values.items()}
        features |= {name: column / scale for name, column in changes.items()}
        features |= {"ahead": periods - origins, "level": level, "scale": scale}
        features["silent"] = origins - self.target.get_last_periods(series, origins)
        for number, (panel, codes) in enumerate(self._iter_groups(keys)):
            group_scale = self.compute_scale(panel, codes, origins)
            for name, column in self._compute_group_features(panel, codes, periods, origins).items():
                features[f"group {number} {name}"] = column / group_scale
        for number, panel in enumerate(self.past):
            features[f"other {number}"] = last = panel.get_last_values(series, origins)
            features[f"other {number} mean"] = panel.compute_mean(series, origins, self.medium)
            for lag in (3, 7):
                features[f"other {number} change {lag}"] = last - panel.get_last_values(series, origins - lag)
        return features

    def _compute_series_features(self, series: Array, periods: Array, origins: Array) -> tuple[Features, Features]:
        """Return the features that are values of the target, and those that are differences."""
        target, cycle, year = self.target, self.layout.cycle, self.layout.year
        values = {f"lag {lag}": target.get_values(series, origins - lag) for lag in (0, 1, 2)}
        for window in (self.short, 2 * self.short, self.medium, self.long, max(year, self.long)):
            values[f"mean {window}"] = target.compute_mean(series, origins, window)
        if cycle > 1:
            same_phase = find_same_phase(periods, origins, cycle)
            for count in (1, 4, 13):
                values[f"same phase {count}"] = target.compute_mean(series, same_phase, count, cycle)
        if cycle > 24:
            values["same hour"] = target.compute_mean(series, find_same_phase(periods, origins, 24), 7, 24)
        windows = (self.short + 1, self.long)
        changes = {f"spread {window}": target.compute_std(series, origins, window) for window in windows}
        last = target.get_last_values(series, origins)
        changes |= {f"change {lag}": last - target.get_last_values(series, origins - lag) for lag in (1, 3, 7, 14)}
        if year and self.origin > year:
            yearly_values, yearly_changes = self._compute_yearly_features(target, series, periods, origins)
            return values | yearly_values, changes | yearly_changes
        return values, changes

    def _compute_group_features(self, panel: Panel, codes: Array, periods: Array, origins: Array) -> Features:
        recent = panel.compute_mean(codes, origins, self.short) - panel.compute_mean(codes, origins, self.medium)
        features = {"recent": recent}
        if self.layout.cycle > 1:
            features["phase"] = self.compute_cycle_effect(panel, codes, periods, origins)
        if self.layout.year and self.origin > self.layout.year:
            changes = self._compute_yearly_features(panel, codes, periods, origins)[1]
            features |= {name: changes[name] for name in ("season", "smooth season", "growth")}
        return features

    def _compute_yearly_features(
        self, panel: Panel, series: Array, periods: Array, origins: Array
    ) -> tuple[Features, Features]:
        year, radius = self.layout.year, max(self.layout.cycle // 2, 1)
        last_year = find_same_phase(periods, origins, year)
        value = panel.get_values(series, last_year)
        earlier_level = panel.compute_mean(series, origins - year, self.medium)
        smoothed = panel.compute_mean(series, np.minimum(last_year + radius, origins), 2 * radius + 1)
        smoothed = np.where(last_year >= 0, smoothed, np.nan)
        values = {
            "last year": value,
            "last year before": panel.get_values(series, last_year - 1),
            "last year after": np.where(last_year < origins, panel.get_values(series, last_year + 1), np.nan),
            "last year around": smoothed,
            "last year but one": panel.get_values(series, last_year - year),
        }
        earlier_short_level = panel.compute_mean(series, origins - year, self.short)
        changes = {
            "season": value - earlier_level,
            "smooth season": smoothed - earlier_level,
            "growth": panel.compute_mean(series, origins, self.medium) - earlier_level,
            "recent growth": panel.compute_mean(series, origins, self.short) - earlier_short_level,
        }
        return values, changes
