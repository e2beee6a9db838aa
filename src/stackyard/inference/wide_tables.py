"""Recognises a forecast whose train table and sample have a row per series and a column per period."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from stackyard.io.dates import is_date_column
from stackyard.io.ids import join_columns
from stackyard.io.reshaping import match_repeated_columns
from stackyard.io.tables import Table
from stackyard.schema.schema import SAMPLE, TRAIN, RowMatch, Schema
from stackyard.schema.tables import Unpivot

_MIN_TRAIN_PERIODS = 8


def infer_period_columns(schema: Schema, train: Table, sample: Table) -> Schema:
    """Return `schema` with both tables unpivoted, if the sample has train's series and columns for periods."""
    if schema.submission.rows not in (None, RowMatch.PERIODS):
        return schema
    keys = [name for name in sample.columns if train.find_column(name)]
    future = [name for name in sample.columns if name not in keys]
    future_pattern = _find_pattern(future)
    if not keys or not future_pattern or len(match_repeated_columns(future, future_pattern)) < len(future):
        return schema
    train_unpivot = schema.tables[TRAIN].unpivot or _infer_unpivot(train, schema.task.targets)
    train_keys = join_columns(train, keys)
    if not train_unpivot or not train_keys.is_unique or join_columns(sample, keys).isin(train_keys).mean() < 0.3:
        return schema
    target = next(iter(train_unpivot.columns))
    sample_unpivot = schema.tables[SAMPLE].unpivot or Unpivot(
        {target: future_pattern}, train_unpivot.index, tuple(keys)
    )
    tables = {
        TRAIN: replace(schema.tables[TRAIN], unpivot=train_unpivot),
        SAMPLE: replace(schema.tables[SAMPLE], unpivot=sample_unpivot),
    }
    copied = {name: train.find_column(name) or name for name in (*keys, train_unpivot.index)}
    return replace(
        schema,
        task=replace(schema.task, targets=(target,)),
        submission=replace(schema.submission, rows=RowMatch.PERIODS, copied=copied),
        tables=schema.tables | tables,
    )


def _infer_unpivot(train: Table, targets: tuple[str, ...] | None) -> Unpivot | None:
    names = list(train.columns)
    pattern = _find_pattern(names)
    if pattern is None or (targets and train.find_column(targets[0])):
        return None
    matches = match_repeated_columns(names, pattern)
    keep = tuple(name for label, name in matches.items() if not _is_period_label(label))
    if len(matches) - len(keep) < _MIN_TRAIN_PERIODS:
        return None
    target, index = (targets or ["value"])[0], "period"
    while train.find_column(target) or train.find_column(index):
        target, index = f"{target}_", f"{index}_"
    return Unpivot({target: pattern}, index, keep)


def _find_pattern(names: list[str]) -> str | None:
    """Return the pattern of the longest run of two or more `names` that end in consecutive numbers or in dates."""
    labels: dict[str, list[str]] = {}
    for name in names:
        if match := re.fullmatch(r"([^\d*]*)(\d.*)", name):
            labels.setdefault(match[1], []).append(match[2])
    for prefix in sorted(labels, key=lambda prefix: -len(labels[prefix])):
        values = pd.Series(labels[prefix], dtype="str")
        are_consecutive = values.str.fullmatch(r"\d{1,9}").all() and (np.diff(np.sort(values.astype(int))) == 1).all()
        if len(values) > 1 and (are_consecutive or is_date_column(values)):
            return f"{prefix}*"
    return None


def _is_period_label(label: str) -> bool:
    return label[0].isdigit()
