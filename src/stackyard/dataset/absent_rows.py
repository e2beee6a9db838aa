"""Completes a training table that lists only the (series, period) pairs whose target is not zero."""

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.dataset.forecast import UNDATED, Forecast, TimeUnit, build_forecast
from stackyard.dataset.series import hash_series, is_constant_within
from stackyard.io.time_zones import convert_to_utc
from stackyard.schema.time import TimeSchema

_UNLIKELY_WAIT = 0.01  # A series whose first row comes later than chance explains did not exist before it.


def find_absent_cells(forecast: Forecast, train: pd.DataFrame, test: pd.DataFrame) -> tuple[Array, Array]:
    """Return the series hash and the period of each cell of the grid that has no row in `train`."""
    periods = forecast.compute_train_periods(train)
    test_periods = np.unique(forecast.compute_periods(test))
    is_dated = periods != UNDATED
    grid = np.unique(periods[is_dated])
    if np.ptp(test_periods) < len(test_periods):  # Test skips no period, as it would on days when all are closed.
        grid = np.arange(grid[-1] + 1)
    train_keys, test_keys = hash_series(train, forecast.series), hash_series(test, forecast.series)
    keys = np.union1d(train_keys, test_keys)
    is_present = np.zeros((len(keys), len(grid)), bool)
    is_present[np.searchsorted(keys, train_keys[is_dated]), np.searchsorted(grid, periods[is_dated])] = True

    first, last = is_present.argmax(axis=1), len(grid) - 1 - is_present[:, ::-1].argmax(axis=1)
    rates = np.maximum(is_present.sum(axis=1) - 1, 0) / (len(grid) - first)
    first = np.where((1 - rates) ** first < _UNLIKELY_WAIT, first, 0)
    last = np.where(np.isin(keys, test_keys), len(grid), last)
    positions = np.arange(len(grid))
    series_indices, period_indices = np.nonzero(
        ~is_present & (positions >= first[:, None]) & (positions <= last[:, None])
    )
    return keys[series_indices], grid[period_indices]


def build_zero_rows(train: pd.DataFrame, test: pd.DataFrame, schema: TimeSchema) -> pd.DataFrame:
    """Return the absent rows of `train`, with its columns.

    A column that depends only on the period is copied from that period. Any other is copied from the previous row of
    the series, because a missing value would reveal that the target is zero.
    """
    forecast = build_forecast(schema, train, test)
    keys, periods = find_absent_cells(forecast, train, test)
    shared = [name for name in train if name in test]
    sources = pd.concat([train, test[shared]], ignore_index=True)
    source_periods = np.append(forecast.compute_train_periods(train), forecast.compute_periods(test))

    absent = pd.DataFrame({"key": keys, "period": periods}).sort_values("period", kind="stable", ignore_index=True)
    present = pd.DataFrame({"key": hash_series(sources, forecast.series), "period": source_periods})
    present = present.reset_index(names="row").sort_values("period", kind="stable")
    previous, following = (
        pd.merge_asof(absent, present, on="period", by="key", direction=direction)["row"]
        for direction in ("backward", "forward")
    )
    rows = sources.iloc[previous.fillna(following).astype(int)].reset_index(drop=True)

    row_by_period = present.drop_duplicates("period").set_index("period")["row"]
    period_rows = absent["period"].map(row_by_period).fillna(previous).fillna(following).astype(int)
    for name in set(train).difference(forecast.series):
        if is_constant_within(train[name], source_periods[: len(train)].astype(np.uint64)):
            rows[name] = sources[name].iloc[period_rows].array
    rows[forecast.time] = _compute_times(forecast, absent["key"], absent["period"].to_numpy())
    for name in train.select_dtypes("category"):  # A series that is only in test adds a level.
        levels = train[name].cat.categories.union(pd.Index(rows[name].dropna().unique().tolist(), dtype="str"))
        rows[name] = pd.Categorical(rows[name], levels)
    return rows


def _compute_times(forecast: Forecast, keys: pd.Series, periods: Array) -> Array:
    shifts = keys.astype("str").map(forecast.shifts).fillna(0).to_numpy(float) if forecast.shifts else 0
    times = forecast.start + (periods - shifts) * forecast.step
    if forecast.unit == TimeUnit.NUMBER:
        return np.asarray(times.round(9))
    if forecast.unit == TimeUnit.DAY:
        local_times = np.round(times * 86_400).astype(np.int64).astype("datetime64[s]")
    else:
        months, fractions = np.divmod(times.round(6), 1)
        month_starts = (months - 1970 * 12 - 1).astype(np.int64).astype("datetime64[M]").astype("datetime64[D]")
        local_times = month_starts + np.round(30 * fractions).astype(np.int64).astype("timedelta64[D]")
    if forecast.zone:
        local_times = convert_to_utc(pd.Series(local_times), forecast.zone)
    return np.asarray(local_times, "datetime64[us]")
