"""Permutation importance on OOF rows."""

import numpy as np
import pandas as pd

from stackyard.digest import hash_values
from stackyard.fitting.context import FittingContext
from stackyard.fitting.predicting import predict_rows
from stackyard.members.context import Context
from stackyard.members.registry import Member

_MAX_PREDICTED_ROWS = 120_000  # in total, over all columns and folds
_MIN_ROWS = 100  # for each column and fold


def load_permutation_importance(context: Context, member: Member) -> pd.DataFrame | None:
    """Return the stored importances of `member` under the current metric's loss, or None if there are none."""
    if record := context.store.scores.read(_get_record_key(context, member)):
        return pd.DataFrame(**record).rename_axis("column")
    return None


def compute_permutation_importance(context: FittingContext, member: Member) -> pd.DataFrame:
    """Return the rise in the OOF loss of `member` when a column, with the columns derived from it, is shuffled."""
    record = context.store.scores.get_or_compute(
        _get_record_key(context, member), lambda: _measure_importance(context, member).to_dict("split")
    )
    return pd.DataFrame(**record).rename_axis("column")


def _get_record_key(context: Context, member: Member) -> str:
    return f"{member.key}-importance-{hash_values(context.metric.loss)}"


def _measure_importance(context: FittingContext, member: Member) -> pd.DataFrame:
    data, generator = context.data, np.random.default_rng(0)
    parts = context.folds.get_validation_parts(member.first_fold)
    hidden = data.get_hidden_columns(with_derived=False)
    names = [name for name, column in data.columns.items() if not column.parents and name not in hidden]
    max_rows = max(_MAX_PREDICTED_ROWS // (len(names) + 1) // len(parts), _MIN_ROWS)
    fold_losses = []
    for fold, validation_rows in enumerate(parts, member.first_fold):
        rows = generator.permutation(validation_rows)[:max_rows]
        frame = data.train.iloc[rows].reset_index(drop=True)
        copies = [frame]
        for name in names:
            shuffled = frame[data.get_dependent_columns([name])].iloc[generator.permutation(len(rows))]
            copies.append(frame.assign(**dict(shuffled.reset_index(drop=True).items())))
        y_pred = predict_rows(context, member, pd.concat(copies, ignore_index=True), fold)
        y_true = np.tile(data.y[rows], (len(copies), 1))
        losses = data.task.compute_row_losses(y_true, y_pred, context.metric.loss).reshape(len(copies), -1)
        if data.sample_weight is not None:
            losses = losses * data.sample_weight[rows] / data.sample_weight.mean()
        fold_losses.append(losses)
    losses = np.hstack(fold_losses)
    increases = losses[1:] - losses[0]
    table = {
        "loss rises by": increases.mean(axis=1),
        "error": increases.std(axis=1) / np.sqrt(increases.shape[1]),
        "percent": 100 * increases.mean(axis=1) / (losses[0].mean() or 1),
    }
    return pd.DataFrame(table, names).sort_values("loss rises by", ascending=False)
