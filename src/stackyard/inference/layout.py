"""Infers the id, the targets and the train-only columns from the headers and cells of train, test and the sample."""

import re
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

import numpy as np
import pandas as pd

from stackyard.config.folds import FoldSettings
from stackyard.dataset.columns import ColumnReader, expand_patterns
from stackyard.dataset.main_tables import MainTables
from stackyard.errors import UserError, format_override, format_values, make_unknown_error
from stackyard.inference.answers import match_class_columns
from stackyard.inference.sample import infer_ids, is_blank
from stackyard.io.tables import UNNAMED, Table, match_name
from stackyard.metrics.catalog import Metric
from stackyard.metrics.kinds import MetricInput
from stackyard.schema.schema import ADVERSARIAL_WEIGHT, Schema


def infer_layout(
    schema: Schema, tables: MainTables, reader: ColumnReader, cv: FoldSettings, metric: Metric | None
) -> Schema:
    """Return `schema` with its ids, targets and train-only columns. `reader` is train's."""
    train, test, task = tables.train, tables.test, schema.task
    weight = task.weight and train.find_column(task.weight)
    if task.weight and not weight and task.weight != ADVERSARIAL_WEIGHT and re.fullmatch(r"[\w ]+", task.weight):
        raise _make_setting_error(train, task.weight, "weight")
    targets = []
    for name in task.targets or ():
        if (target := train.find_column(name)) is None:
            raise _make_setting_error(train, name, "target")
        targets.append(target)
    submission = infer_ids(schema.submission, tables, targets)
    train_id = train.find_column(submission.test_id or submission.sample_id or "")

    test_only = [name for name in test.columns if name not in train.columns]
    test_names = {name: name if name in test.columns else match_name(name, test_only) for name in train.columns}
    fold_column = cv.column and train.find_column(cv.column)  # It is no feature, even if test has it.
    stated_train_only = {fold_column, *map(train.require_column, task.train_only)}
    reserved = {train_id, weight, *stated_train_only, *expand_patterns(task.drop, train.columns)}
    reserved |= {train.find_column(name) for name in (cv.group, task.group) if name}
    names = [name for name in train.columns if not name.startswith(UNNAMED)]
    if not targets:
        usable = [name for name in names if name not in reserved]
        candidates = [name for name in usable if not test_names[name] or is_blank(test, str(test_names[name]))]
        answers = list_answer_columns(replace(schema, submission=submission), tables)
        targets = [match for name in answers if (match := match_name(name, usable))]
        if not targets or len(targets) < len(answers):
            targets = _infer_targets(reader, candidates, answers, metric)

    others = [name for name in names if name not in (train_id, weight, *targets)]
    train_only = [name for name in others if not test_names[name] or name in stated_train_only]
    unused = [name for name in test_only if name != submission.test_id and name not in test_names.values()]
    _check_renamed_columns([name for name in train_only if name not in reserved], unused, train, test)
    if len(others) == len(train_only) and train_id is None and not submission.copied:
        raise UserError(f"{train.source} and {test.source} share no column to learn from. Check their headers.")
    left_out = {
        "the test file lacks them": [name for name in train_only if not test_names[name]],
        "the train file lacks them": [name for name in unused if not name.startswith(UNNAMED)],
        "they have no name": [name for name in train.columns if name.startswith(UNNAMED) and name != train_id],
    }
    tables.notes += [
        f"Left out, because {reason}: {format_values(names, 20)}." for reason, names in left_out.items() if names
    ]
    task = replace(task, targets=tuple(targets), train_only=tuple(train_only))
    return replace(schema, task=task, submission=submission)


def list_answer_columns(schema: Schema, tables: MainTables) -> list[str]:
    id_names = {schema.submission.sample_id, *(schema.submission.copied or ())}
    if tables.sample:
        return [name for name in tables.sample.columns if name not in id_names]
    return []


def _make_setting_error(table: Table, name: str, key: str) -> UserError:
    advice = f"{key}=auto forgets an earlier choice."
    return make_unknown_error(f"column in {table.source} for {key}=", name, table.columns, advice)


def _infer_targets(reader: ColumnReader, candidates: list[str], answers: list[str], metric: Metric | None) -> list[str]:
    """Choose among `candidates`, the columns that test lacks or leaves blank."""
    train = reader.table
    if not candidates:
        raise UserError(
            f"Every column of {train.source} is in the test file too, so none stands out as the target.\n"
            "Name it: target=COLUMN."
        )
    if len(candidates) == 1 or (metric and metric.is_survival and len(candidates) == 2):
        return candidates
    if len(answers) > 1:
        matches = [name for name in candidates if match_class_columns(list(train.get_text(name).unique()), answers)]
        if len(matches) == 1:
            return matches
    if metric and not answers and candidates == list(train.columns)[-len(candidates) :]:
        # Several trailing measurements are all targets. Counts are not, since they may be the parts of one total.
        if metric.input_kind == MetricInput.NUMBERS and all(
            _has_fractions(*reader.parse_numbers(name)) for name in candidates
        ):
            return candidates
        if metric.input_kind == MetricInput.LABELS and all(
            2 <= train.get_text(name).nunique() <= 20 for name in candidates
        ):
            reader.notes.append(
                f"All of {format_values(candidates)} are targets. "
                f"For one alone: {format_override('target', candidates[-1])}"
            )
            return candidates
    raise UserError(
        f"{train.source} has several columns that the test file lacks: {format_values(candidates)}.\n"
        f"Name the target, as in {format_override('target', candidates[-1])} or, for all, "
        f"{format_override('target', candidates[:20])}"
    )


def _has_fractions(values: np.ndarray, unreadable: pd.Series) -> bool:
    return bool(unreadable.empty and np.nansum(values % 1) > 0)


def _check_renamed_columns(train_only: Sequence[str], test_only: Sequence[str], train: Table, test: Table) -> None:
    for name in train_only:
        for test_name in test_only:
            first, second = name.casefold(), test_name.casefold()
            if get_close_matches(first, [second], cutoff=0.75) or (len(first) > 2 and second.startswith(first)):
                raise UserError(
                    f"{test.source} has no column '{name}', which {train.source} has. It has '{test_name}'.\n"
                    f"Rename it, or leave it out with {format_override('drop', [name])}"
                )
