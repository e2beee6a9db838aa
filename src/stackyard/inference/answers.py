"""Infers what each answer column of the sample submission holds, and how it spells its values."""

import re
from dataclasses import replace

import pandas as pd

from stackyard.errors import UserError, format_values
from stackyard.inference.positive_class import find_affirmative_label, find_named_class
from stackyard.io.spelling import fold_spelling, is_percent
from stackyard.io.tables import Table, match_name
from stackyard.metrics.catalog import Metric, convert_to_quantiles
from stackyard.metrics.kinds import MetricInput, TaskKind
from stackyard.metrics.task import QuantileTask, SurvivalTask, Task
from stackyard.schema.answers import AnswerColumn

_PERCENT_SAMPLE_SIZE = 300
_SPELLING_SAMPLE_SIZE = 10_000


def infer_answer_columns(
    task: Task, metric: Metric, train: Table, sample: Table | None, names: list[str], has_class_order: bool
) -> dict[str, AnswerColumn]:
    """Return the meaning of the columns `names` of `sample`. With no sample, return a column per target or class.

    `has_class_order` says that the user gave `classes=`, so that 0, 1, ... in the sample can stand for the classes.
    """
    if sample is not None:
        columns = _match_sample_columns(task, metric, sample.source, names)
    elif task.class_count > 2 and metric.input_kind == MetricInput.PROBABILITIES:
        columns = {f"{task.targets[0]}_{label}": AnswerColumn(task.targets[0], label) for label in task.labels[0]}
    else:
        columns = {target: AnswerColumn(target) for target in task.targets}
    for name, column in columns.items():
        examples = pd.Series([], dtype="str") if sample is None else sample.get_text(name)
        if task.kind == TaskKind.NUMBERS:
            columns[name] = replace(column, percent=_infer_percent_suffix(task, column.target, train, examples))
        elif column.label is None:
            labels = task.labels[task.targets.index(column.target)]
            submitted = _infer_spelling(labels, examples, has_class_order)
            spelling = {label: text for label, text in zip(labels, submitted, strict=True) if label != text}
            outputs_labels = metric.input_kind in (MetricInput.LABELS, MetricInput.ORDERED)
            is_ambiguous = outputs_labels and len(columns) == 1 and _has_unmatched_indicators(submitted, examples)
            columns[name] = replace(column, spelling=spelling or None, ambiguous=is_ambiguous)
    return columns


def match_class_columns(labels: list[str], names: list[str]) -> dict[str, int] | None:
    """Return the index in `labels` of each name, if `names` are the labels behind a common prefix such as `Status_`."""
    if len(names) != len(labels):
        return None
    for normalise in (str, _normalise_label):
        columns, classes = [normalise(name) for name in names], [normalise(label) for label in labels]
        for prefix_length in range(min(map(len, columns))):
            suffixes = [column[prefix_length:] for column in columns]
            has_common_prefix = len({column[:prefix_length] for column in columns}) == 1
            if has_common_prefix and len(set(suffixes)) == len(suffixes) and set(suffixes) == set(classes):
                return {name: classes.index(suffix) for name, suffix in zip(names, suffixes, strict=True)}
    return None


def _normalise_label(text: str) -> str:
    return re.sub(r"[\W_]+", "_", re.sub(r"\.0+$", "", text)).casefold()


def parse_quantile_names(names: list[str]) -> list[float] | None:
    """Return the quantiles that column names such as `q10`, `p97.5` or `price_0.05` state, if all of them do."""
    numbers = [re.findall(r"\d*\.?\d+", name) for name in names]
    if len(names) < 2 or not all(numbers):
        return None
    values = [float(matches[-1]) for matches in numbers]
    if len(values) < 99 and sorted(values) == [min(values) + offset for offset in range(len(values))]:
        return None  # Consecutive numbers, as in q1, q2, q3, only count the columns.
    return convert_to_quantiles(values)


def _match_sample_columns(task: Task, metric: Metric, source: str, names: list[str]) -> dict[str, AnswerColumn]:
    if len(names) > len(task.targets) == 1 and task.labels:
        return _match_per_class_columns(task, metric, source, names)
    if len(names) != len(task.targets):
        raise UserError(
            f"{source} has the answer columns {format_values(names)}, but the targets are "
            f"{format_values(task.targets)} under metric={metric.name}.\n"
            "Check metric=, and name the targets with target=[…]."
        )
    if task.class_count > 2 and metric.input_kind == MetricInput.PROBABILITIES:
        raise UserError(
            f"{source} has one column for {task.class_count} classes, but metric={metric.name} needs one for each.\n"
            "Choose a metric that scores labels, such as accuracy, f1_macro or map3."
        )
    first_target = task.targets[0]
    if metric.input_kind == MetricInput.PROBABILITIES and len(names) == 1 and names[0] != first_target:
        index = find_named_class(names[0], first_target, task.labels[0])
        if index is not None:
            return {names[0]: AnswerColumn(first_target, task.labels[0][index])}
    targets = [match_name(name, task.targets) for name in names]
    if isinstance(task, QuantileTask) and (quantiles := parse_quantile_names(names)):
        if tuple(sorted(quantiles)) != task.quantiles:
            raise UserError(
                f"The columns {format_values(names)} of {source} are not the quantiles of metric={metric.name}. "
                "Use metric=pinball to take the quantiles from the sample."
            )
        targets = [task.targets[task.quantiles.index(quantile)] for quantile in quantiles]
    if not all(targets):
        targets = list(task.targets)
    return {name: AnswerColumn(str(target)) for name, target in zip(names, targets, strict=True)}


def _match_per_class_columns(task: Task, metric: Metric, source: str, names: list[str]) -> dict[str, AnswerColumn]:
    target, labels = task.targets[0], task.labels[0]
    indices = match_class_columns(list(labels), names)
    if indices is None:
        raise UserError(
            f"{source} has the columns {format_values(names)}, which are not the classes of '{target}': "
            f"{format_values(labels)}.\nName the columns after the classes, or check target=."
        )
    if task.kind == TaskKind.ORDERED:
        raise UserError(
            f"{source} wants a column per class, which metric={metric.name} does not give. Use logloss or auc."
        )
    return {name: AnswerColumn(target, labels[index]) for name, index in indices.items()}


def _infer_percent_suffix(task: Task, target: str, train: Table, examples: pd.Series) -> str | None:
    """A target with percent signs is read as fractions. It is written as in the sample, or else as in train."""
    if isinstance(task, SurvivalTask):
        return None
    source_column = task.column if isinstance(task, QuantileTask) else target
    if not is_percent(train.get_text(source_column)[:_PERCENT_SAMPLE_SIZE]):
        return None
    examples = examples[:_PERCENT_SAMPLE_SIZE]
    if examples.empty or is_percent(examples):
        return "%"
    if 0 < pd.to_numeric(examples, errors="coerce").max() < 1:  # The sample has fractions.
        return None
    return ""


def _infer_spelling(labels: tuple[str, ...], examples: pd.Series, has_class_order: bool) -> tuple[str, ...]:
    """Return `labels` as the sample writes them (1 for 1.0, TRUE for True), including those that it does not show."""
    sample_values = set(examples.iloc[:_SPELLING_SAMPLE_SIZE])
    folded = fold_spelling(pd.Index(labels))
    are_integers = folded.str.fullmatch(r"-?\d+").all()
    candidates = [labels, folded, *([*map(convert, labels)] for convert in (str.lower, str.upper, str.title))]
    if are_integers and 0 < folded.isin(labels).sum() < len(labels):  # Train mixes spellings, such as 0 and 1.0.
        candidates.insert(0, folded)
    for candidate in candidates:
        if sample_values <= set(candidate) and len(set(candidate)) == len(labels):
            return tuple(candidate)
    index_texts = tuple(map(str, range(len(labels))))
    if sample_values <= set(index_texts) and not are_integers:
        if has_class_order and set(folded) != {"false", "true"}:
            return index_texts
        if len(labels) == 2 and (positive_index := find_affirmative_label(labels)) is not None:
            return tuple(str(int(index == positive_index)) for index in range(2))
    if set(folded) == {"0", "1"} and sample_values <= {"False", "True"}:
        return tuple(str(label == "1") for label in folded)
    return labels


def _has_unmatched_indicators(labels: tuple[str, ...], examples: pd.Series) -> bool:
    """Return whether the sample has 0 and 1 for two other `labels`. A column of zeros is only a placeholder."""
    sample_values = set(examples)
    return len(labels) == 2 and sample_values in ({"1"}, {"0", "1"}) and not sample_values & set(labels)
