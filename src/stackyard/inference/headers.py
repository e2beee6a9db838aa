"""Names the columns of main tables that have no header."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from stackyard.errors import UserError, format_values
from stackyard.io.tables import UNNAMED, Table, concatenate_columns
from stackyard.schema.schema import SAMPLE, TEST, TRAIN

_SAMPLE_SIZE = 1_000


def infer_column_names(cells: dict[str, Table], notes: list[str]) -> None:
    """Rename the columns of the tables in `cells` that have neither a header nor stated names."""
    train, test, sample = cells[TRAIN], cells.get(TEST), cells.get(SAMPLE)
    if test and (_lacks_names(train) or _lacks_names(test)):
        target = _find_answer_name(sample, test) or "target"
        _align_train_and_test(train, test, target)
        notes.append(
            f"{(train if train.dialect.header is False else test).source} has no header, so its columns are matched "
            f"by position. Those of train are {format_values(train.columns, 20)}."
        )
    elif _lacks_names(train):
        notes.append(f"{train.source} has no header, so its columns are named {format_values(train.columns, 3)}.")
    if sample and test and _has_id_as_header(sample, test):
        for name in list(sample.columns):
            sample.columns[name] = concatenate_columns([pa.chunked_array([[name]]), sample.columns[name]])
        sample.row_count, sample.dialect = sample.row_count + 1, replace(sample.dialect, header=False)
    if sample and _lacks_names(sample):
        _name_sample_columns(sample, test or train)
        notes.append(f"{sample.source} has no header, so the submission has none.")


def _lacks_names(table: Table) -> bool:
    return table.dialect.header is False and not table.dialect.names


def _rename_columns(table: Table, names: list[str]) -> None:
    table.columns = dict(zip(names, table.columns.values(), strict=True))
    table.dialect = replace(table.dialect, names=tuple(names))


def _find_answer_name(sample: Table | None, test: Table) -> str | None:
    if sample is None or _lacks_names(sample) or len(sample.columns) != 2:
        return None
    name = list(sample.columns)[-1]
    return None if test.find_column(name) or name.startswith(UNNAMED) else name


def _align_train_and_test(train: Table, test: Table, target: str) -> None:
    """Match columns by position, except for the column of train without which the others resemble test's most."""
    train_names, test_names = list(train.columns), list(test.columns)
    extra_count = len(train_names) - len(test_names)
    if extra_count not in (0, 1):
        raise UserError(
            f"{(train if _lacks_names(train) else test).source} has no header, and train has "
            f"{len(train_names)} columns where test has {len(test_names)}.\n"
            "Add a header, or list the table's `names` in schema=FILE."
        )
    target_index = len(train_names)
    if extra_count:
        aligned, shifted = (
            [_compute_distance(train, train_names[index + shift], test, name) for index, name in enumerate(test_names)]
            for shift in (0, 1)
        )
        costs = np.append(0, np.cumsum(np.subtract(aligned, shifted)))
        # The last column is the usual place for a target, and then the first. Another needs clear evidence.
        costs[-1] -= 0.2
        costs[0] -= 0.1
        target_index = int(np.argmin(costs))
    if not _lacks_names(test):
        _rename_columns(train, [*test_names[:target_index], *[target] * extra_count, *test_names[target_index:]])
        return
    _rename_columns(test, train_names[:target_index] + train_names[target_index + 1 :])


def _compute_distance(train: Table, train_name: str, test: Table, test_name: str) -> float:
    """Return 0 for two columns with the same distribution, 1 for disjoint ones, and 2 for numbers against text."""
    texts = [table.get_text(name) for table, name in ((train, train_name), (test, test_name))]
    texts = [text[:: len(text) // _SAMPLE_SIZE + 1] for text in texts]
    numbers = [np.sort(pd.to_numeric(text, errors="coerce").dropna().to_numpy(float)) for text in texts]
    if not len(numbers[0]) and not len(numbers[1]):
        return 1 - float(texts[1].isin(texts[0]).mean())
    if not len(numbers[0]) or not len(numbers[1]):
        return 2.0
    if all((np.diff(values) >= 1).all() and not (values % 1).any() for values in numbers):
        return 0.0  # Both are ids.
    pooled = np.concatenate(numbers)
    first, second = (np.searchsorted(values, pooled, "right") / len(values) for values in numbers)
    return float(np.abs(first - second).max())


def _has_id_as_header(sample: Table, test: Table) -> bool:
    """Return whether the sample is one row short, and its first column is named after a test id."""
    if not sample.dialect.header or sample.dialect.names or sample.row_count != test.row_count - 1:
        return False
    return bool((test.get_text(next(iter(test.columns))) == next(iter(sample.columns))).any())


def _name_sample_columns(sample: Table, test: Table) -> None:
    count = len(sample.columns)
    if count == 1:
        _rename_columns(sample, ["prediction"])
        return
    ids = sample.get_text(next(iter(sample.columns)))
    id_name = next((name for name in test.columns if ids.isin(test.get_text(name)).all()), "id")
    answers = ["prediction"] if count == 2 else [f"prediction_{number}" for number in range(1, count)]
    _rename_columns(sample, [id_name, *answers])
