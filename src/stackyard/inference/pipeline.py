"""Completes a schema from the data, and loads the competition on the way so that no file is parsed twice."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from stackyard.config.folds import FoldSettings
from stackyard.config.reading import ReadSettings
from stackyard.config.settings import Settings
from stackyard.dataset.columns import ColumnReader
from stackyard.dataset.competition import Competition
from stackyard.dataset.derived_columns import add_derived_columns, list_derivers
from stackyard.dataset.loading import LabelledRows, add_derivations, exclude_features, load_features, load_targets
from stackyard.dataset.main_tables import MainTables, assemble_tables, read_main_cells
from stackyard.dataset.related.joining import join_side_tables
from stackyard.errors import format_override, require_choice
from stackyard.inference.adversarial import compute_adversarial_weights
from stackyard.inference.answers import infer_answer_columns
from stackyard.inference.assembly import infer_assembly
from stackyard.inference.columns import KindResolver, infer_column_kind
from stackyard.inference.derived_columns import infer_derivations
from stackyard.inference.files import Listing, infer_files
from stackyard.inference.layout import infer_layout, list_answer_columns
from stackyard.inference.metric import infer_metric, infer_ranked_submission
from stackyard.inference.positive_class import infer_positive_class
from stackyard.inference.relationships.discovery import infer_relationships
from stackyard.inference.shift import describe_shifted_features, find_shifted_features, get_feature_groups
from stackyard.inference.time.forecast import apply_cv_overrides, infer_time
from stackyard.io.input_files import InputFiles
from stackyard.metrics.catalog import Metric
from stackyard.metrics.kinds import MetricInput, TaskKind
from stackyard.metrics.task import SurvivalTask
from stackyard.schema.conversion import from_plain
from stackyard.schema.editing import Statement, remove_value
from stackyard.schema.kinds import ColumnKind
from stackyard.schema.schema import MAIN_TABLES, TEST, TRAIN, Schema
from stackyard.schema.tables import DecimalMark, TableSchema


def infer_competition(
    statement: Statement,
    settings: Settings,
    metric: Metric | None,
    inputs: InputFiles,
    listing: Listing,
    scratch_directory: Path,
) -> tuple[Competition, Metric]:
    """Return the competition with its complete schema, and the variant of `metric` with which its targets were read.

    `statement` is the partial schema, with the overrides applied. Of `settings`, only those with no single place in a
    schema are used: `read`, `cv`, `related` and `keep`.
    """
    notes: list[str] = []
    schema = from_plain(Schema, remove_value(statement, "relationships"))
    schema = _apply_read_settings(infer_files(schema, inputs, listing, settings.read.encoding, notes), settings.read)
    cells = read_main_cells(schema, inputs)
    schema = infer_assembly(schema, cells, notes)
    tables = assemble_tables(schema, cells)
    tables.notes[:0] = notes
    del cells

    reader = ColumnReader(tables.train, schema.tables[TRAIN], tables.notes)
    schema = _set_table(schema, TRAIN, decimal=reader.mark and DecimalMark(reader.mark))
    schema = infer_ranked_submission(schema, tables.test, tables.sample, metric)
    schema = infer_layout(schema, tables, reader, settings.cv, metric)
    resolver = KindResolver(reader, schema.tables[TRAIN])
    schema, metric, labelled = _infer_task(schema, tables, resolver, metric)
    data, test_reader = _infer_features(schema, tables, resolver, labelled)
    _infer_time(data, settings.cv, labelled.reader, test_reader)
    add_derivations(data, labelled.reader, test_reader)

    side_tables, relationships = infer_relationships(
        data, data.schema.side_tables, _list_relationships(statement), settings.related, inputs
    )
    main_tables = {name: table for name, table in data.schema.tables.items() if name in MAIN_TABLES}
    data.schema = replace(data.schema, relationships=relationships, tables=main_tables | side_tables)
    join_side_tables(data, side_tables, relationships, inputs, scratch_directory)
    _infer_excluded_features(data, settings.keep)
    exclude_features(data)
    return data, metric


def _list_relationships(statement: Statement) -> list[dict[str, object]] | None:
    entries = statement.get("relationships")
    if entries is None:
        return None
    entries = entries if isinstance(entries, list) else [entries]
    return [entry if isinstance(entry, dict) else {"table": entry} for entry in entries]


def _set_table(schema: Schema, name: str, **changes: object) -> Schema:
    return replace(schema, tables=schema.tables | {name: replace(schema.tables[name], **changes)})  # type: ignore[arg-type]


def _apply_read_settings(schema: Schema, read: ReadSettings) -> Schema:
    """Use `read` for every table that does not state its own encoding, decimal mark or date order."""
    for name, table in schema.tables.items():
        decimal = table.decimal or (read.decimal and DecimalMark(read.decimal))
        dayfirst = read.dayfirst if table.dayfirst is None else table.dayfirst
        schema = _set_table(schema, name, encoding=table.encoding or read.encoding, decimal=decimal, dayfirst=dayfirst)
    return schema


def _infer_task(
    schema: Schema, tables: MainTables, resolver: KindResolver, metric: Metric | None
) -> tuple[Schema, Metric, LabelledRows]:
    """Infer the metric's variant, the positive class and the answer columns, and read the targets."""
    task, names = schema.task, list_answer_columns(schema, tables)
    examples = {name: tables.sample.get_text(name) for name in names if tables.sample}
    targets, classes = list(task.targets or ()), list(task.classes or ())
    metric, group = infer_metric(resolver.reader, tables.test, targets, metric, examples, task.group, classes)
    schema = replace(schema, task=replace(task, metric=metric.name, group=group))
    labelled = load_targets(schema, tables, metric, resolver.get_kind)
    if labelled.task.class_count == 2 and len(targets) == 1 and not classes:
        _put_positive_class_last(labelled, metric, names, tables.notes)
        schema = replace(schema, task=replace(schema.task, classes=labelled.task.labels[0]))
    answers = schema.submission.answers
    if answers is None:
        answers = infer_answer_columns(
            labelled.task, metric, labelled.reader.table, tables.sample, names, bool(classes)
        )
    return replace(schema, submission=replace(schema.submission, answers=answers)), metric, labelled


def _put_positive_class_last(labelled: LabelledRows, metric: Metric, answer_names: list[str], notes: list[str]) -> None:
    labels, target = labelled.task.labels[0], labelled.task.targets[0]
    counts = np.bincount(labelled.y[:, 0].astype(int), minlength=2).tolist()
    if not infer_positive_class(labels, counts, target, answer_names[0] if len(answer_names) == 1 else None):
        labels = labels[::-1]
        labelled.task, labelled.y = replace(labelled.task, labels=(labels,)), 1 - labelled.y
    depends_on_order = metric.input_kind == MetricInput.PROBABILITIES or metric.binary_only
    if depends_on_order and labels[1].lower() not in ("1", "1.0", "true", "yes"):
        notes.append(f"The positive class is '{labels[1]}'. To swap them: {format_override('classes', labels[::-1])}")


def _infer_features(
    schema: Schema, tables: MainTables, resolver: KindResolver, labelled: LabelledRows
) -> tuple[Competition, ColumnReader]:
    """Infer the kinds of the columns and what is derived from them. The derived columns are not yet computed."""
    reader = resolver.reader = labelled.reader
    layout = labelled.layout
    if layout.train_id and layout.id not in resolver.stated_kinds:
        is_date = labelled.ids.dtype.kind != "i" and infer_column_kind(reader, layout.id) == ColumnKind.DATE
        resolver.stated_kinds[layout.id] = ColumnKind.DATE if is_date else ColumnKind.ID
    data, test_reader = load_features(schema, tables, labelled, resolver.get_kind, compute_adversarial_weights)
    train = infer_derivations(resolver.complete_schema(data.columns), reader, data.columns, data.train, data.test)
    data.schema = replace(schema, tables=schema.tables | {TRAIN: train})
    if TEST in schema.tables:
        data.schema = _set_table(data.schema, TEST, decimal=test_reader.mark and DecimalMark(test_reader.mark))
    return data, test_reader


def _infer_time(data: Competition, cv: FoldSettings, train_reader: ColumnReader, test_reader: ColumnReader) -> None:
    schema, time = data.schema, None
    is_numeric = data.task.kind == TaskKind.NUMBERS and not isinstance(data.task, SurvivalTask)
    stated, is_required = apply_cv_overrides(schema.time, cv, is_numeric)
    if stated is not None and (schema.forecast is not False or cv.requires_forecast):
        dates = schema.tables[TRAIN].dates or ()
        derivers = list_derivers(TableSchema(dates=dates), list(data.columns))
        names = data.get_feature_names()
        frames: list[pd.DataFrame] = []
        for frame, reader in ((data.train, train_reader), (data.test, test_reader)):
            with_dates = add_derived_columns(frame, derivers, reader)
            usable_dates = [date.name for date in dates if set(date.columns) <= set(names)]
            frames.append(
                pd.DataFrame({name: with_dates[name] for name in (*names, *usable_dates)}, frame.index, copy=False)
            )
        y = data.task.to_user_scale(data.y) if is_numeric else None
        result = infer_time(frames[0], frames[1], y, stated, dates, is_required or bool(schema.forecast))
        time = result.schema
        data.notes += result.notes
    data.schema = replace(schema, time=time, forecast=time is not None)


def _infer_excluded_features(data: Competition, keep: list[str]) -> None:
    for name in keep:
        require_choice("feature group for keep=", name, get_feature_groups(data))
    groups = data.schema.excluded_features
    if groups is None:
        groups = find_shifted_features(data, keep)
    groups = tuple(group for group in groups if group.group not in keep)
    data.notes += [describe_shifted_features(group, keep) for group in groups]
    data.schema = replace(data.schema, excluded_features=groups)
