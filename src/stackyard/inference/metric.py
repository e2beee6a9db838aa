"""Infers the metric if none is given, the variant of a metric that the data calls for, and its group column."""

from dataclasses import replace

import numpy as np
import pandas as pd

from stackyard.dataset.columns import ColumnReader
from stackyard.errors import UserError, format_override, format_values, make_unknown_error
from stackyard.inference.answers import match_class_columns, parse_quantile_names
from stackyard.io.tables import Table
from stackyard.metrics.catalog import METRICS, Metric, find_metric, make_pinball_metric
from stackyard.metrics.kinds import MetricInput
from stackyard.metrics.loading import make_grouped_metric, set_input_kind
from stackyard.schema.schema import RowMatch, Schema, SubmissionSchema

_MAX_INTEGER_CLASSES = 20
_HEAD_ROW_COUNT = 1_000

type Examples = dict[str, pd.Series]
"""The answer columns of the sample submission, as text."""


def infer_metric(
    reader: ColumnReader,
    test: Table,
    targets: list[str],
    metric: Metric | None,
    examples: Examples,
    group: str | None,
    classes: list[str],
) -> tuple[Metric, str | None]:
    """Return the variant of `metric` that suits the data, and the column within whose groups it is computed."""
    examples = {name: values.iloc[:_HEAD_ROW_COUNT] for name, values in examples.items()}
    if metric is None:
        metric = _infer_default_metric(reader, targets, examples)
    elif "takes" in metric.undeclared:
        metric = set_input_kind(metric, _infer_input_kind(reader, targets, examples, metric.name))
    elif metric.name in ("gini", "normalized_gini") and not metric.is_custom:
        is_regression = not classes and len(examples) <= len(targets) and _count_numbers(reader, targets[0]) > 2
        metric = METRICS["normalized_gini" if is_regression else "gini"]
    elif len(metric.quantiles) == 1 and len(examples) > len(targets) == 1:
        metric = _infer_quantiles(list(examples))
    if group:
        column = reader.table.find_column(group)
        if column is None:
            advice = "group=auto forgets an earlier choice."
            raise make_unknown_error(f"column in {reader.table.source} for group=", group, reader.table.columns, advice)
        return make_grouped_metric(metric), column
    may_rank_rows = (
        metric.input_kind == MetricInput.RANKING and not classes and _accepts_scores(reader, targets, examples)
    )
    if not (metric.is_grouped or may_rank_rows):
        return metric, None
    candidates = _find_group_columns(reader.table, test, targets)
    if len(candidates) == 1:
        metric = make_grouped_metric(metric)
        reader.notes.append(
            f"{metric.name} is computed within each '{candidates[0]}'. For another column: group=COLUMN."
        )
        return metric, candidates[0]
    if metric.is_grouped or candidates or (examples and _count_numbers(reader, targets[0]) <= metric.options["k"]):
        overrides = " or ".join(format_override("group", name) for name in candidates) or "group=COLUMN"
        raise UserError(f"metric={metric.name} needs the column that identifies each query or period: {overrides}")
    return metric, None


def infer_ranked_submission(schema: Schema, test: Table, sample: Table | None, metric: Metric | None) -> Schema:
    """Complete `schema.submission` if `metric` ranks, and the sample has only a query and an item column of `test`."""
    is_ranking = metric and (metric.input_kind == MetricInput.RANKING or metric.ranks_rows)
    if schema.submission.rows or not is_ranking or sample is None or len(sample.columns) != 2:
        return schema
    copied = {name: test_name for name in sample.columns if (test_name := test.find_column(name))}
    if len(copied) < 2:
        return schema
    queries, items = map(test.get_text, copied.values())
    if queries.is_unique or items.nunique() == 1:  # Test has an id, or a placeholder for the target.
        return schema
    has_lists = sample.get_text(next(iter(copied))).is_unique
    submission = SubmissionSchema(
        RowMatch.RANKED_LISTS if has_lists else RowMatch.RANKED_ROWS, copied=copied, answers={}
    )
    task = replace(schema.task, group=schema.task.group or next(iter(copied.values())))
    return replace(schema, submission=submission, task=task)


def _count_numbers(reader: ColumnReader, name: str) -> int:
    """Return the number of distinct values in a column of numbers, and 0 for any other column."""
    values, unparsed = reader.parse_numbers(name)
    if len(unparsed):
        return 0
    return len(np.unique(values[np.isfinite(values)]))


def _infer_default_metric(reader: ColumnReader, targets: list[str], examples: Examples) -> Metric:
    values, unparsed = reader.parse_numbers(targets[0])
    numbers = values[np.isfinite(values)]
    text = reader.table.get_text(targets[0])
    distinct_count = text.replace("", None).nunique() if len(unparsed) else len(np.unique(numbers))
    cells = next(iter(examples.values()), pd.Series([], dtype="str"))
    if len(examples) > len(targets):
        has_many_numbers = not len(unparsed) and distinct_count > max(len(examples), _MAX_INTEGER_CLASSES)
        if has_many_numbers and (quantiles := parse_quantile_names(list(examples))):
            return make_pinball_metric(quantiles)
        return METRICS["logloss"]
    if distinct_count == 2:
        return METRICS["accuracy" if cells.str.match(r"[^\W\d]").any() else "auc"]
    if unparsed.sum() > len(numbers):
        if len(cells) and " " in cells.iloc[0] and not cells.isin(text).any():
            return find_metric(f"map{len(cells.iloc[0].split())}")
        return METRICS["accuracy"]
    are_integers = not (numbers % 1).any() and not _has_fractions(cells)
    if are_integers and distinct_count <= _MAX_INTEGER_CLASSES and len(targets) == 1:
        return METRICS["accuracy"]
    return METRICS["rmse"]


def _has_fractions(cells: pd.Series) -> bool:
    return bool(cells.str.contains(r"[.,]\d*[1-9]").any())


def _infer_input_kind(reader: ColumnReader, targets: list[str], examples: Examples, name: str) -> MetricInput:
    """Return what a custom metric takes, if the targets and the sample allow only one answer."""
    default_metric = _infer_default_metric(reader, targets, examples)
    labels = reader.table.get_text(targets[0]).replace("", None).dropna().unique().tolist()
    if default_metric.name == "rmse":
        return MetricInput.NUMBERS
    if default_metric.name == "auc" and any(map(_has_fractions, examples.values())):
        return MetricInput.PROBABILITIES
    if default_metric.name == "logloss" and match_class_columns(labels, list(examples)):
        return MetricInput.PROBABILITIES
    if default_metric.name == "accuracy" and examples and len(labels) > 2 and not _count_numbers(reader, targets[0]):
        return MetricInput.LABELS
    raise UserError(
        f"The data does not show whether the metric '{name}' takes probabilities, labels or numbers. "
        f'State it on the function, as in {name}.takes = "probabilities".'
    )


def _infer_quantiles(names: list[str]) -> Metric:
    if quantiles := parse_quantile_names(names):
        return make_pinball_metric(quantiles)
    raise UserError(
        f"The sample has the answer columns {format_values(names)}, whose names do not state their quantiles. "
        "List the percentiles in the metric, as in metric=pinball5_50_95, for columns in increasing order."
    )


def _accepts_scores(reader: ColumnReader, targets: list[str], examples: Examples) -> bool:
    """Return whether the target could be a relevance, and the submission one score per row."""
    are_single_numbers = all(pd.to_numeric(cells, errors="coerce").notna().all() for cells in examples.values())
    return len(targets) == 1 and len(examples) <= 1 and are_single_numbers and _count_numbers(reader, targets[0]) > 0


def _find_group_columns(train: Table, test: Table, targets: list[str]) -> list[str]:
    """Return the columns whose equal values are adjacent in `train`, and whose values in `test` are mostly new.

    Of several columns that divide the rows into the same groups, only the first is returned.
    """
    columns_by_partition: dict[bytes, str] = {}
    for name, cells in train.columns.items():
        test_name = test.find_column(name)
        if name in targets or test_name is None or not _forms_blocks(cells[:_HEAD_ROW_COUNT].to_pandas()):
            continue
        text = train.get_text(name)
        if _forms_blocks(text) and text.nunique() > 2 and test.get_text(test_name).isin(text).mean() < 0.5:
            columns_by_partition.setdefault(pd.factorize(text)[0].tobytes(), name)
    return list(columns_by_partition.values())


def _forms_blocks(values: pd.Series) -> bool:
    """Return whether equal values are adjacent, with at least 1.5 rows per value on average."""
    codes = pd.factorize(values, use_na_sentinel=False)[0]
    return bool((np.diff(codes) >= 0).all() and len(codes) >= 1.5 * (codes.max() + 1))
