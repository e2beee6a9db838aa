"""A forecast over time, by series and by horizon."""

import numpy as np
import pandas as pd

from stackyard.dataset.forecast import Forecast
from stackyard.dataset.series import hash_series
from stackyard.errors import UserError
from stackyard.members.context import Context
from stackyard.reporting.analysis.common import compute_row_losses, get_member

__all__ = ["error_by_horizon", "forecast"]

_MAX_LEAD_BINS = 60


def _require_forecast(context: Context) -> Forecast:
    if context.folds.forecast is None or context.data.task.class_count:
        raise UserError("This is for a forecast of numbers, which this competition is not.")
    return context.folds.forecast


def forecast(context: Context, name: str | None = None, worst: bool = False, target: int = 0) -> pd.DataFrame:
    """Returns the history, the OOF predictions and the forecast by time: their total, or the `worst` series'."""
    axis, data = _require_forecast(context), context.data
    predictions = context.members.get_predictions(get_member(context, name))
    train_mask, test_mask = axis.compute_train_periods(data.train) >= 0, np.ones(len(data.test), bool)
    title = "All series"
    if worst:
        rows = np.concatenate(context.folds.get_validation_parts())
        keys = hash_series(data.train, axis.series)
        losses = pd.Series(compute_row_losses(context, rows, predictions.mean_oof[rows]))
        worst_key = losses.groupby(keys[rows]).sum().idxmax()
        train_mask, test_mask = train_mask & (keys == worst_key), hash_series(data.test, axis.series) == worst_key
        labels = data.train[axis.series][train_mask].iloc[0].dropna()
        title = ", ".join(f"{column} {value}" for column, value in labels.items())
    totals = {}
    for label, values, frame, mask in (
        ("history", data.y, data.train, train_mask),
        ("oof", predictions.mean_oof, data.train, train_mask),
        ("forecast", predictions.test, data.test, test_mask),
    ):
        rows = frame[mask]
        times = rows[axis.time].groupby(axis.compute_unshifted_periods(rows[axis.time])).transform("min").to_numpy()
        totals[label] = pd.Series(data.task.to_user_scale(values[mask])[:, target]).groupby(times).sum(min_count=1)
    return pd.DataFrame(totals).rename_axis(index=axis.time, columns=title)


def error_by_horizon(context: Context, name: str | None = None) -> pd.DataFrame:
    """Returns the member's OOF score by the number of periods after the origin."""
    axis, folds = _require_forecast(context), context.folds
    assert folds.times is not None
    oof = context.members.get_predictions(get_member(context, name)).mean_oof
    parts = folds.get_validation_parts()
    leads = np.concatenate([folds.times[part] - folds.get_origin(number) for number, part in enumerate(parts)])
    bin_width = -(-axis.horizon // _MAX_LEAD_BINS)
    bins = pd.Series(np.concatenate(parts)).groupby(leads - (leads - leads.min()) % bin_width)
    scores = {lead: context.scorer.score_predictions(rows.to_numpy(), oof[rows]) for lead, rows in bins}
    return pd.DataFrame({context.metric.name: scores}).rename_axis("periods ahead")
