"""Loads a competition as a complete schema states. Inference fills in the schema between the same steps."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.dataset.absent_rows import build_zero_rows
from stackyard.dataset.column_checks import check_columns
from stackyard.dataset.columns import Column, ColumnReader, read_columns, read_reference_columns
from stackyard.dataset.competition import Competition
from stackyard.dataset.derived_columns import add_derived_columns, add_reference_columns, list_derivers
from stackyard.dataset.forms import build_form
from stackyard.dataset.layout import Layout, build_layout
from stackyard.dataset.main_tables import MainTables, assemble_tables, read_main_cells
from stackyard.dataset.related.joining import join_side_tables
from stackyard.dataset.targets import read_metric_column, read_targets
from stackyard.dataset.weights import read_weights
from stackyard.digest import hash_array, hash_frame, hash_values
from stackyard.errors import UserError, format_values
from stackyard.io.dates import build_dates
from stackyard.io.ids import read_ids
from stackyard.io.input_files import InputFiles
from stackyard.metrics.balancing import apply_class_weights
from stackyard.metrics.catalog import Metric
from stackyard.metrics.task import Task
from stackyard.schema.kinds import ColumnKind
from stackyard.schema.schema import ADVERSARIAL_WEIGHT, TEST, TRAIN, Schema
from stackyard.schema.tables import TableSchema
from stackyard.schema.time import AbsentRows, TimeSchema

type KindGetter = Callable[[str], ColumnKind]
type AdversarialWeigher = Callable[[pd.DataFrame, pd.DataFrame], Array]


@dataclass
class LabelledRows:
    """The training rows that have a target and a positive weight."""

    layout: Layout
    reader: ColumnReader
    task: Task
    y: Array
    sample_weight: Array | None
    ids: pd.Series


def load_competition(
    schema: Schema, inputs: InputFiles, metric: Metric, scratch_directory: Path, weigh: AdversarialWeigher
) -> Competition:
    """`weigh` computes the training rows' weights from the features of train and test, for `weight: adversarial`."""
    tables = assemble_tables(schema, read_main_cells(schema, inputs))
    get_kind = schema.tables[TRAIN].kinds.__getitem__
    labelled = load_targets(schema, tables, metric, get_kind)
    data, test_reader = load_features(schema, tables, labelled, get_kind, weigh)
    add_derivations(data, labelled.reader, test_reader)
    join_side_tables(data, schema.side_tables, schema.relationships or (), inputs, scratch_directory)
    exclude_features(data)
    return data


def load_targets(schema: Schema, tables: MainTables, metric: Metric, get_kind: KindGetter) -> LabelledRows:
    train, notes, weight = tables.train, tables.notes, schema.task.weight
    layout, reader = build_layout(schema, train), ColumnReader(train, schema.tables[TRAIN], notes, schema.task.drop)
    task, y = read_targets(reader, layout.targets, metric, list(schema.task.classes or ()), schema.task.group)
    ids = read_ids(train, layout.train_id) if layout.train_id else pd.Series(np.arange(train.row_count))
    is_used = np.isfinite(y).all(axis=1)
    if not is_used.all():
        notes.append(f"{train.source}: {(~is_used).sum():,} rows have no target, and are left out.")
    weights = None
    if weight and (layout.weight or weight != ADVERSARIAL_WEIGHT):
        weights = read_weights(reader, weight, get_kind)
        if zero_count := (weights[is_used] == 0).sum():
            notes.append(f"{train.source}: {zero_count:,} rows have a weight of 0, and are left out.")
        is_used &= weights > 0
        weights = weights[is_used]
    if not ids.is_unique:
        notes.append(
            f"{train.source} repeats ids, such as {format_values(ids[ids.duplicated()], 2)}. All rows are kept."
        )
    if not is_used.all():
        reader.table, y, ids = train.filter_rows(is_used), y[is_used], ids[is_used].reset_index(drop=True)
        train.columns.clear()
    return LabelledRows(layout, reader, task, y, apply_class_weights(metric, y, weights), ids)


def load_features(
    schema: Schema, tables: MainTables, labelled: LabelledRows, get_kind: KindGetter, weigh: AdversarialWeigher
) -> tuple[Competition, ColumnReader]:
    """Return the competition without derived columns, and the reader of its test table."""
    layout, reader = labelled.layout, labelled.reader
    form = build_form(schema, tables, labelled.task, layout.id, labelled.ids, labelled.y)
    metric_column = read_metric_column(reader, labelled.task)
    train_only = pd.DataFrame({name: reader.table.get_text(name).astype("category") for name in layout.train_only})
    has_id = bool(layout.train_id and layout.test_id)
    has_date_id = has_id and get_kind(layout.id) == ColumnKind.DATE
    columns, train = read_reference_columns(reader, [layout.id] * has_date_id + layout.features, get_kind)
    test_reader = ColumnReader(tables.test, schema.tables.get(TEST, TableSchema()), reader.notes, schema.task.drop)
    test_reader.mark = test_reader.mark or reader.mark
    test = read_columns(test_reader, columns)

    test_ids = pd.Series(np.arange(len(test)))
    if layout.test_id:
        test_ids = read_ids(tables.test, tables.test.require_column(layout.test_id))
    elif layout.sample_id:
        test_ids = form.ids.iloc[np.argsort(form.order)].reset_index(drop=True)
    if has_id and not has_date_id:
        columns = {layout.id: Column(ColumnKind.ID)} | columns
        train, test = prepend_ids(train, layout.id, labelled.ids), prepend_ids(test, layout.id, test_ids)

    data = Competition(
        schema=schema,
        layout=layout,
        task=labelled.task,
        columns=columns,
        train=train,
        test=test,
        train_only_columns=train_only,
        y=labelled.y,
        sample_weight=labelled.sample_weight,
        train_ids=labelled.ids,
        test_ids=test_ids,
        form=form,
        notes=reader.notes,
        has_test=tables.has_test,
        metric_column=metric_column,
    )
    check_columns(data, tables.test)
    if schema.task.weight == ADVERSARIAL_WEIGHT and not layout.weight:
        if not data.has_test:
            raise UserError("weight=adversarial needs a test file.")
        weights = weigh(train[data.get_feature_names()], test[data.get_feature_names()])
        data.sample_weight = weights if data.sample_weight is None else weights * data.sample_weight
    data.key = compute_data_key(data, test, test_ids)
    return data, test_reader


def compute_data_key(data: Competition, test: pd.DataFrame, test_ids: pd.Series) -> str:
    """Hash the columns that come from the files. Stored members are indexed by this hash, so it must never change."""
    names = [name for name, column in data.columns.items() if not column.origin]
    arrays = (data.y, data.sample_weight, data.train_ids, test_ids, data.metric_column)
    hashes = [hash_array(array) for array in arrays if array is not None]
    return hash_values(data.task, hash_frame(data.train[names]), hash_frame(test[names]), hashes)


def prepend_ids(frame: pd.DataFrame, name: str, ids: pd.Series) -> pd.DataFrame:
    return pd.DataFrame({name: ids} | dict(frame.items()), frame.index, copy=False)


def add_derivations(data: Competition, train_reader: ColumnReader, test_reader: ColumnReader) -> None:
    """Add the absent rows and the derived columns that `data.schema` states."""
    table, time = data.schema.tables[TRAIN], data.schema.time
    if time and time.derived_date:
        dates = {date.name: date for date in table.dates or ()}
        if time.column not in dates or (dates[time.column].columns, dates[time.column].format) != (
            time.columns,
            time.format,
        ):
            table = replace(table, dates=tuple((dates | {time.column: time.derived_date}).values()))
    data.column_derivers = list_derivers(table, list(data.columns))
    times = {}
    if time and time.absent_rows == AbsentRows.ZERO and data.metric_column is None:
        _add_zero_rows(data, time)
        if time.derived_date:  # It cannot be derived again, since new rows copy its source columns from other rows.
            times = {time.column: data.train.pop(time.column)}
    data.train = add_reference_columns(data.train, data.column_derivers, train_reader, data.columns)
    data.test = add_derived_columns(data.test, data.column_derivers, test_reader)
    for name, values in times.items():
        data.train[name] = values
    data.unusable_columns = data.get_dependent_columns(data.unusable_columns)


def exclude_features(data: Competition) -> None:
    """Hide the columns that the schema excludes, and set `data.derived_key`. This is the last step of loading."""
    for group in data.schema.excluded_features or ():
        data.unusable_columns += data.get_dependent_columns([name for name in group.columns if name in data.columns])
    if data.derived_columns:
        hashes = [hash_frame(frame[data.derived_columns]) for frame in (data.train, data.test)]
        data.derived_key = hash_values(hashes, data.get_hidden_columns())


def _add_zero_rows(data: Competition, time: TimeSchema) -> None:
    """Append a training row with a target of 0 for each absent pair of series and period."""
    train, test = data.train, data.test
    if date := time.derived_date:
        train, test = (frame.assign(**{date.name: build_dates(frame, date)}) for frame in (train, test))
    rows = build_zero_rows(train, test, time)
    count, ids = len(rows), data.train_ids
    for name in train.select_dtypes("category"):
        data.columns[name] = replace(data.columns[name], levels=rows[name].cat.categories)
        train = train.assign(**{name: train[name].cat.set_categories(rows[name].cat.categories)})
    data.train = pd.concat([train, rows], ignore_index=True)

    numbers = pd.Series(np.arange(1, count + 1))
    new_ids = min(ids.min(), 0) - numbers if ids.dtype.kind == "i" else "absent_" + numbers.astype("str")
    data.train_ids = pd.concat([ids, new_ids], ignore_index=True)
    if data.layout.id in data.columns and data.columns[data.layout.id].kind == ColumnKind.ID:
        data.train[data.layout.id] = data.train_ids
    if data.task.transform == "log":  # It was chosen because train has no zero.
        targets, data.task = data.task.to_user_scale(data.y), replace(data.task, transform="log1p")
        data.y = data.task.to_model_scale(targets)
    data.y = np.vstack([data.y, np.zeros((count, data.y.shape[1]))])
    if data.sample_weight is not None:
        data.sample_weight = np.append(data.sample_weight, np.full(count, data.sample_weight.mean()))
    if len(data.train_only_columns.columns):
        data.train_only_columns = data.train_only_columns.reindex(data.train.index)
    data.notes.append(f"Train lists no zeros, so {count:,} absent rows are added with a target of 0.")
