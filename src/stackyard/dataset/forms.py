"""Matches the sample's rows to test rows, as the schema states, and builds the submission form."""

from dataclasses import dataclass, field, fields

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.dataset.main_tables import MainTables
from stackyard.dataset.ranked_form import RANKED_MATCHES, build_ranked_form
from stackyard.dataset.submission import SampleRows, SubmissionForm, build_submission_form
from stackyard.errors import UserError, format_values
from stackyard.io.dates import infer_dayfirst, is_date_column, parse_dates
from stackyard.io.ids import convert_ids, fill_id_template, find_id_indices, join_columns, read_ids
from stackyard.io.tables import Table
from stackyard.metrics.decisions import Decider, Decision
from stackyard.metrics.task import Task
from stackyard.schema.schema import SAMPLE, RowMatch, Schema, SubmissionSchema


@dataclass(frozen=True)
class GroupedForm(SubmissionForm):
    """Submits the mean prediction of each group of test rows."""

    groups: Array = field(kw_only=True)  # for each test row, the index of its submitted row

    def fill_submission(self, decider: Decider, predictions: Array, decision: Decision) -> pd.DataFrame:
        sums = np.column_stack([np.bincount(self.groups, values) for values in predictions.T])
        return super().fill_submission(decider, sums / np.bincount(self.groups)[:, None], decision)


@dataclass(frozen=True)
class PaddedForm(SubmissionForm):
    """Submits the known targets of the training rows that the sample lists."""

    known: Array = field(kw_only=True)  # as predictions; `order` counts them after the test rows

    def fill_submission(self, decider: Decider, predictions: Array, decision: Decision) -> pd.DataFrame:
        return super().fill_submission(decider, np.vstack([predictions, self.known]), decision)


@dataclass(frozen=True)
class WideForm(SubmissionForm):
    """Submits a row per series and a column per period. The test rows are ordered by period."""

    wide_header: list[str] = field(kw_only=True)

    def fill_submission(self, decider: Decider, predictions: Array, decision: Decision) -> pd.DataFrame:
        rows = super().fill_submission(decider, predictions, decision)
        periods = [name for name in self.wide_header if name not in self.copied]
        values = rows[next(iter(self.answers))].to_numpy().reshape(len(periods), -1)
        columns = dict(rows[: values.shape[1]].items()) | dict(zip(periods, values, strict=True))
        return pd.DataFrame({name: columns[name] for name in self.wide_header})


def convert_form[Form: SubmissionForm](form: SubmissionForm, form_type: type[Form], **changes: object) -> Form:
    values = {item.name: getattr(form, item.name) for item in fields(SubmissionForm)}
    return form_type(**values | changes)  # type: ignore[arg-type]


def build_row_ids(table: Table, submission: SubmissionSchema) -> pd.Series:
    """Return the ids that a submission gives to the rows of `table`: filled in, read, or else row numbers."""
    first_id = submission.first_id or 0
    if submission.id_template:
        return convert_ids(fill_id_template(submission.id_template, table, first_id))
    name = submission.test_id and table.find_column(submission.test_id)
    if name:
        return read_ids(table, name)
    return pd.Series(first_id + np.arange(table.row_count))


def build_form_for_rows(form: SubmissionForm, table: Table, submission: SubmissionSchema) -> SubmissionForm:
    """Return `form` for the rows of `table`, in their order."""
    if submission.rows in RANKED_MATCHES:
        return build_ranked_form(submission, table)
    rows = _list_rows(table, submission)
    if submission.rows != RowMatch.GROUP:
        return convert_form(form, SubmissionForm, ids=rows.ids, order=rows.order, copied=rows.copied)
    groups = pd.factorize(join_columns(table, list(get_key_columns(submission).values())))[0]
    first_rows = np.unique(groups, return_index=True)[1]
    copied = {name: values.iloc[first_rows] for name, values in rows.copied.items()}
    order = np.arange(len(first_rows))
    return convert_form(form, GroupedForm, ids=rows.ids.iloc[first_rows], order=order, copied=copied, groups=groups)


def get_key_columns(submission: SubmissionSchema) -> dict[str, str]:
    """Return the test column for each sample column by which rows are matched."""
    if submission.sample_id and submission.test_id:
        return {submission.sample_id: submission.test_id}
    return dict(submission.copied or {})


def build_form(
    schema: Schema, tables: MainTables, task: Task, id_name: str, train_ids: pd.Series, y: Array
) -> SubmissionForm:
    submission, sample, answers = schema.submission, tables.sample, schema.submission.answers or {}
    if submission.rows in RANKED_MATCHES:
        return build_ranked_form(submission, tables.test, sample)
    if sample is None:
        return build_submission_form(task, answers, [id_name, *answers], id_name, _list_rows(tables.test, submission))
    rows = _match_rows(sample, tables.test, submission)
    has_header = schema.tables[SAMPLE].header is not False
    form = build_submission_form(task, answers, list(sample.columns), submission.sample_id, rows, has_header)
    if tables.wide_sample:
        return convert_form(form, WideForm, wide_header=list(tables.wide_sample.columns))
    if submission.rows == RowMatch.GROUP:
        groups = find_groups(sample, tables.test, submission)
        if groups is None:
            raise UserError(f"`rows: group` in the schema needs one row in {sample.source} for each id of test.")
        return convert_form(form, GroupedForm, groups=groups)
    if submission.rows == RowMatch.ID_WITH_TRAIN:
        is_train = rows.order < 0
        order = np.where(is_train, tables.test.row_count + np.cumsum(is_train) - 1, rows.order)
        targets = task.encode_targets(y)
        targets = np.vstack([targets, targets.mean(axis=0)])  # Index -1 is for a training row with no target.
        return convert_form(
            form, PaddedForm, order=order, known=targets[find_id_indices(rows.ids[is_train], train_ids)]
        )
    return form


def find_groups(sample: Table, test: Table, submission: SubmissionSchema) -> Array | None:
    """Return the sample row of each test row, if the sample has exactly one row for each distinct key of test."""
    keys = get_key_columns(submission)
    if not keys:
        return None
    sample_keys = join_columns(sample, list(keys))
    groups, test_keys = pd.factorize(join_columns(test, list(keys.values())))
    indices = find_id_indices(pd.Series(test_keys), sample_keys)
    if len(test_keys) == len(sample_keys) and (indices >= 0).all():
        return indices[groups]
    return None


def _list_rows(table: Table, submission: SubmissionSchema) -> SampleRows:
    copied = {name: table.get_text(table.require_column(source)) for name, source in (submission.copied or {}).items()}
    return SampleRows(build_row_ids(table, submission), np.arange(table.row_count), copied)


def _match_rows(sample: Table, test: Table, submission: SubmissionSchema) -> SampleRows:
    if submission.rows == RowMatch.EXAMPLE:
        return _list_rows(test, submission)
    order = np.arange(sample.row_count)
    ids = labels = (
        read_ids(sample, sample.require_column(submission.sample_id)) if submission.sample_id else pd.Series(order)
    )
    copied = submission.copied or {}
    if submission.rows not in (RowMatch.POSITION, RowMatch.GROUP, RowMatch.PERIODS):
        if submission.sample_id:
            order = _match_ids(ids, build_row_ids(test, submission))
        elif copied:
            labels = join_columns(sample, list(copied))
            order = find_id_indices(labels, join_columns(test, list(copied.values())))
    is_complete = (order >= 0).sum() == test.row_count or submission.rows == RowMatch.GROUP
    if not is_complete or ((order < 0).any() and submission.rows != RowMatch.ID_WITH_TRAIN):
        unknown = format_values(labels[order < 0].astype("str").str.replace("\x1f", " "), 3)
        raise UserError(
            f"{sample.source} does not have the ids of {test.source}: they have {sample.row_count:,} and "
            f"{test.row_count:,} rows{unknown and f', and the ids {unknown} are only in the sample'}.\n"
            "Download both again, name the id with id=COLUMN, or remove the sample."
        )
    return SampleRows(ids, order, {name: sample.get_text(sample.require_column(name)) for name in copied})


def _match_ids(sample_ids: pd.Series, test_ids: pd.Series) -> Array:
    """Return the test row of each of `sample_ids`, or -1. Dates match in any spelling."""
    order = find_id_indices(sample_ids, test_ids)
    if (order < 0).any() and all(ids.dtype.kind != "i" and is_date_column(ids) for ids in (sample_ids, test_ids)):
        for dayfirst in (False, True):
            dates = [
                pd.Series(parse_dates(ids, infer_dayfirst(ids, dayfirst, "The id"))) for ids in (sample_ids, test_ids)
            ]
            if ((by_date := find_id_indices(*dates)) >= 0).all():
                return by_date
    return order
