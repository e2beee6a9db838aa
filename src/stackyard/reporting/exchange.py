"""Reads teammates' prediction files as members, and writes members as such files."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.dataset.columns import ColumnReader
from stackyard.digest import hash_array, hash_values
from stackyard.errors import UserError, format_values
from stackyard.inference.answers import match_class_columns
from stackyard.io.formats import read_table
from stackyard.io.ids import find_id_indices, read_ids
from stackyard.io.tables import UNNAMED, Table, match_name
from stackyard.members.context import Context
from stackyard.members.registry import Member, MemberInfo, Predictions
from stackyard.metrics.task import Task
from stackyard.reporting.import_checks import check_folds, check_plausibility
from stackyard.reporting.submissions import serialize_csv
from stackyard.reporting.views import build_prediction_frames
from stackyard.store.atomic import write_bytes

FOLDS_FILE = "folds.csv"
_FILE_NAME = re.compile(r"(.+)_(oof|test)\.(csv|csv\.gz|parquet|npy)", re.IGNORECASE)
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib", ".npz", ".pt")

type FilePair = dict[str, Path]
"""The files of one member, under the keys `test` and, optionally, `oof`."""


def find_file_pairs(directory: Path) -> dict[str, FilePair]:
    """Return the prediction files in `directory`, by member name."""
    pairs: dict[str, FilePair] = {}
    for path in sorted(directory.iterdir()):
        if match := _FILE_NAME.fullmatch(path.name):
            pairs.setdefault(re.sub(r"[^\w.+-]", "_", match[1], flags=re.ASCII), {})[match[2].lower()] = path
    if not pairs:
        raise UserError(f"{directory} has no files named like name_oof.csv and name_test.csv (or .parquet, or .npy).")
    if incomplete := [name for name, pair in pairs.items() if "test" not in pair]:
        raise UserError(f"{directory} has no test file for {format_values(incomplete)}. Add {incomplete[0]}_test.csv.")
    return pairs


def read_member(context: Context, name: str, pair: FilePair, folds_path: Path | None) -> tuple[Member, Predictions]:
    """Read and validate one pair of files. Nothing is stored."""
    test = _read_predictions(context, pair["test"], is_train=False)
    _require_predictions(pair["test"], context.data.test_ids, np.isnan(test).any(axis=1))
    if "oof" in pair:
        values, first_fold = _read_oof_predictions(context, pair["oof"])
        oof = np.repeat(values[None], len(context.folds.assignment), axis=0)
        flags = check_folds(context, name, folds_path) + check_plausibility(context, name, values, first_fold)
    else:
        oof, first_fold, flags = np.zeros((0, 0, 0)), 0, ["unscored"]
    key = hash_values(context.key, hash_array(oof), hash_array(test))
    info = MemberInfo(name, "import", flags=["imported", *flags])
    return Member(info, key, 1, first_fold, None, scored="oof" in pair), Predictions(oof, test)


def build_fold_frame(context: Context) -> pd.DataFrame:
    """Return the id of each training row, and the fold that validates it in each repeat."""
    assignment = context.folds.assignment
    names = ["fold"] if len(assignment) == 1 else [f"fold_{repeat}" for repeat in range(len(assignment))]
    return pd.DataFrame({context.data.layout.id: context.data.train_ids} | dict(zip(names, assignment, strict=True)))


def export_members(context: Context, members: list[Member], directory: Path) -> None:
    write_bytes(directory / FOLDS_FILE, serialize_csv(build_fold_frame(context)))
    for member in members:
        for kind, frame in build_prediction_frames(context, member).items():
            write_bytes(directory / f"{member.name}_{kind}.csv", serialize_csv(frame))


def _read_oof_predictions(context: Context, path: Path) -> tuple[Array, int]:
    """Return the predictions for all training rows, and the first fold from which they are complete."""
    folds = context.folds.assignment[0]
    values = _read_predictions(context, path, is_train=True)
    is_missing = np.isnan(values).any(axis=1) & (folds >= 0)
    first_fold = int(folds[is_missing].max(initial=-1)) + 1
    # Under time folds a teammate's stacker validates only the later folds.
    if not context.folds.is_time_ordered or first_fold >= len(context.folds):
        _require_predictions(path, context.data.train_ids, is_missing)
    values[folds < first_fold] = np.nan
    return values, first_fold


def _require_predictions(path: Path, ids: pd.Series, is_missing: Array) -> None:
    if is_missing.any():
        raise UserError(
            f"{path} has no prediction for {is_missing.sum():,} rows, such as the ids "
            f"{format_values(ids[is_missing], 3)}. Ask for a complete file."
        )


def _read_predictions(context: Context, path: Path, is_train: bool) -> Array:
    """Return the predictions in `path` on the model's scale, in the order of the training rows or the test rows."""
    data = context.data
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    if path.suffix.lower() in _PICKLE_SUFFIXES:
        raise UserError(f"{path} is not read, since a pickle can run code. Ask for CSV, Parquet or .npy.")
    if is_train:
        ids, id_name, is_required = data.train_ids, data.layout.train_id, context.folds.assignment[0] >= 0
    else:
        ids, id_name, is_required = data.test_ids, data.layout.test_id, np.ones(len(data.test_ids), bool)
    if path.suffix.lower() == ".npy":
        values = _read_array(path)
    else:
        table = read_table(path, context.read.encoding)
        candidates = filter(None, [id_name, data.layout.id, data.form.id, "id"])
        id_column = next(filter(None, map(table.find_column, candidates)), None)
        values = _parse_columns(context, table, _select_columns(data.task, table, id_column, is_train))
        if id_column:
            values = _align_rows(path, values, read_ids(table, id_column), ids, is_required)
    if len(values) != len(ids):
        raise UserError(
            f"{path} has {len(values):,} rows where {len(ids):,} are needed, and no '{data.layout.id}' "
            "column to match them by."
        )
    return _convert_to_model_scale(data.task, path, values)


def _read_array(path: Path) -> Array:
    try:
        array = np.load(path, allow_pickle=False).astype(float)
        return np.asarray(array.reshape(len(array), -1))
    except (ValueError, EOFError, TypeError, AttributeError):
        raise UserError(
            f"{path} is not a plain array of numbers. A pickled one is never read, since it can run code."
        ) from None


def _align_rows(path: Path, values: Array, file_ids: pd.Series, ids: pd.Series, is_required: Array) -> Array:
    """Return the row of `values` for each of `ids`. An id that is absent and not required gets NaN."""
    if file_ids.duplicated().sum() > ids.duplicated().sum():
        examples = format_values(file_ids[file_ids.duplicated()], 3)
        raise UserError(f"{path} repeats ids, such as {examples}. Ask for a file with one row per id.")
    indices = find_id_indices(ids, file_ids)
    if (is_absent := (indices < 0) & is_required).any():
        examples = format_values(ids[is_absent], 3)
        raise UserError(f"{path} lacks {is_absent.sum():,} ids, such as {examples}. Ask for a file with every row.")
    return np.where(indices[:, None] < 0, np.nan, values[indices])


def _select_columns(task: Task, table: Table, id_column: str | None, is_train: bool) -> list[str]:
    """Return the prediction columns of `table`, in the order of the task's classes or targets."""
    names = [name for name in table.columns if name != id_column and not name.startswith(UNNAMED)]
    names = [name for name in names if name.lower() not in ("fold", "kfold")]
    if is_train and len(names) > len(task.outputs):  # OOF files often include the true target.
        names = [name for name in names if not match_name(name, [*task.targets, "target", "y", "y_true", "label"])]
    positions = None
    if len(task.targets) > 1:
        positions = match_class_columns(list(task.targets), names)
    elif task.class_count:
        positions = match_class_columns(list(task.labels[0]), names)
    if positions:
        return sorted(names, key=positions.__getitem__)
    if len(names) != 1 or len(task.outputs) > 1:
        raise UserError(
            f"{table.source} has the columns {format_values(names)}, and the predictions need "
            f"{format_values(task.outputs)}. Rename or remove columns."
        )
    return names


def _parse_columns(context: Context, table: Table, names: list[str]) -> Array:
    reader, columns = ColumnReader(table, context.read), []
    for name in names:
        values, unreadable = reader.parse_numbers(name)
        if len(unreadable):
            raise UserError(
                f"{reader.describe_column(name)} holds {format_values(unreadable.index, 3)}. "
                "Predictions must be probabilities or numbers."
            )
        columns.append(values)
    return np.column_stack(columns)


def _convert_to_model_scale(task: Task, path: Path, values: Array) -> Array:
    values = np.where(np.isfinite(values), values, np.nan)
    if task.class_count:
        if ((values < -1e-6) | (values > 1 + 1e-6)).any():
            raise UserError(
                f"{path} has values from {np.nanmin(values):g} to {np.nanmax(values):g}, and probabilities lie "
                "between 0 and 1."
            )
        values = values.clip(0, 1)
    if task.class_count == values.shape[1] and len(task.targets) == 1:
        if (np.abs(values.sum(axis=1) - 1) > 0.02).any():
            raise UserError(f"{path} has rows whose probabilities do not sum to 1. Normalise them.")
        values = values[:, -task.get_objective().width :]
    if values.shape[1] != len(task.outputs):
        raise UserError(
            f"{path} has {values.shape[1]} prediction columns, and {len(task.outputs)} are needed: "
            f"{format_values(task.outputs)}."
        )
    return task.to_model_scale(values)
