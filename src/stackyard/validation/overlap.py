"""Finds groups of rows that validation rows share with training rows, although test rows do not."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.dataset.competition import Competition
from stackyard.errors import UserError
from stackyard.inference.time.ordering import compute_target_signals
from stackyard.io.missing import convert_to_strings

DAY = r"^\S+"
_PREFIXES = (r"^(.+)[/_|: -]", r"^(.+?)[/_|: -]")
_SCREENED_ROWS = 50_000
_MAX_TEST_OVERLAP = 0.2  # relative to that of the validation rows, for the groups of test to count as new


@dataclass(frozen=True)
class Grouping:
    """Groups rows by `column`, by the match of `pattern` in its text or, with no column, by all their features."""

    column: str | None = None
    pattern: str | None = None

    def __str__(self) -> str:
        if self.column is None:
            return "copies of a row"
        part = {None: "", DAY: "the day of "}.get(self.pattern, "a part of ")
        return f"{part}'{self.column}'"

    def extract_keys(self, values: pd.Series) -> pd.Series:
        if not self.pattern:
            return values
        if self.pattern == DAY and values.dtype.kind == "M":
            return values.dt.floor("D")
        try:
            return convert_to_strings(values).str.extract(f"({self.pattern})").iloc[:, -1]
        except re.error as error:
            raise UserError(f"cv.pattern={self.pattern} is not a regular expression: {error}.") from None

    def compute_codes(self, data: Competition, rows: Array, test_rows: Array) -> tuple[Array, Array]:
        """Return the group of `rows` and of `test_rows`. It is -1 for a missing value, and for one new in test."""
        if self.column is None:
            names = data.get_feature_names()
            parts = [
                pd.util.hash_pandas_object(frame[names].iloc[indices], index=False)
                for frame, indices in ((data.train, rows), (data.test, test_rows))
            ]
        else:
            both = (data.train[self.column].iloc[rows], data.test[self.column].iloc[test_rows])
            parts = [self.extract_keys(values) for values in both]
        codes, levels = pd.factorize(parts[0])
        return codes, pd.Index(np.asarray(levels)).get_indexer(np.asarray(parts[1].dropna()))


def iter_groupings(data: Competition) -> Iterator[Grouping]:
    """Yield candidate groupings. Fractions come last: one that is constant within a group is a proxy for its name."""
    names = [name for name in data.get_feature_names() if not data.columns[name].is_aggregate]
    names.sort(key=lambda name: bool(data.columns[name].origin))
    numbers = [name for name in names if data.columns[name].kind == "number"]
    fractions = [name for name in numbers if (data.train[name].to_numpy()[:200] % 1 > 0).any()]
    yield from (Grouping(name) for name in names if name not in fractions)
    if data.layout.id in data.columns and not data.train_ids.is_unique:
        yield Grouping(data.layout.id)
    text_id = [
        name for name, column in data.columns.items() if column.kind == "id" and data.train[name].dtype.kind == "O"
    ]
    yield from (
        Grouping(name, pattern) for name in [*text_id, *data.get_feature_names("code")] for pattern in _PREFIXES
    )
    yield from (Grouping(name, DAY) for name in data.get_feature_names("date"))
    if data.get_feature_names():
        yield Grouping()
    yield from map(Grouping, fractions)


class Overlap:
    """Compares how often validation rows and test rows share a group with the rows that predict them."""

    def __init__(self, data: Competition, folds: list[tuple[Array, Array]]) -> None:
        self.data, generator = data, np.random.default_rng(0)
        self.rows, self.test_rows = (
            np.sort(generator.choice(count, min(count, limit), replace=False))
            for count, limit in ((len(data.y), _SCREENED_ROWS), (len(data.test), _SCREENED_ROWS // 5))
        )
        self.folds = [[np.isin(self.rows, part, kind="table") for part in fold] for fold in folds]

    def has_group_leakage(self, grouping: Grouping) -> bool:
        """Return whether validation rows share a `grouping` value with training rows far more often than test rows."""
        codes, test_codes = grouping.compute_codes(self.data, self.rows, self.test_rows)
        if not len(test_codes) or (in_test := np.mean(test_codes >= 0)) > _MAX_TEST_OVERLAP:
            return False
        is_shared = []
        for is_train, is_validation in self.folds:
            counts = np.bincount(codes[is_train] + 1, minlength=codes.max() + 2)
            counts[0] = 0
            is_shared.append(counts[codes[is_validation] + 1] > 0)
        in_folds = np.concatenate(is_shared).mean()
        # A handful of rows may be new by chance.
        is_evidence = (1 - in_folds) ** min(len(test_codes), len(codes)) < 0.007
        return bool(is_evidence and in_test <= _MAX_TEST_OVERLAP * in_folds)


def has_group_effect(data: Competition, codes: Array) -> bool:
    """Return whether the intraclass correlation of the target within `codes` is significantly positive."""
    grouped, codes = codes >= 0, codes[codes >= 0]
    sizes = np.bincount(codes).astype(float)
    for signal in compute_target_signals(data)[grouped].T:
        signal = signal / (signal.std() or 1)
        sums, squares, fourths = (np.bincount(codes, signal**power) for power in (1, 2, 4))
        products, noise = np.sum(sums**2 - squares), np.sqrt(2 * np.sum(squares**2 - fourths))
        if products > 3 * noise and products > 0.005 * np.sum(sizes * (sizes - 1)):
            return True
    return False


def is_time_aligned(codes: Array, times: Array) -> bool:
    """Return whether each of `codes` is an interval of `times`, such as a year. Time folds separate those already."""
    in_order = codes[np.argsort(times, kind="stable")]
    return bool(np.count_nonzero(np.diff(in_order)) < 1.5 * (codes.max() + 1))
