"""The folds of a forecast: the latest origins, each followed by the gap and the horizon of test."""

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.config.folds import FoldSettings
from stackyard.dataset.competition import Competition
from stackyard.dataset.forecast import Forecast, TimeUnit, build_forecast
from stackyard.dataset.series import hash_series, is_constant_within
from stackyard.errors import UserError
from stackyard.schema.time import TimeSchema
from stackyard.validation.folds import UNSCORED, FoldPlan

_ENOUGH_ROWS = 60_000  # More validation rows than these do not pay for another fold, unless cv.folds asks for it.
_MIN_ORIGINS = 3
_MIN_NEW_SERIES_SHARE = 0.02  # of the test rows
_MAX_ATTRIBUTES = 3


def make_forecast_folds(data: Competition, schema: TimeSchema, settings: FoldSettings) -> FoldPlan:
    forecast = build_forecast(schema, data.train, data.test)
    periods = forecast.compute_train_periods(data.train)
    train_keys = hash_series(data.train, forecast.series)
    series = pd.factorize(train_keys, sort=True)[0]
    if settings.cuts:
        origins = _parse_cuts(forecast, settings.cuts)
    else:
        origins = _choose_origins(forecast, periods, settings.folds)
    # A metric that is computed within groups needs each period whole in one fold.
    offsets = np.zeros_like(series) if data.task.group_column else series
    assignment, origins = _assign_origins(forecast, periods, offsets, origins)
    plan = FoldPlan("", assignment[None], None, periods, forecast.time, forecast.gap, [], True, forecast)
    plan.description = f"{len(origins)} forecast fold{'s' * (len(origins) > 1)}, each {forecast.description}"
    if (np.diff(origins) < forecast.horizon).any():
        plan.origins = origins
        plan.description += "; the origins overlap, and a horizon stops at the end of train"
    new_share = 1 - pd.Series(hash_series(data.test, forecast.series)).isin(train_keys).mean()
    if new_share > 0:
        forecast.attributes = _find_attributes(data, forecast, train_keys)
    if new_share >= _MIN_NEW_SERIES_SHARE and series.max() >= 2:
        plan.withheld = _withhold_series(series, new_share, len(origins), np.random.default_rng(settings.seed))
        plan.description += "; each fold treats some series as new, as test has new ones"
    return plan


def _parse_cuts(forecast: Forecast, cuts: list[object]) -> Array:
    texts = pd.Series(list(map(str, cuts)))
    if forecast.unit == TimeUnit.NUMBER:
        times = pd.to_numeric(texts, errors="coerce")
    else:
        times = pd.to_datetime(texts, errors="coerce")
    origins = np.unique(forecast.compute_unshifted_periods(times))
    if np.isnan(origins).any() or origins.min() < 0 or origins.max() + forecast.gap >= forecast.last_train_period:
        raise UserError(f"Each of cv.cuts must be a value of '{forecast.time}' within train, before its last one.")
    return origins.astype(np.int64)


def _choose_origins(forecast: Forecast, periods: Array, max_count: int) -> Array:
    """Return the last period that each fold trains on. Each keeps at least half of the history."""

    def has_enough_rows(origin: int) -> bool:
        return max_count == FoldSettings.folds and int(np.count_nonzero(periods > origin)) >= _ENOUGH_ROWS

    last = int(periods.max())
    half = last // 2
    origins = [max(last - forecast.gap - forecast.horizon, min(half, last - forecast.gap - 1))]
    while len(origins) < max_count and origins[0] - forecast.horizon >= half and not has_enough_rows(origins[0]):
        origins.insert(0, origins[0] - forecast.horizon)
    extra_count = min(_MIN_ORIGINS, max_count) - len(origins)
    if extra_count > 0 and not has_enough_rows(origins[0]):  # Short history: add later origins within the last horizon.
        origins += list(np.linspace(origins[-1], last - forecast.gap, extra_count + 2)[1:-1].astype(int))
    return np.unique(origins)


def _assign_origins(forecast: Forecast, periods: Array, offsets: Array, origins: Array) -> tuple[Array, Array]:
    """Return the fold that scores each row, and the `origins` that score any.

    Where horizons overlap, the origins alternate by period, starting at `offsets`. The earliest gets a double share,
    because its long lead times are the scarce ones.
    """
    first = np.searchsorted(origins, periods - forecast.gap - forecast.horizon)
    count = np.searchsorted(origins, periods - forecast.gap) - first
    is_scored = (count > 0) & (periods >= 0)
    if not is_scored.any():
        raise UserError("No training row lies in the horizon of any origin. Change cv.cuts, or use cv=time.")
    positions = (offsets + periods) % (np.maximum(count, 1) + 1)
    numbers = first + np.maximum(positions - 1, 0)
    used = np.unique(numbers[is_scored])
    return np.where(is_scored, np.searchsorted(used, numbers), UNSCORED).astype(np.int16), origins[used]


def _withhold_series(series: Array, share: float, fold_count: int, generator: np.random.Generator) -> Array:
    """Return for each row the fold that must not train on its series, so that each fold has `share` of new series."""
    series_count = series.max() + 1
    count_per_fold = int(np.clip(round(share * series_count), 1, max(series_count // max(fold_count, 2), 1)))
    numbers = generator.permutation(series_count) // count_per_fold
    return np.where(numbers < fold_count, numbers, UNSCORED)[series].astype(np.int16)


def _find_attributes(data: Competition, forecast: Forecast, keys: Array) -> tuple[str, ...]:
    """Return the columns that are constant within a series and best explain the differences between series."""
    first_rows = np.unique(keys, return_index=True)[1]
    levels = pd.Series(data.y[:, 0]).groupby(keys).mean().reset_index(drop=True)
    residuals = {}
    for name in data.get_feature_names("category", "code", "name", "number"):
        codes = pd.factorize(data.train[name].iloc[first_rows])[0]
        group_count = len(np.unique(codes))
        if name in forecast.series or not 1 < group_count <= len(first_rows) / 1.5:
            continue
        residual = ((levels - levels.groupby(codes).transform("mean")) ** 2).sum() / (len(levels) - group_count)
        if residual < levels.var() and is_constant_within(data.train[name], keys):
            residuals[name] = residual
    return tuple(sorted(residuals, key=residuals.__getitem__)[:_MAX_ATTRIBUTES])
