"""Assembles train, test and the sample from the files that the schema lists."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from stackyard.dataset.tables import apply_unpivot, read_cells
from stackyard.errors import UserError, format_values
from stackyard.io.dates import parse_dates
from stackyard.io.ids import TEMPLATE_FIELD, find_id_indices, join_columns
from stackyard.io.input_files import InputFiles
from stackyard.io.tables import UNNAMED, NoRowsError, Table, make_text_column, match_name
from stackyard.schema.schema import LABELS, MAIN_TABLES, SAMPLE, TEST, TRAIN, RowMatch, Schema

_MAX_PLACEHOLDER_ROWS = 500


@dataclass
class MainTables:
    train: Table
    test: Table
    sample: Table | None
    notes: list[str] = field(default_factory=list)
    has_test: bool = True  # If False, `test` holds some training rows, whose predictions are never shown.
    wide_sample: Table | None = None  # the sample before it was unpivoted


def read_main_cells(schema: Schema, inputs: InputFiles) -> dict[str, Table]:
    """Read each main table that the schema lists. A sample that is only a header gets test's first row."""
    cells: dict[str, Table] = {}
    for role in filter(schema.tables.__contains__, MAIN_TABLES):
        try:
            cells[role] = read_cells(schema.tables[role], inputs)
        except NoRowsError as error:
            if role != SAMPLE or TEST not in cells or not error.header:
                raise
            sources = {name: cells[TEST].find_column(name) for name in error.header}
            columns = {
                name: cells[TEST].columns[source][:1] if source else make_text_column([""])
                for name, source in sources.items()
            }
            cells[role] = Table(str(inputs.directory / schema.tables[role].files[0]), columns, 1)
    return cells


def assemble_tables(schema: Schema, cells: Mapping[str, Table]) -> MainTables:
    notes = [note for table in cells.values() for note in table.notes]
    train = apply_unpivot(cells[TRAIN], schema.tables[TRAIN])
    if LABELS in cells:
        train = _add_labels(train, apply_unpivot(cells[LABELS], schema.tables[LABELS]), notes)
    if schema.submission.rows == RowMatch.PERIODS:
        test, long_sample = _build_future_rows(schema, train, cells.get(SAMPLE))
        notes.append(
            f"Each period's column is read as rows: {train.row_count:,} in train and {test.row_count:,} in test."
        )
        return MainTables(train, test, long_sample, notes, wide_sample=cells[SAMPLE])
    sample = cells.get(SAMPLE)
    if TEST in cells:
        test = apply_unpivot(cells[TEST], schema.tables[TEST], drop_empty=False)
    elif sample is not None:
        test = _build_test_from_sample(schema, train, sample)
        notes.append("There is no test file, so the test rows are the sample's ids.")
    else:
        notes.append(
            "There is no test file, so nothing is submitted. `stackyard predict file=FILE` takes new rows later."
        )
        rows = train.filter_rows(np.arange(train.row_count) % -(-train.row_count // _MAX_PLACEHOLDER_ROWS) == 0)
        columns = {name: cell for name, cell in rows.columns.items() if not match_name(name, schema.task.targets or ())}
        return MainTables(train, replace(rows, columns=columns), None, notes, has_test=False)
    index_name = f"{UNNAMED}0"  # as pandas writes its index
    if sample and any(map(test.find_column, sample.columns.keys() - {index_name})):
        sample.columns.pop(index_name, None)
    return MainTables(train, test, sample, notes)


def split_ids(ids: pd.Series, separator: str, names: list[str], train: Table) -> dict[str, pd.Series]:
    """Split `ids` into the columns `names`. Each takes as many parts as its first value in `train` has."""
    parts, columns, start = ids.str.split(separator, regex=False, expand=True).fillna(""), {}, 0
    for name in names:
        stop = start + count_id_parts(train, name, separator)
        if stop > parts.shape[1]:
            raise UserError(f"The id '{ids.iloc[0]}' has too few parts for the columns {format_values(names)}.")
        others = parts.iloc[:, start + 1 : stop]
        columns[name] = parts[start].str.cat(others, sep=separator) if others.shape[1] else parts[start]
        start = stop
    return columns


def count_id_parts(train: Table, name: str, separator: str) -> int:
    return str(train.columns[train.require_column(name)][0].as_py()).count(separator) + 1


def _add_labels(train: Table, labels: Table, notes: list[str]) -> Table:
    keys = [name for name in labels.columns if train.find_column(name)]
    indices = np.arange(labels.row_count)
    if keys:
        train_keys, label_keys = join_columns(train, keys), join_columns(labels, keys)
        if train.row_count > labels.row_count and label_keys.is_unique:
            indices = pd.Index(label_keys).get_indexer(train_keys)
        else:
            indices = find_id_indices(train_keys, label_keys)
    if len(indices) != train.row_count or (indices < 0).all():
        raise UserError(
            f"The rows of {labels.source} cannot be matched to those of {train.source}. Give both the same id column."
        )
    notes.append(f"The labels are from {labels.source}, {f'by {format_values(keys)}' if keys else 'row by row'}.")
    if unused_count := labels.row_count - len(np.unique(indices[indices >= 0])):
        notes.append(f"{labels.source}: {unused_count:,} rows match no row of {train.source}, and are left out.")
    names = [name for name in labels.columns if name not in keys]
    added = {name: make_text_column(np.append(labels.get_text(name), "")[indices]) for name in names}
    return replace(train, columns=train.columns | added)


def _build_test_from_sample(schema: Schema, train: Table, sample: Table) -> Table:
    submission = schema.submission
    columns = {name: sample.columns[sample.require_column(name)] for name in submission.test_columns or ()}
    parts = TEMPLATE_FIELD.split(submission.id_template or "")
    if not columns and len(parts) > 3 and parts[2]:
        ids = sample.get_text(next(iter(sample.columns)))
        columns = {name: make_text_column(text) for name, text in split_ids(ids, parts[2], parts[1::2], train).items()}
    if not columns:
        raise UserError(
            f"There is no test file, and the ids of {sample.source} are not made of columns of {train.source}.\n"
            "Add the test file, or name it: read.test=FILE."
        )
    return Table(sample.source, columns, sample.row_count)


def _build_future_rows(schema: Schema, train: Table, wide_sample: Table | None) -> tuple[Table, Table]:
    """Return a test row per series and period of the sample, with its columns from train; and the long sample."""
    train_unpivot = schema.tables[TRAIN].unpivot
    sample_unpivot = schema.tables[SAMPLE].unpivot if wide_sample else None
    if not (wide_sample and train_unpivot and sample_unpivot) or train_unpivot.index != sample_unpivot.index:
        raise UserError("`rows: periods` in the schema needs `unpivot`, with one `index`, for both train and sample.")
    period = train_unpivot.index
    sample = apply_unpivot(wide_sample, schema.tables[SAMPLE], drop_empty=False)
    codes, labels = pd.factorize(sample.get_text(period))
    known_labels = pd.Series(train.get_text(period).unique())
    sample.columns[period] = make_text_column(_continue_periods(known_labels, pd.Series(labels))).take(codes)

    keys = [name for name in sample.columns if name != period and name not in sample_unpivot.columns]
    train_keys = join_columns(train, keys).drop_duplicates()
    matches = pd.Index(train_keys).get_indexer(join_columns(sample, keys))
    rows = np.ma.masked_array(train_keys.index.to_numpy()[matches], matches < 0)
    static_names = [name for name in train.columns if name not in train_unpivot.columns]
    columns = {name: train.columns[name].take(rows) for name in static_names}
    columns |= {train.require_column(name): sample.columns[name] for name in (*keys, period)}
    return Table(sample.source, columns, sample.row_count), sample


def _continue_periods(known: pd.Series, labels: pd.Series) -> pd.Series:
    """Return `labels`, unless they count periods ahead, as in F1, F2; then return the periods that follow `known`."""
    if not labels.str.fullmatch(r"\d+").all():
        return labels
    steps = labels.astype(int) - labels.astype(int).min() + 1
    if known.str.fullmatch(r"\d+").all():
        last = known.astype(int).max()
        if labels.astype(int).min() > last:
            return labels
        return (last + steps).astype("str")
    dates = pd.DatetimeIndex(parse_dates(known, None)).sort_values()
    interval = dates[-1] - dates[-2]
    if interval.days >= 28:
        interval = pd.DateOffset(months=round(interval.days / 30.44))
    return pd.Series([str(dates[-1] + interval * step) for step in steps], dtype="str")
