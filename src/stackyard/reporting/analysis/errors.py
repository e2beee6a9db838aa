"""The errors of one member: by probability, label, row and segment."""

from itertools import pairwise

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.errors import UserError
from stackyard.io.missing import convert_to_strings
from stackyard.members.context import Context
from stackyard.members.leaderboard import get_decision
from stackyard.metrics.confusion import compute_confusion_matrix
from stackyard.metrics.task import decode_targets
from stackyard.reporting.analysis.common import compute_row_losses, get_member, sample_oof_predictions

__all__ = ["calibration", "confusion", "residuals", "thresholds", "worst_rows", "worst_segments"]

_MIN_SEGMENT_ROWS = 20
_MAX_SEGMENT_COLUMNS = 300
_MERGE_SIMILARITY = 0.9  # the Jaccard index from which two segments count as the same rows


def calibration(context: Context, name: str | None = None, bins: int = 10) -> pd.DataFrame:
    """Return the mean predicted probability and the observed frequency in each of `bins` probability bins."""
    _require_task(context, "calibration", "classes", context.data.task.class_count > 0)
    rows, y_pred = _get_oof_predictions(context, name)
    y_true = context.data.task.encode_targets(context.data.y[rows])
    cells = pd.DataFrame({"predicted": y_pred.ravel(), "observed": y_true.ravel()})
    grouped = cells.groupby(np.minimum(y_pred.ravel() * bins, bins - 1).astype(int))
    return grouped.mean().assign(rows=grouped.size()).rename_axis("bin")


def confusion(context: Context, name: str | None = None, target: int = 0) -> pd.DataFrame:
    """Return the confusion matrix, with a row per true label and a column per label that would be submitted."""
    _require_task(context, "confusion", "labels", bool(context.data.task.labels))
    rows, y_pred = _get_oof_predictions(context, name)
    labels = context.data.task.labels[target]
    decision = get_decision(context, get_member(context, name))
    predicted = context.scorer.decider.apply_decision(decision, y_pred)[:, target]
    counts = compute_confusion_matrix(context.data.y[rows, target].astype(int), predicted, len(labels))
    return pd.DataFrame(counts, pd.Index(labels, name="true"), pd.Index(labels, name="predicted"))


def thresholds(context: Context, name: str | None = None, target: int = 0) -> pd.DataFrame:
    """Return precision, recall, F1 and accuracy at each probability threshold."""
    _require_task(context, "thresholds", "two classes", context.data.task.class_count == 2)
    rows, y_pred = _get_oof_predictions(context, name)
    is_positive = context.data.y[rows, target] == 1
    table = {}
    for threshold in np.linspace(0.02, 0.98, 49).round(2):
        is_predicted = y_pred[:, target] > threshold
        true_positives = (is_predicted & is_positive).sum()
        table[threshold] = {
            "precision": true_positives / (is_predicted.sum() or np.nan),
            "recall": true_positives / is_positive.sum(),
            "f1": 2 * true_positives / (is_predicted.sum() + is_positive.sum()),
            "accuracy": np.mean(is_predicted == is_positive),
        }
    return pd.DataFrame.from_dict(table, "index").rename_axis("threshold")


def residuals(context: Context, name: str | None = None, target: int = 0) -> pd.DataFrame:
    """Return the true value, the OOF prediction and their difference, by id. `target` counts from 0."""
    data = context.data
    _require_task(context, "residuals", "numbers", not data.task.class_count)
    rows, y_pred = _get_oof_predictions(context, name)
    true = data.task.get_true_values(data.y[rows])[:, target]
    predicted = data.task.to_user_scale(y_pred)[:, target]
    ids = pd.Index(data.train_ids.iloc[rows], name=data.layout.id)
    return pd.DataFrame({"true": true, "predicted": predicted, "residual": true - predicted}, ids)


def worst_rows(context: Context, name: str | None = None, count: int = 20) -> pd.DataFrame:
    """Return the `count` rows with the largest loss, with their targets, predictions and features."""
    data, task = context.data, context.data.task
    rows, y_pred = _get_oof_predictions(context, name)
    losses = compute_row_losses(context, rows, y_pred)
    order = np.argsort(-losses, kind="stable")[:count]
    rows, y_pred = rows[order], y_pred[order]
    if task.class_count > 2 and len(task.targets) == 1:
        labels = np.array(task.labels[0])[y_pred.argmax(axis=1)]
        predicted = pd.DataFrame({"predicted": labels, "with probability": y_pred.max(axis=1)})
    else:
        predicted = pd.DataFrame(task.to_user_scale(y_pred), columns=task.outputs).add_prefix("predicted ")
    parts = [
        pd.DataFrame({"loss": losses[order]}),
        decode_targets(task, data.y[rows]),
        predicted,
        data.train.iloc[rows][data.get_feature_names()].reset_index(drop=True),
    ]
    return pd.concat(parts, axis=1).set_axis(pd.Index(data.train_ids.iloc[rows], name=data.layout.id))


def worst_segments(context: Context, name: str | None = None, count: int = 15) -> pd.DataFrame:
    """Return the levels or ranges of columns whose share of the loss most exceeds their share of the rows.

    Segments that hold the same rows are merged: `same rows` lists the others.
    """
    data = context.data
    max_cells = 50_000 * len(data.task.outputs)
    rows, (y_pred,) = sample_oof_predictions(context, [get_member(context, name)], max_cells)
    losses = compute_row_losses(context, rows, y_pred)
    excess_losses = pd.Series((losses - losses.mean()) / max(losses.sum(), 1e-300))
    candidates = []
    for column in data.get_feature_names()[:_MAX_SEGMENT_COLUMNS]:
        labels = _assign_segment_labels(data.train[column].iloc[rows])
        totals = excess_losses.groupby(labels).sum(min_count=_MIN_SEGMENT_ROWS)
        if totals.max() > 1e-9:
            candidates.append((totals.max(), column, totals.idxmax(), labels == totals.idxmax()))
    segments: list[tuple[float, str, str, Array, list[str]]] = []
    for excess, column, label, mask in sorted(candidates, key=lambda candidate: -candidate[0]):
        for *_, other_mask, aliases in segments:
            if (mask & other_mask).sum() >= _MERGE_SIMILARITY * (mask | other_mask).sum():
                aliases.append(f"{column}: {label}")
                break
        else:
            segments.append((excess, column, label, mask, []))
    table = [
        [column, label, mask.mean(), losses[mask].mean() / losses.mean(), excess, "; ".join(aliases)]
        for excess, column, label, mask, aliases in segments[:count]
    ]
    header = ["column", "segment", "share of rows", "times the mean loss", "share of loss in excess", "same rows"]
    return pd.DataFrame(table, columns=header)


def _get_oof_predictions(context: Context, name: str | None) -> tuple[Array, Array]:
    rows, (y_pred,) = sample_oof_predictions(context, [get_member(context, name)], max_cells=10**12)
    return rows, y_pred


def _require_task(context: Context, analysis: str, target_kind: str, is_supported: bool) -> None:
    if not is_supported:
        raise UserError(
            f"{analysis}() requires a target of {target_kind}; the task is {context.data.task.description}."
        )


def _assign_segment_labels(values: pd.Series, bin_count: int = 10) -> Array:
    """Return each value as text if it is a level, and otherwise the range of its quantile bin."""
    if isinstance(values.dtype, pd.CategoricalDtype) or values.nunique() <= bin_count:
        labels = values.map("{:.12g}".format, "ignore") if values.dtype.kind == "f" else convert_to_strings(values)
        return np.asarray(labels.fillna("missing"))
    edges = values.quantile(np.linspace(0, 1, bin_count + 1), interpolation="nearest").drop_duplicates()
    if values.dtype.kind == "M":
        edge_labels = edges.dt.strftime("%Y-%m-%d %H:%M").str.removesuffix(" 00:00")
    else:
        edge_labels = edges.map("{:.6g}".format)
    ranges = np.array([*(f"{low} to {high}" for low, high in pairwise(edge_labels)), "missing"], object)
    codes = np.searchsorted(edges.to_numpy()[1:-1], values.to_numpy())
    return np.asarray(ranges[np.where(values.isna(), -1, codes)])
