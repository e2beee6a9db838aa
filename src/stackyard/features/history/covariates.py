"""Finds the measured columns, such as a temperature or a price, that explain the target of a forecast."""

import numpy as np
import pandas as pd

from stackyard.dataset.competition import Competition
from stackyard.dataset.forecast import Forecast
from stackyard.dataset.series import hash_series

_SAMPLE_ROWS = 20_000
_MAX_COLUMNS = 50
_BIN_COUNT = 10
_MIN_EXPLAINED_SHARE = 0.1


def count_covariates(data: Competition, forecast: Forecast | None) -> int:
    """Return the number of numeric columns that each explain a tenth of the variance of the target within series."""
    if forecast is None:
        return 0
    excluded = data.get_dependent_columns([forecast.time, *forecast.series, *(data.time.columns if data.time else ())])
    names = [name for name in data.get_feature_names("number") if name not in excluded][:_MAX_COLUMNS]
    if not names:
        return 0
    rows = np.random.default_rng(0).permutation(len(data.y))[:_SAMPLE_ROWS]
    frame = data.train[[*forecast.series, *names]].iloc[rows].reset_index(drop=True)
    keys = hash_series(frame, forecast.series)
    ranks = pd.Series(data.y[rows, 0]).groupby(keys).rank(pct=True)
    count = 0
    for name in names:
        bins = np.floor(frame[name].groupby(keys).rank(pct=True).fillna(-1) * _BIN_COUNT)
        count += bool(ranks.groupby(bins).transform("mean").var() > _MIN_EXPLAINED_SHARE * ranks.var())
    return count
