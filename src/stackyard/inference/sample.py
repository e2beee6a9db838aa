"""Infers the id columns of test and the sample, and how their rows are matched."""

import re
from dataclasses import replace

import pandas as pd

from stackyard.dataset.forms import find_groups
from stackyard.dataset.main_tables import MainTables
from stackyard.errors import UserError, format_values, make_unknown_error
from stackyard.inference.id_templates import infer_column_template, infer_number_template
from stackyard.io.ids import find_id_indices, read_ids
from stackyard.io.missing import MARKERS
from stackyard.io.spelling import fold_spelling
from stackyard.io.tables import Table, match_name
from stackyard.schema.schema import RowMatch, SubmissionSchema

BY_POSITION = "position"
"""As the value of id=, it says that the sample's rows are in test's order."""


def infer_ids(stated: SubmissionSchema, tables: MainTables, targets: list[str]) -> SubmissionSchema:
    """Return `stated` with everything but its answer columns."""
    if stated.rows and stated.copied is not None:
        return stated
    if stated.test_id == BY_POSITION and not tables.test.find_column(BY_POSITION):
        stated = replace(stated, test_id=None, rows=RowMatch.POSITION)
    if stated.test_id:
        if (test_id := tables.test.find_column(stated.test_id)) is None:
            advice = "id=auto forgets an earlier choice."
            raise make_unknown_error(
                f"column in {tables.test.source} for id=", stated.test_id, tables.test.columns, advice
            )
        stated = replace(stated, test_id=test_id)
    if tables.sample is None:
        test_id = stated.test_id or (None if stated.rows else _find_id_without_sample(tables.train, tables.test))
        return replace(stated, rows=RowMatch.POSITION, test_id=test_id, copied={})
    test_id, sample_id, copied = _find_id_columns(stated, tables.train, tables.test, tables.sample, targets)
    copied = copied if stated.copied is None else stated.copied
    submission = replace(stated, test_id=test_id, sample_id=stated.sample_id or sample_id, copied=copied)
    if stated.rows:
        return submission
    return _infer_row_match(submission, tables.train, tables.test, tables.sample)


def is_blank(table: Table, name: str) -> bool:
    blanks = ("", *MARKERS)
    return table.columns[name][0].as_py() in (None, *blanks) and bool(table.get_text(name).isin(blanks).all())


def _find_id_without_sample(train: Table, test: Table) -> str | None:
    """Return a column named id, or else a unique first column that is named like one or holds codes."""
    if named := [name for name in test.columns if name.lower() in ("id", "row_id", "rowid")]:
        return named[0]
    name = next(iter(test.columns))
    parts = [table.get_text(match) for table in (train, test) if (match := table.find_column(name))]
    values = pd.concat(parts)
    if re.search(r"(?i:[\W_]id|^index|^date(time)?)$|I[dD]$", name):
        is_id = all(part.is_unique for part in parts)
    elif values.str.fullmatch(r"\d{1,18}").all():
        is_id = values.is_unique and parts[0].astype("int64").is_monotonic_increasing
    else:
        is_id = values.str.fullmatch(r"[\w-]+").all() and values.str.contains("[A-Za-z_]").any() and values.is_unique
    return name if is_id else None


def _find_id_columns(
    stated: SubmissionSchema, train: Table, test: Table, sample: Table, targets: list[str]
) -> tuple[str | None, str | None, dict[str, str]]:
    """Return the id column of test, that of the sample, and the test column for each further id column."""
    candidates = [name for name in sample.columns if not match_name(name, targets)]
    first = candidates[0] if candidates and len(sample.columns) > 1 else None
    if stated.rows in (RowMatch.POSITION, RowMatch.ROW_NUMBER) and not stated.test_id:
        return None, first, {}
    shared = {name: match for name in candidates if (match := test.find_column(name)) and not is_blank(test, match)}
    if not targets and len(shared) == len(sample.columns):
        shared.popitem()  # Test has a placeholder for the target.
    shared = {name: match for name, match in shared.items() if name == first or _is_copied(sample, name, test, match)}
    if first and first in shared and _is_part_of_id(test.get_text(shared[first]), sample.get_text(first)):
        del shared[first]
    if stated.test_id:
        sample_id = match_name(stated.test_id, candidates) or first
        return stated.test_id, sample_id, {name: match for name, match in shared.items() if name != sample_id}
    if len(sample.columns) == 1:
        return None, None, {}
    if shared:
        # Columns that identify a row only together, or that identify a group of rows, stay features.
        distinct_shares = {name: test.get_text(match).nunique() / test.row_count for name, match in shared.items()}
        name = max(distinct_shares, key=distinct_shares.__getitem__)
        if distinct_shares[name] == 1 or (distinct_shares[name] > 0.9 and len(shared) == 1):
            return shared.pop(name), name, shared
        return None, None, shared
    sample_id = next((name for name in candidates if _may_be_ids(sample.get_text(name))), None)
    if sample_id is None or (train.find_column(sample_id) and sample_id != first):
        return None, None, {}
    # Test may have another name for the id. An ordinary column does not hold exactly the sample's ids.
    ids = sample.get_text(sample_id)
    renamed = (name for name in test.columns if test.row_count == len(ids) and ids.isin(test.get_text(name)).all())
    return next(renamed, None), sample_id, {}


def _is_part_of_id(column: pd.Series, ids: pd.Series) -> bool:
    """Return whether the sample's `ids`, though named as the test `column` is, are joined from it and others."""
    if len(ids) != len(column) or (column == ids[0]).any():
        return False
    return ids.is_unique and not column.is_unique and not ids.isin(column).any()


def _may_be_ids(values: pd.Series) -> bool:
    return bool(values.is_unique and not values[:100].str.fullmatch(r"-?\d*\.\d*[1-9]\d*(e-?\d+)?").any())


def _is_copied(sample: Table, name: str, test: Table, test_name: str) -> bool:
    """Return whether the sample's column is a copy of test's, and not an answer for which test has a placeholder."""
    sample_values = fold_spelling(pd.Series(sample.get_text(name).unique()))
    test_values = fold_spelling(pd.Series(test.get_text(test_name).unique()))
    is_example = sample.row_count < test.row_count / 2
    return bool(len(test_values) > 1 and (sample_values.isin(test_values).mean() > 0.9 or is_example))


def _infer_row_match(submission: SubmissionSchema, train: Table, test: Table, sample: Table) -> SubmissionSchema:
    if sample.row_count < test.row_count and find_groups(sample, test, submission) is not None:
        return replace(submission, rows=RowMatch.GROUP)
    is_example = sample.row_count < test.row_count / 2 and sample.row_count <= max(20, test.row_count / 20)
    if not submission.sample_id:
        if is_example:
            return replace(submission, rows=RowMatch.EXAMPLE)
        return replace(submission, rows=RowMatch.ID if submission.copied else RowMatch.POSITION)
    if submission.id_template:
        return replace(submission, rows=RowMatch.EXAMPLE if is_example else RowMatch.TEMPLATE)
    ids = read_ids(sample, sample.require_column(submission.sample_id))
    if is_example and submission.test_id:
        return replace(submission, rows=RowMatch.EXAMPLE)
    if is_example:
        if ids.dtype.kind != "i" or ids[0] > 1:
            raise UserError(
                f"{sample.source} is only an example, and {test.source} has no column '{submission.sample_id}'. Add it."
            )
        return replace(submission, rows=RowMatch.EXAMPLE, first_id=int(ids[0]))
    if submission.test_id:
        return _match_to_test_ids(submission, ids, train, test)
    return _match_without_test_ids(submission, ids, test, sample)


def _match_to_test_ids(submission: SubmissionSchema, ids: pd.Series, train: Table, test: Table) -> SubmissionSchema:
    test_name = str(submission.test_id)
    train_name = train.find_column(test_name)
    if len(ids) > test.row_count and train_name:
        other_ids = ids[find_id_indices(ids, read_ids(test, test_name)) < 0]
        if (find_id_indices(other_ids, read_ids(train, train_name)) >= 0).all():
            return replace(submission, rows=RowMatch.ID_WITH_TRAIN)
    has_same_spelling = ids.dtype.kind == "i" or (test.get_text(test_name) == ids[0]).any()
    if not has_same_spelling and (template := infer_column_template(ids, test)):
        return replace(submission, rows=RowMatch.TEMPLATE, id_template=template)
    return replace(submission, rows=RowMatch.ID)


def _match_without_test_ids(
    submission: SubmissionSchema, ids: pd.Series, test: Table, sample: Table
) -> SubmissionSchema:
    if len(ids) != test.row_count:  # Loading reports the two row counts.
        return replace(submission, rows=RowMatch.POSITION)
    numbering = infer_number_template(ids)
    if not (numbering and ids.dtype.kind == "i") and (template := infer_column_template(ids, test)):
        return replace(submission, rows=RowMatch.TEMPLATE, id_template=template)
    if numbering is None:
        raise UserError(
            f"{test.source} has no column with the ids of {sample.source}, such as {format_values(ids, 3)}. They are "
            "not row numbers, nor joined from its columns.\n"
            f"Add that column or, if both files have their rows in the same order, say so: id={BY_POSITION}"
        )
    template, first_id = numbering
    return replace(
        submission, rows=RowMatch.ROW_NUMBER, id_template=None if template == "{}" else template, first_id=first_id
    )
