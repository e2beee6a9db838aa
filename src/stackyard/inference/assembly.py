"""Infers how the main tables fit together where a download has them in parts, or has no test file."""

import re
from dataclasses import replace
from itertools import islice, permutations
from pathlib import Path

import pandas as pd

from stackyard.dataset.main_tables import count_id_parts, split_ids
from stackyard.dataset.tables import apply_dialect, apply_unpivot, get_stem
from stackyard.errors import format_override
from stackyard.inference.files import add_side_sources
from stackyard.inference.headers import infer_column_names
from stackyard.inference.roles import Source
from stackyard.inference.wide_tables import infer_period_columns
from stackyard.io.ids import join_columns
from stackyard.io.tables import Table, match_name
from stackyard.schema.schema import LABELS, SAMPLE, TEST, TRAIN, RowMatch, Schema

_TARGET_NAMES = ("target", "label", "class", "y", "outcome")
_ID_SEPARATORS = (" x ", " X ", "_", "|", "/", "-", " ")


def infer_assembly(schema: Schema, cells: dict[str, Table], notes: list[str]) -> Schema:
    """Complete what `assemble_tables` needs of `schema`. `cells` holds the main tables, and is updated to match."""
    infer_column_names(cells, notes)
    tables = schema.tables | {role: apply_dialect(schema.tables[role], table.dialect) for role, table in cells.items()}
    schema = replace(schema, tables=tables)
    if LABELS in cells and SAMPLE in cells and _has_many_rows_per_label(cells[TRAIN], cells[LABELS]):
        schema = _promote_labels(schema, cells)
    if TEST in cells:
        return schema
    if SAMPLE not in cells:
        return _infer_single_target(schema, cells, notes)
    schema = infer_period_columns(schema, cells[TRAIN], cells[SAMPLE])
    submission = schema.submission
    if submission.rows == RowMatch.PERIODS or submission.test_columns or submission.id_template:
        return schema
    train, sample = apply_unpivot(cells[TRAIN], schema.tables[TRAIN]), cells[SAMPLE]
    if names := _find_test_columns(train, sample, schema.task.targets or ()):
        return replace(schema, submission=replace(submission, test_columns=names))
    return replace(schema, submission=replace(submission, id_template=_infer_split_template(train, sample)))


def _has_many_rows_per_label(train: Table, labels: Table) -> bool:
    keys = [name for name in labels.columns if train.find_column(name)]
    return bool(keys) and train.row_count > 1.5 * labels.row_count and not join_columns(train, keys).is_unique


def _promote_labels(schema: Schema, cells: dict[str, Table]) -> Schema:
    """Make the labels the main table, and the train and test files its side table."""
    tables = dict(schema.tables)
    demoted = [tables.pop(role) for role in (TRAIN, TEST) if role in tables]
    sources = [Source(file, get_stem(Path(file)), table.sheets) for table in demoted for file in table.files]
    cells.pop(TEST, None)
    cells[TRAIN] = cells.pop(LABELS)
    return replace(schema, tables=add_side_sources({TRAIN: tables.pop(LABELS)} | tables, sources))


def _infer_single_target(schema: Schema, cells: dict[str, Table], notes: list[str]) -> Schema:
    if schema.task.targets:
        return schema
    unpivot = schema.tables[TRAIN].unpivot
    names = list(unpivot.columns) if unpivot else list(cells.get(LABELS, cells[TRAIN]).columns)
    target = next((name for name in names if re.sub(r"\W", "", name).lower() in _TARGET_NAMES), names[-1])
    notes.append(
        f"The target is taken to be '{target}'. To confirm it, or name another: {format_override('target', target)}"
    )
    return replace(schema, task=replace(schema.task, targets=(target,)))


def _find_test_columns(train: Table, sample: Table, targets: tuple[str, ...]) -> tuple[str, ...]:
    """Return the columns of the sample that are columns of train, and are not answers."""
    header = list(sample.columns)
    names = [name for name in header[: None if targets else -1] if train.find_column(name)]
    names = [name for name in names if not match_name(name, targets)]
    return tuple(name for name in names if name == header[0] or sample.get_text(name).nunique() > 1)


def _infer_split_template(train: Table, sample: Table) -> str | None:
    """Return a template such as {shop}_{day}, if the parts of the sample's ids resemble columns of train."""
    ids = sample.get_text(next(iter(sample.columns)))[:200]
    names = [name for name in islice(train.columns, 8) if not sample.find_column(name)]
    values = {name: pd.Series(train.get_text(name).unique()) for name in names}
    shapes = {name: _mask_digits(values[name][:200]) for name in names}
    best_score, best_template = 0.0, None
    for separator in filter(ids[0].__contains__, _ID_SEPARATORS):
        part_counts = {name: count_id_parts(train, name, separator) for name in names}
        part_count = ids.str.count(re.escape(separator)).max() + 1
        for order in (order for length in range(2, 5) for order in permutations(names, length)):
            if sum(map(part_counts.__getitem__, order)) != part_count:
                continue
            scores = [
                part.isin(values[name]).mean() + _mask_digits(part).isin(shapes[name]).mean() / 2
                for name, part in split_ids(ids, separator, list(order), train).items()
            ]
            if min(scores) >= 0.4 and sum(scores) > best_score:
                best_score, best_template = sum(scores), separator.join(f"{{{name}}}" for name in order)
    return best_template


def _mask_digits(values: pd.Series) -> pd.Series:
    return values.str.replace(r"\d", "0", regex=True)
