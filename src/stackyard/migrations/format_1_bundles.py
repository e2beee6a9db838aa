"""Opens a bundle of format 1, which is one pickle of a dataset and of files of the store."""

from dataclasses import fields
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from stackyard.config.reading import ReadSettings
from stackyard.config.specs import Spec
from stackyard.dataset.columns import Column
from stackyard.dataset.competition import Competition
from stackyard.dataset.derived_columns import list_derivers
from stackyard.dataset.layout import Layout
from stackyard.errors import UserError
from stackyard.io.input_files import InputFiles
from stackyard.metrics.catalog import Metric
from stackyard.migrations.format_1 import convert_records
from stackyard.migrations.format_1_relationships import convert_column_derivers, convert_related
from stackyard.migrations.format_1_stubs import Stub, load_stubs
from stackyard.schema.schema import TRAIN, RowMatch, Schema, SubmissionSchema, TaskSchema
from stackyard.schema.tables import TableSchema
from stackyard.store.bundles import Bundle
from stackyard.store.store import Store
from stackyard.validation.folds import FoldPlan


def extract_format_1_bundle(
    content: bytes, store: Store, inputs: InputFiles
) -> tuple[Bundle, Competition, FoldPlan, Metric]:
    """Write the bundle's files to `store` in format 2, and return the bundle with its dataset, folds and metric."""
    try:
        parts = load_stubs(content)
    except Exception as error:  # Format 1 pickled the internals of pandas.
        raise UserError(
            f"This bundle has format 1, which loads only with libraries as new as those that made it ({error}).\n"
            "Make it again with `stackyard bundle`."
        ) from None
    data, folds, metric, read, drop = parts["opened"]
    member_key, decision = parts["member"]
    read_settings = _select_fields(ReadSettings, read)
    manifest = {"member": member_key, "decision": decision, "read": read_settings, "drop": drop, "input_files": {}}
    bundle = Bundle(manifest, store=parts["plain"])
    for name, pickled in parts["signed"].items():
        path = PurePosixPath(name)
        repository = store.format_1_models if path.parent.name == store.models.name else store.objects
        repository.write(path.stem, pickled)
    bundle.extract_store(store)
    convert_records(store)
    arrays = {name: value for name, value in vars(folds).items() if isinstance(value, np.ndarray)}
    fold_plan = FoldPlan.from_record(vars(folds) | {"forecast": folds.forecast and vars(folds.forecast)}, arrays)
    return bundle, _convert_competition(data, read, inputs), fold_plan, metric


def _convert_competition(data: Stub, read: Stub, inputs: InputFiles) -> Competition:
    layout = Layout(**_select_fields(Layout, data.layout))
    dates, derived = convert_column_derivers(data.meanings)
    table = TableSchema(
        encoding=read.encoding, decimal=read.decimal, dayfirst=read.dayfirst, dates=dates, derived=derived
    )
    rows = RowMatch.ID if layout.test_id or layout.copied else RowMatch.POSITION
    submission = SubmissionSchema(rows, layout.test_id, layout.sample_id, layout.copied)
    return Competition(
        schema=Schema(TaskSchema(tuple(layout.targets)), submission, tables={TRAIN: table}),
        layout=layout,
        task=data.task,
        columns={name: Column(**_select_fields(Column, column)) for name, column in data.schema.items()},
        train=data.train,
        test=data.test,
        train_only_columns=data.aside,
        y=data.y,
        sample_weight=data.weight,
        train_ids=data.train_ids,
        test_ids=data.test_ids,
        form=data.form,
        has_test=data.has_test,
        column_derivers=list_derivers(table, list(data.schema)),
        related=data.related and convert_related(data.related, inputs),
        unusable_columns=data.unusable,
        key=data.key,
        derived_key=data.derived_key,
    )


def _select_fields(dataclass_type: Any, stub: Stub) -> Spec:
    return {field.name: getattr(stub, field.name) for field in fields(dataclass_type) if hasattr(stub, field.name)}
