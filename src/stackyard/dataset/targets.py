"""Reads the target columns, and derives the task from them and the metric."""

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.dataset.columns import ColumnReader
from stackyard.dataset.labels import find_label_indices, read_labels
from stackyard.errors import UserError, format_override, format_values
from stackyard.io.spelling import fold_spelling
from stackyard.metrics.catalog import METRICS, Metric
from stackyard.metrics.groups import MAX_RELEVANCE
from stackyard.metrics.kinds import MetricInput, TaskKind
from stackyard.metrics.survival import compute_risk_scores, encode_outcomes
from stackyard.metrics.task import GroupedTask, QuantileTask, SurvivalTask, Task

_MIN_SKEWNESS = 1.0
_EVENT_VALUES = {"1": 1, "true": 1, "yes": 1, "event": 1, "0": 0, "false": 0, "no": 0, "censored": 0, "censoring": 0}


def read_targets(
    reader: ColumnReader, targets: list[str], metric: Metric, classes: list[str], group: str | None = None
) -> tuple[Task, Array]:
    """Return the task, and its targets on the models' scale, with NaN in the rows that have none."""
    task: Task
    if metric.is_survival:
        task = _make_survival_task(reader, targets)
        y = _read_risk_scores(reader, task)
    elif metric.input_kind == MetricInput.NUMBERS:
        task, y = _read_numeric_targets(reader, targets, metric)
    else:
        labels, columns = zip(*(read_labels(reader, name, metric, classes) for name in targets), strict=True)
        kind = TaskKind.ORDERED if metric.input_kind == MetricInput.ORDERED else TaskKind.CLASSES
        task, y = Task(kind, tuple(targets), labels), np.column_stack(columns)
    for name, values in zip(targets, y[np.isfinite(y).all(axis=1)].T, strict=False):
        if not len(values) or values.min() == values.max():
            problem = "the same value in every row" if len(values) else "no values"
            raise UserError(
                f"{reader.describe_column(name)}, the target, has {problem}. "
                "Check the file, or name another: target=COLUMN."
            )
    _check_class_count(reader, task, metric)
    if group:
        task = GroupedTask(task.kind, task.targets, task.labels, task.transform, group=group)
    return task, y


def read_metric_column(reader: ColumnReader, task: Task) -> Array | None:
    """Return what the metric needs of each labelled row besides its target: its group code or its survival outcome."""
    if isinstance(task, SurvivalTask):
        return encode_outcomes(*_read_times_and_events(reader, task))
    if task.group_column is None:
        return None
    texts = reader.table.get_text(task.group_column)
    location = reader.describe_column(task.group_column)
    if blank_count := int((texts == "").sum()):
        raise UserError(f"{location}, the group, is blank in {blank_count:,} rows. Fill them in, or change group=.")
    if texts.is_unique:
        raise UserError(f"{location} has a different value in every row, so it forms no groups. Change group=.")
    return np.asarray(pd.factorize(texts)[0])


def read_known_targets(reader: ColumnReader, task: Task) -> Array:
    """Return the targets of `task` from another labelled table, such as extra training rows."""
    names = []
    for target in task.source_columns:
        name = reader.table.find_column(target)
        if name is None:
            raise UserError(f"{reader.table.source} has no column '{target}', the target. Add or rename it.")
        names.append(name)
    if isinstance(task, SurvivalTask):
        return _read_risk_scores(reader, task)
    if task.kind == TaskKind.NUMBERS:
        y = np.column_stack([_read_numbers(reader, name, METRICS["rmse"]) for name in names])
        return task.to_model_scale(np.repeat(y, len(task.targets) // len(names), axis=1))
    columns = []
    for name, labels in zip(names, task.labels, strict=True):
        texts = reader.table.get_text(name)
        indices = find_label_indices(texts, labels)
        if (is_unknown := (indices < 0) & (texts != "")).any():
            raise UserError(
                f"{reader.describe_column(name)} has the label {format_values(texts[is_unknown].unique(), 3)}, which "
                f"train lacks.\nSpell its labels as train does: {format_values(labels)}."
            )
        columns.append(np.where(indices < 0, np.nan, indices))
    return np.column_stack(columns)


def _read_numbers(reader: ColumnReader, name: str, metric: Metric) -> Array:
    values, unparsed = reader.parse_numbers(name)
    if len(unparsed):
        raise UserError(
            f"{reader.describe_column(name)} holds {format_values(unparsed.index, 3)}, but metric={metric.name} needs "
            "numbers.\nCorrect those cells or, for classes, choose a metric such as accuracy, auc or logloss."
        )
    return np.asarray(values)


def _read_numeric_targets(reader: ColumnReader, targets: list[str], metric: Metric) -> tuple[Task, Array]:
    y = np.column_stack([_read_numbers(reader, name, metric) for name in targets])
    _check_target_range(reader, targets, y, metric)
    if len(metric.quantiles) <= 1:
        task = Task(TaskKind.NUMBERS, tuple(targets), (), _select_transform(y, metric))
        return task, task.to_model_scale(y)
    if len(targets) > 1:
        raise UserError(f"metric={metric.name} is for one target, not {format_values(targets)}. Choose one: target=.")
    outputs = tuple(f"{targets[0]}_q{100 * quantile:g}" for quantile in metric.quantiles)
    task = QuantileTask(TaskKind.NUMBERS, outputs, (), column=targets[0], quantiles=metric.quantiles)
    return task, np.repeat(y, len(outputs), axis=1)


def _check_target_range(reader: ColumnReader, targets: list[str], y: Array, metric: Metric) -> None:
    minimum, maximum = np.nanmin(y, initial=np.inf), np.nanmax(y, initial=-np.inf)
    if metric.transform in ("log1p", "positive") and minimum < 0:
        raise UserError(
            f"{reader.table.source}: the target {format_values(targets)} goes down to {minimum:g}, "
            f"and metric={metric.name} cannot score negative numbers. Choose another, such as rmse."
        )
    if metric.ranks_rows and (minimum < 0 or maximum > MAX_RELEVANCE):
        raise UserError(
            f"{reader.table.source}: the target {format_values(targets)} ranges from {minimum:g} to {maximum:g}, but "
            f"metric={metric.name} needs a relevance from 0 to {MAX_RELEVANCE}. For other numbers use group_spearman."
        )


def _select_transform(y: Array, metric: Metric) -> str:
    minimum = np.nanmin(y, initial=np.inf)
    match metric.transform:
        # The absolute error of a logarithm approximates the relative error.
        case "relative" if minimum > 0:
            return "log"
        case "relative" if minimum == 0:
            return "log1p"
        # A metric of the order gains more from damping the noise of a long tail than it loses by the changed mean.
        case "skewed" if minimum >= 0 and pd.DataFrame(y).skew().min() > _MIN_SKEWNESS:
            return "sqrt"
        case "relative" | "skewed":
            return "none"
    return metric.transform


def _make_survival_task(reader: ColumnReader, targets: list[str]) -> SurvivalTask:
    event_columns = [name for name in targets if _parse_events(reader.table.get_text(name)) is not None]
    if len(targets) != 2 or len(event_columns) != 1:
        raise UserError(
            "metric=concordance needs two targets: a time, and an event column with 1 for an observed event and 0 for "
            f"a censored row. The targets are {format_values(targets)}. Name them as in 'target=[time,event]'."
        )
    [time_column] = set(targets) - set(event_columns)
    return SurvivalTask(TaskKind.NUMBERS, ("risk",), (), time_column=time_column, event_column=event_columns[0])


def _parse_events(texts: pd.Series) -> Array | None:
    """Return 1 for an event, 0 for a censored row and NaN for a blank, or None if `texts` holds anything else."""
    events = fold_spelling(texts.str.lower()).map(_EVENT_VALUES).astype(float)
    if events[texts != ""].isna().any():
        return None
    return np.asarray(events)


def _read_times_and_events(reader: ColumnReader, task: SurvivalTask) -> tuple[Array, Array]:
    time_column, event_column = (str(reader.table.find_column(name)) for name in task.source_columns)
    events = _parse_events(reader.table.get_text(event_column))
    if events is None or not (events == 1).any():
        raise UserError(f"{reader.describe_column(event_column)} must hold only 0 and 1, with at least one 1.")
    return _read_numbers(reader, time_column, METRICS["concordance"]), events


def _read_risk_scores(reader: ColumnReader, task: SurvivalTask) -> Array:
    times, events = _read_times_and_events(reader, task)
    is_labelled = np.isfinite(times) & np.isfinite(events)
    y = np.full((len(times), 1), np.nan)
    y[is_labelled, 0] = compute_risk_scores(encode_outcomes(times[is_labelled], events[is_labelled]))
    return y


def _check_class_count(reader: ColumnReader, task: Task, metric: Metric) -> None:
    if task.kind != TaskKind.CLASSES:
        return
    class_count, name = max(zip(map(len, task.labels), task.targets, strict=True))
    problem = f"{reader.describe_column(name)} has {class_count} classes, and metric={metric.name}"
    needs_class_columns = class_count > 2 and metric.input_kind != MetricInput.LABELS
    if len(task.targets) > 1 and (metric.input_kind == MetricInput.RANKING or needs_class_columns):
        raise UserError(
            f"{problem} cannot score several such targets.\n"
            f"Run one at a time with {format_override('target', name)} or choose a metric for labels or numbers."
        )
    if metric.binary_only and class_count > 2:
        raise UserError(f"{problem} needs two. Use f1_macro or f1_micro.")
