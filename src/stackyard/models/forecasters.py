"""Forecasts from the past of each series: naive rules, exponential smoothing, and a booster on lags."""

from abc import abstractmethod
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from stackyard.arrays import Array
from stackyard.errors import UserError, require_choice
from stackyard.features.history.keys import PERIOD, SERIES, get_codes
from stackyard.features.history.lags import Anchor, History
from stackyard.features.history.new_series import GroupEffects
from stackyard.features.history.panel import coalesce, find_same_phase
from stackyard.features.history.trend import remove_unconfirmed_growth
from stackyard.models.base import EarlyStopping, Learner, Rows
from stackyard.models.lightgbm import LightGBM

_TARGET_ROW_COUNT = 60_000  # The rows of a smaller table are repeated, each copy with another origin.
_LEVEL_RATES = 0.03, 0.1, 0.3, 0.6, 1.0
_TREND_RATES = (0, 0), (0.1, 0.9), (0.3, 0.85), (0.3, 0.95)  # each with its damping


class Forecaster(Learner):
    """A learner that receives every training row as history, and never stops early on rows after the origin."""

    supports_scaled_target = False
    group_effects: GroupEffects | None = None

    @property
    def learns_growth(self) -> bool:
        """Whether the model would extrapolate a change between two years."""
        return False

    def fit(self, train: Rows, stopping: EarlyStopping) -> None:
        if self.setup.series is None or self.objective.class_count:
            raise UserError("It needs a forecast of numbers. Name the series, as in cv=forecast 'cv.series=[store]'.")
        self.layout, self.median = self.setup.series, float(np.median(train.y))
        keys = train.x[:, : self.layout.width].copy()
        if self.learns_growth:
            train = replace(train, y=remove_unconfirmed_growth(History(keys, train.y, self.layout), keys, train.y))
        self._rows = keys, train.y
        self.history = History(*self._rows, self.layout)
        self.group_effects = GroupEffects(self.history, keys)
        self.fit_model(train, stopping)

    def fit_model(self, train: Rows, stopping: EarlyStopping) -> None:
        """Fit whatever `predict_periods` needs beyond `self.history`."""

    @abstractmethod
    def predict_periods(self, x: Array, series: Array, periods: Array, origins: Array) -> Array:
        """Return one number per row of `x`, using no target after its origin. NaN falls back on the median."""

    def predict(self, x: Array, iteration: int) -> Array:
        history, series, periods = self.history, get_codes(x, SERIES), get_codes(x, PERIOD)
        if (periods < 0).any():  # An undated row is predicted as the first period after train.
            x, periods = x.copy(), np.where(periods < 0, history.origin + 1, periods)
            x[:, PERIOD] = periods
        origins = np.minimum(history.origin, periods - 1)
        y_pred = np.array(self.predict_periods(x, series, periods, origins), float)
        is_new = history.target.get_last_periods(series, origins) < 0
        if self.group_effects and is_new.any():
            y_pred[is_new] = self.group_effects.predict(history, x[is_new])
        observed = history.target.get_values(series, periods)  # Test may overlap the end of train.
        return coalesce(observed, y_pred, np.full(len(x), self.median))[:, None]

    def sample_rows(self, train: Rows, generator: np.random.Generator) -> Array:
        max_rows = self.setup.max_rows or len(train)
        if max_rows >= len(train):
            return np.arange(len(train))
        return np.sort(generator.choice(len(train), max_rows, replace=False))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "history"}  # Its sums are large.

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.history = History(*self._rows, self.layout)


class Naive(Forecaster):
    """`rule` is `last` value, the value one `season` earlier, or the recent `mean` of the same weekday."""

    def predict_periods(self, x: Array, series: Array, periods: Array, origins: Array) -> Array:
        rule, history, cycle = self.params["rule"], self.history, self.layout.cycle
        require_choice("naive rule", rule, ["last", "season", "mean"])
        if rule == "last":
            return history.compute_level(x, origins, Anchor.LAST)
        same_phase, level = find_same_phase(periods, origins, cycle), history.compute_level(x, origins, Anchor.MEAN)
        if rule == "mean":
            return coalesce(history.target.compute_mean(series, same_phase, 8, cycle), level)
        if cycle > 1:
            level = coalesce(history.target.get_values(series, same_phase), level)
        if self.layout.year:
            level = coalesce(history.get_last_year(series, periods, origins), level)
        return level


class DampedTrend(Forecaster):
    """Exponential smoothing, with the rates that forecast the training periods best over all series together."""

    def fit_model(self, train: Rows, stopping: EarlyStopping) -> None:
        layout, values = self.layout, self.history.target.values
        max_lead = layout.gap + layout.horizon
        has_years = layout.year <= 12 and values.shape[1] > 3 * layout.year
        self.cycle = max(layout.year if layout.cycle <= 1 and has_years else layout.cycle, 1)
        first_period = max(values.shape[1] - min(max(6 * max_lead, 8 * self.cycle, 60), 1500), 0)
        self.seasons = self._estimate_seasons(first_period)
        adjusted = values[:, first_period:] - self.seasons[:, np.arange(first_period, values.shape[1]) % self.cycle]
        grid = np.array([(alpha, *trend) for alpha, trend in product(_LEVEL_RATES, _TREND_RATES)])
        losses = self._smooth_series(adjusted[:: -(-len(adjusted) // 500)], grid, max_lead)[2]
        best = grid[[int(np.argmin(losses))]]
        level, trend, _ = self._smooth_series(adjusted, best, 0)
        self.level, self.trend, self.damping = level[0], trend[0], float(best[0, 2])

    def _estimate_seasons(self, first_period: int) -> Array:
        """Return series × phases: the mean deviation from the centred moving average of one cycle."""
        cycle, target = self.cycle, self.history.target
        span = np.arange(first_period, max(target.period_count - cycle // 2, first_period))
        series_count = len(target.values)
        series, periods = np.repeat(np.arange(series_count), len(span)), np.tile(span, series_count)
        deviations = target.get_values(series, periods) - target.compute_mean(series, periods + cycle // 2, cycle)
        is_valid = ~np.isnan(deviations)
        cells = (series * cycle + periods % cycle)[is_valid]
        totals = np.bincount(cells, deviations[is_valid], series_count * cycle)
        seasons = (totals / (np.bincount(cells, minlength=series_count * cycle) + 1)).reshape(-1, cycle)
        return np.asarray(seasons - seasons.mean(axis=1, keepdims=True))

    def _smooth_series(self, values: Array, grid: Array, max_lead: int) -> tuple[Array, Array, Array]:
        """Return the final level and trend for each row of rates in `grid`, and its loss at leads up to `max_lead`."""
        alpha, beta, damping = grid.T[:, :, None]
        level = np.full((len(grid), len(values)), np.nan)
        trend = np.zeros((len(grid), len(values)))
        losses = np.zeros(len(grid))
        period_count = values.shape[1]
        leads = {1 + max_lead // 4, max_lead} if max_lead else set()
        for period, observed in enumerate(values.T):
            trend = damping * trend
            level = np.where(np.isnan(level), observed, level + trend)
            innovation = np.nan_to_num(observed - level)
            level, trend = level + alpha * innovation, trend + alpha * beta * innovation
            for lead in leads:
                if period_count // 3 <= period < period_count - lead:
                    errors = level + trend * _sum_damping(damping, lead) - values[:, period + lead]
                    losses += np.nansum(self.objective.compute_error_losses(errors), axis=1)
        return level, trend, losses

    def predict_periods(self, x: Array, series: Array, periods: Array, origins: Array) -> Array:
        rows = np.where(series < len(self.level), series, -1)
        y_pred = self.level[rows] + self.trend[rows] * _sum_damping(self.damping, periods - origins)
        fallback = self.history.compute_level(x, origins, Anchor.MEAN)
        return coalesce(y_pred + self.seasons[rows, periods % self.cycle], fallback)


def _sum_damping(damping: Array | float, lead: Array | int) -> Array:
    """Return the sum of `damping` to the powers 1 to `lead`."""
    return np.asarray(damping * (1 - damping**lead) / (1 - damping))


class LagBooster(Forecaster):
    """LightGBM on the target minus the level of its series. Each training row gets a random origin.

    `distance` is the number of rounds times the learning rate.
    """

    @property
    def learns_growth(self) -> bool:
        return True

    def fit_model(self, train: Rows, stopping: EarlyStopping) -> None:
        params, history = dict(self.params), self.history
        # Steps that follow only the sign of an error are shorter.
        distance = params.pop("distance") * (3 if self.objective.quantile else 1)
        self.anchor, learning_rate = params.pop("anchor"), min(distance / params["n_estimators"], 0.4)
        require_choice("anchor", self.anchor, [anchor.value for anchor in Anchor])
        rows, origins = self._draw_origins(train)
        self.booster = None
        if len(rows) < 10:
            return
        x, level, scale = self._build_matrix(train.x[rows], origins)
        ages = history.origin - get_codes(train.x, PERIOD)[rows]
        sample_weight = scale * 0.5 ** (ages / max(params.pop("half_life") * history.origin, 1))
        if train.sample_weight is not None:
            sample_weight = sample_weight * train.sample_weight[rows]
        columns = self._list_feature_columns(train.x)
        categorical = [columns.index(column) for column in self.setup.categorical if column in columns]
        y = (train.y[rows] - level) / scale
        self.unit = float(np.median(np.abs(y))) or float(np.abs(y).mean()) or 1.0
        if self.objective.loss == "absolute":  # Its smooth approximation takes a third of the time.
            params = {"objective": "huber", "alpha": 0.5} | params
        self.booster = LightGBM(replace(self.setup, categorical=categorical), learning_rate=learning_rate, **params)
        self.booster.fit(Rows(x, y / self.unit, sample_weight / sample_weight.mean()), EarlyStopping([]))
        stopping.last_iteration = self.rounds = params["n_estimators"]

    def _draw_origins(self, train: Rows) -> tuple[Array, Array]:
        """Return training rows, and for each an origin that is as far back as a test row's and has a past."""
        generator, gap = np.random.default_rng(self.setup.seed), self.layout.gap
        copy_count = int(np.clip((self.setup.max_rows or _TARGET_ROW_COUNT) // len(train), 1, 4))
        rows = np.tile(self.sample_rows(train, generator), copy_count)
        periods = get_codes(train.x, PERIOD)[rows]
        leads = (generator.random(len(rows)) * np.minimum(self.layout.horizon, periods - gap)).astype(int)
        origins = periods - gap - 1 - leads
        has_past = (self.history.target.get_last_periods(get_codes(train.x, SERIES)[rows], origins) >= 0) & (
            periods > 0
        )
        return rows[has_past], origins[has_past]

    def _list_feature_columns(self, x: Array) -> list[int]:
        return [column for column in range(self.layout.width, x.shape[1]) if column not in self.layout.clocks]

    def _build_matrix(self, x: Array, origins: Array) -> tuple[Array, Array, Array]:
        """Return the features of the booster, and the level and scale of each row."""
        history = self.history
        level = history.compute_level(x, origins, self.anchor)
        scale = history.compute_scale(history.target, get_codes(x, SERIES), origins)
        columns = [x[:, column] for column in self._list_feature_columns(x)]
        columns += history.compute_features(x, origins, level, scale).values()
        matrix = np.empty((len(x), len(columns)), np.float32, order="F")
        for index, values in enumerate(columns):
            matrix[:, index] = values
        return matrix, level, scale

    def predict_periods(self, x: Array, series: Array, periods: Array, origins: Array) -> Array:
        matrix, level, scale = self._build_matrix(x, origins)
        if self.booster is None:
            return level
        return np.asarray(level + scale * self.unit * self.booster.predict(matrix, self.rounds)[:, 0])

    def truncate_to_iteration(self, iteration: int) -> None:
        if self.booster:
            self.booster.truncate_to_iteration(self.rounds)
