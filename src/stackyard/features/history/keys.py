"""The leading columns of a forecaster's matrix, which locate each row in its series."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.dataset.competition import Competition
from stackyard.dataset.forecast import YEAR_DAYS, Forecast
from stackyard.dataset.series import hash_series

PERIOD, SERIES, DAY_OF_YEAR = range(3)
_MAX_PARENTS, _MAX_PAST_COLUMNS = 3, 4
_SEASONS_BY_NAME = {"hour": (168, 0), "day": (7, 364), "week": (1, 52), "month": (1, 12), "quarter": (1, 4)}


@dataclass(frozen=True)
class SeriesLayout:
    parents: range  # the columns of the groups that a series belongs to
    past: range  # the columns of other targets and of numbers that only train has
    cycle: int  # periods in a week, or in a day if they are shorter than an hour; 1 if there is neither
    year: int  # periods in a year, in whole weeks; 0 if unknown
    gap: int
    horizon: int
    is_logarithm: bool
    clocks: tuple[int, ...] = ()  # feature columns that measure time

    @property
    def width(self) -> int:
        return self.past.stop


def get_codes(x: Array, column: int) -> Array:
    """Return the key `column` of the matrix `x` as integers."""
    return x[:, column].astype(np.int64)


class SeriesKeys:
    def __init__(self, forecast: Forecast, data: Competition) -> None:
        self.forecast = forecast
        parents = forecast.series[:_MAX_PARENTS] if len(forecast.series) > 1 else []
        self.groupings = [forecast.series, *([name] for name in (*parents, *forecast.attributes))]
        self.levels = [pd.Index(np.sort(pd.unique(hash_series(data.train, names)))) for names in self.groupings]
        self.past_columns = _list_past_columns(data)
        cycle, year = _count_season_periods(forecast)
        parent_columns = range(3, 2 + len(self.groupings))
        past = range(parent_columns.stop, parent_columns.stop + len(self.past_columns))
        is_logarithm = data.task.transform.startswith("log")
        self.layout = SeriesLayout(parent_columns, past, cycle, year, forecast.gap, forecast.horizon, is_logarithm)

    def encode_rows(self, frame: pd.DataFrame, train_indices: Array | None = None) -> Array:
        """Return the key columns. If `frame` starts with the rows `train_indices` of train, those get `layout.past`."""
        keys = np.full((len(frame), self.layout.width), np.nan, np.float32)
        times, year = frame[self.forecast.time], self.layout.year
        keys[:, PERIOD] = self.forecast.compute_periods(frame)
        if times.dtype.kind == "M":
            keys[:, DAY_OF_YEAR] = np.nan_to_num(
                times.dt.day_of_year - 1 - (times.dt.is_leap_year & (times.dt.month > 2))
            )
        else:
            keys[:, DAY_OF_YEAR] = keys[:, PERIOD] % year * YEAR_DAYS / year if year else 0
        for column, names, levels in zip((SERIES, *self.layout.parents), self.groupings, self.levels, strict=True):
            keys[:, column] = levels.get_indexer(hash_series(frame, names))
        if train_indices is not None:
            count = len(train_indices)
            keys[:count, PERIOD] = self.forecast.compute_train_periods(frame.iloc[:count])
            for column, values in zip(self.layout.past, self.past_columns, strict=True):
                keys[:count, column] = values[train_indices]
        return keys


def _list_past_columns(data: Competition) -> list[Array]:
    columns = list(data.y.T) if data.y.shape[1] > 1 else []
    for _, values in data.train_only_columns.items():
        numbers = pd.to_numeric(values.cat.categories, errors="coerce").to_numpy(float)[values.cat.codes]
        if np.isfinite(numbers).mean() > 0.5:
            columns.append(numbers)
    return columns[:_MAX_PAST_COLUMNS]


def _count_season_periods(forecast: Forecast) -> tuple[int, int]:
    """Return `SeriesLayout.cycle` and `SeriesLayout.year`."""
    days = forecast.days
    if not days:  # Only its name tells the length of a period number.
        return next((seasons for word, seasons in _SEASONS_BY_NAME.items() if word in forecast.time.lower()), (1, 0))
    cycle, year = 1, 0
    if days < 7:
        cycle = round((7 if days > 0.04 else 1) / days)
    if days <= 200:
        year = round((364 if days <= 14 else YEAR_DAYS) / days)  # 52 weeks, so that weekdays line up
    return cycle, year
