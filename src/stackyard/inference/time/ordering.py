"""Tests whether test follows train on a column, and whether that column is a time."""

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.dataset.competition import Competition
from stackyard.dataset.forecast import drop_mistyped_times
from stackyard.io.dates import is_time_name

_MAX_SIGNALS = 8
_MAX_LAG = 53


def find_later_column(data: Competition) -> str | None:
    """Return a column of times on which the test rows come after the training rows."""
    for name in [*data.get_feature_names("date"), *data.get_feature_names("number")]:
        train = data.train[name]
        if data.columns[name].is_aggregate or not is_test_later(train, data.test[name]) or train.nunique() <= 2:
            continue
        if train.dtype.kind == "M" or is_time_name(name) or has_trend(train, compute_target_signals(data)[:, 0]):
            return name
    return None


def is_test_later(train: pd.Series, test: pd.Series) -> bool:
    """Return whether `test` starts where `train` ends or later, apart from mistyped dates."""
    if train.dtype.kind == "M" and test.median() > train.quantile(0.9):
        train, test = drop_mistyped_times(train, test)
    if train.empty or test.empty or test.iloc[0] < train.iloc[0]:
        return False
    return bool(test.min() >= train.max() and test.max() > train.max())


def has_trend(values: pd.Series, signal: Array) -> bool:
    """Return whether `signal` follows the order of `values`. It does not follow a customer number, which also grows."""
    means = pd.Series(signal).groupby(values.to_numpy()).mean()
    if not means.std() > 0:
        return False
    explained = np.corrcoef(np.arange(len(means)), means)[0, 1] ** 2
    return bool(explained * len(means) > 16 and explained * means.var() > 0.02 * signal.var(ddof=1))


def has_autocorrelation(values: pd.Series, signal: Array) -> bool:
    """Return whether the means of `signal` by `values` are correlated, at some lag, beyond what chance gives."""
    means = pd.Series(signal).groupby(values.to_numpy()).mean().rank().to_numpy()
    means = means - means.mean()
    covariances = [means[lag:] @ means[:-lag] for lag in range(1, min(len(means) // 3, _MAX_LAG) + 1)]
    return bool(max(covariances, default=0) * np.sqrt(len(means)) > 4 * (means @ means))


def compute_target_signals(data: Competition) -> Array:
    """Return centred columns of the target: its numbers, or indicators of its most frequent classes."""
    columns = data.y[:, :_MAX_SIGNALS]
    if data.task.class_count > 2:
        frequent_classes = np.argsort(-np.bincount(data.y[:, 0].astype(int)), kind="stable")[:_MAX_SIGNALS]
        columns = data.y[:, :1] == frequent_classes
    return np.asarray(columns - columns.mean(axis=0))
