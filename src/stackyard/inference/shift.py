"""Finds derived features that predict the target in train and cannot do so in test.

A leak that inference missed, such as side rows written after the outcome, exists only for training rows. Columns of a
feature group are excluded if all three of these conditions hold:

1. They differ between train and test far more than between parts of train that imitate the test split.
2. They reduce the cross-validated error of a model on the main columns.
3. That reduction vanishes on the training rows that resemble test rows, or no training rows resemble them.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.dataset.columns import Column
from stackyard.dataset.competition import Competition
from stackyard.errors import format_override, format_values
from stackyard.inference.adversarial import (
    AdversarialResult,
    build_matrix,
    compute_histograms,
    compute_unseen_share,
    concatenate_column,
    fit_adversarial_classifier,
    iter_fold_boosters,
    sample_indices,
)
from stackyard.schema.kinds import ColumnKind
from stackyard.schema.shift import ShiftedFeatures

_MIN_ROWS = 30  # in train and in test
_SAMPLE_ROWS = 2_000  # of train and of test
_REFERENCE_ROWS = 6_000  # over all samples of one reference
_MAX_MODEL_COLUMNS = 30
_MAX_MAIN_COLUMNS = 100
_ROUND_COUNT = 15
_MIN_Z_SCORE = 4.0
_MIN_SHIFT_RATIO = 2.5  # of the distance between train and test to the largest distance within a reference
_MIN_GAIN = 0.05  # as a share of the main columns' squared error
_MAX_RETAINED_GAIN = 0.15  # as a share of the gain on all training rows


@dataclass(frozen=True)
class _Reference:
    """Samples of training rows that differ from each other in the way that test rows differ from train."""

    samples: list[Array]
    scale: float = 1.0  # above 1 if test is further from train than the samples are from each other


def find_shifted_features(data: Competition, keep: Collection[str] = ()) -> tuple[ShiftedFeatures, ...]:
    """Return the derived columns to exclude, by feature group. Groups that are named in `keep` are not checked."""
    groups = {name: columns for name, columns in get_feature_groups(data).items() if name not in keep}
    if not groups or not data.has_test or min(len(data.train), len(data.test)) < _MIN_ROWS:
        return ()
    detector = _ShiftDetector(data)
    return tuple(filter(None, (detector.check_group(name, columns) for name, columns in groups.items())))


def get_feature_groups(data: Competition) -> dict[str, list[str]]:
    """Return the derived features by the name of their link, or of the main column that they are derived from."""
    groups: dict[str, list[str]] = {}
    for name in data.get_feature_names():
        column = data.columns[name]
        if column.parents and not _is_joined(name, column):
            groups.setdefault(column.parents[0], []).append(name)
        elif column.origin:
            groups.setdefault(column.origin, []).append(name)
    return groups


def describe_shifted_features(shifted: ShiftedFeatures, keep: Collection[str] = ()) -> str:
    """Return the message that names the excluded columns, the evidence, and the override that restores them."""
    return (
        f"Left out {len(shifted.columns)} of the features from '{shifted.group}' "
        f"({format_values(shifted.columns, 3)}), because they help in train and cannot help in test. "
        f"{shifted.evidence} This usually means that they hold information from after the outcome. "
        f"To use them anyway: {format_override('keep', [*keep, shifted.group])}"
    )


def _is_joined(name: str, column: Column) -> bool:
    return bool(column.origin) and name.startswith(f"{column.origin}.")


def _compare_histograms(first: Array, second: Array) -> tuple[Array, Array]:
    """Return the total variation distance minus its expected value under chance, and the largest z-score of a bin."""
    first_size, second_size = first.sum(axis=-1, keepdims=True), second.sum(axis=-1, keepdims=True)
    pooled = (first + second) / (first_size + second_size)
    errors = np.sqrt(pooled * (1 - pooled) * (1 / first_size + 1 / second_size))
    differences = np.abs(first / first_size - second / second_size)
    distance = (differences - np.sqrt(2 / np.pi) * errors).sum(axis=-1) / 2
    return distance, (differences / np.maximum(errors, 1e-12)).max(axis=-1)


def _split_into_blocks(train_values: Array, test_values: Array, test_share: float) -> _Reference:
    """Return consecutive blocks of train in the order of `train_values`, each about as large as test."""
    order = np.argsort(train_values, kind="stable")[: np.count_nonzero(~np.isnan(train_values))]
    block_count = int(np.clip(min(1 / test_share, len(order) / _MIN_ROWS), 4, 60))
    blocks = np.array_split(order, block_count)
    span = np.median(train_values[blocks[-1]]) - np.median(train_values[blocks[0]])
    offset = abs(np.nanmedian(test_values) - np.nanmedian(train_values))
    samples = [block[sample_indices(len(block), _REFERENCE_ROWS // block_count)] for block in blocks]
    return _Reference(samples, max(offset / span, 1.0) if span else 1.0)


def _split_into_groups(train_codes: Array, test_group_count: int) -> _Reference:
    """Return samples of train that have different groups, and about `test_group_count` groups in each sample."""
    codes, groups = pd.factorize(train_codes, use_na_sentinel=False)
    sample_count = int(np.clip(len(groups) // test_group_count, min(4, len(groups)), 20))
    group_count = max(min(test_group_count, len(groups) // sample_count), 1)
    assignment = (np.random.default_rng(0).permutation(len(groups)) // group_count)[codes]
    samples = [np.flatnonzero(assignment == index) for index in range(sample_count)]
    return _Reference([rows[sample_indices(len(rows), _REFERENCE_ROWS // sample_count)] for rows in samples])


def _find_overlap(result: AdversarialResult) -> tuple[Array, float]:
    """Return a mask of the training rows that resemble test rows, and the share of test rows that they cover."""
    is_similar = result.train_probabilities >= np.quantile(result.test_probabilities, 0.05, method="lower")
    is_similar &= result.train_probabilities >= 0.1
    upper_limit = np.quantile(result.train_probabilities, 0.98, method="higher")
    return is_similar, float(np.mean(result.test_probabilities <= upper_limit))


def _compute_squared_errors(features: pd.DataFrame, targets: Array) -> Array:
    """Return each row's out-of-fold squared error in a regression of `targets` on `features`."""
    matrix, categorical_indices = build_matrix(features, features[:0])
    errors, rows = np.zeros(len(matrix)), np.arange(len(matrix))
    for y in targets.T:
        for booster, mask in iter_fold_boosters(matrix, categorical_indices, y, "l2", _ROUND_COUNT, rows):
            errors[mask] += (y[mask] - booster.predict(matrix[mask])) ** 2
    return errors


class _ShiftDetector:
    """Holds the samples and references that all feature groups share. Each is computed on first use."""

    def __init__(self, data: Competition) -> None:
        self.data = data
        self.train_rows = sample_indices(len(data.train), _SAMPLE_ROWS)
        self.train = data.train.iloc[self.train_rows]
        self.test = data.test.iloc[sample_indices(len(data.test), _SAMPLE_ROWS)]
        self.main_columns = [name for name in data.get_feature_names() if not data.columns[name].origin]

    def check_group(self, group: str, columns: list[str]) -> ShiftedFeatures | None:
        """Return the columns of `group` to exclude, or None if any of the module's three conditions fails."""
        distances = self._find_shifted_columns(columns)
        unexplained = [name for name in distances if not self._is_explained(name, distances[name], self.references)]
        unexplained = [name for name in unexplained if not self._is_explained(name, distances[name], self.matches)]
        if not unexplained:
            return None
        model_columns = unexplained[:_MAX_MODEL_COLUMNS]
        gain, baseline_error = self._measure_gain(model_columns, np.arange(len(self.train)))
        if gain <= _MIN_GAIN * baseline_error:
            return None
        result = fit_adversarial_classifier(self.train[model_columns], self.test, round_count=_ROUND_COUNT)
        is_similar, covered_share = _find_overlap(result)
        if is_similar.sum() >= _MIN_ROWS:
            retained_gain = covered_share * self._measure_gain(model_columns, np.flatnonzero(is_similar), 0)[0]
            if retained_gain > _MAX_RETAINED_GAIN * gain:
                return None
        evidence = (
            f"They lower the error in train by {gain / baseline_error:.0%}, and distinguish train from test with "
            f"AUC {result.auc:.2f}, which time, new groups and the main columns do not explain."
        )
        # Aggregates are computed from the same side rows, so every one that differs is suspect.
        excluded = [name for name in distances if name in unexplained or self.data.columns[name].is_aggregate]
        return ShiftedFeatures(group, tuple(excluded), evidence)

    def _find_shifted_columns(self, columns: list[str]) -> dict[str, float]:
        """Return the distance between train and test of each column that differs significantly, largest first."""
        distances = {}
        for name in columns:
            values = concatenate_column(self.train[name], self.test[name])
            distance, z_score = _compare_histograms(*compute_histograms(values, [len(self.train), len(self.test)]))
            if z_score >= _MIN_Z_SCORE and distance > 0:
                distances[name] = float(distance)
        return dict(sorted(distances.items(), key=lambda item: -item[1]))

    def _is_explained(self, name: str, distance: float, references: list[_Reference]) -> bool:
        """Return whether two samples of some reference differ in column `name` nearly as much as `distance`."""
        for reference in references:
            values = concatenate_column(self.data.train[name].iloc[np.concatenate(reference.samples)], self.test[name])
            counts = compute_histograms(values, [*map(len, reference.samples), len(self.test)])[:-1]
            largest_distance = _compare_histograms(counts[:, None], counts)[0].max()
            if distance < _MIN_SHIFT_RATIO * reference.scale * largest_distance:
                return True
        return False

    @cached_property
    def references(self) -> list[_Reference]:
        """Splits of train by row order, by dates, by numbers on which test lies beyond train, and by new groups."""
        train_size, test_size = len(self.data.train), len(self.data.test)
        positions = np.arange(train_size + test_size, dtype=float)
        by_position = _split_into_blocks(positions[:train_size], positions[train_size:], test_size / train_size)
        return [*self._iter_column_references(), by_position]

    def _iter_column_references(self) -> Iterator[_Reference]:
        data = self.data
        ordered, grouped = {}, {}
        for name, column in data.columns.items():
            is_text_id = column.kind == ColumnKind.ID and self.train[name].dtype.kind == "O"
            if column.is_aggregate or is_text_id or (_is_joined(name, column) and column.kind != ColumnKind.DATE):
                continue
            train, test = np.split(concatenate_column(self.train[name], self.test[name]), [len(self.train)])
            if min(np.isfinite(train).mean(), np.isfinite(test).mean()) < 0.5:
                continue
            unseen_share = compute_unseen_share(self.train[name], self.test[name])
            if train.dtype.kind == "f" and (unseen_share > 0.5 or column.kind == ColumnKind.DATE):
                ordered[name] = unseen_share
            group_count = len(np.unique(train))
            if 1 < group_count < 0.7 * len(train) and np.isin(test, train).mean() < 0.5:
                grouped[name] = group_count
        for name in sorted(ordered, key=ordered.__getitem__, reverse=True)[:3]:
            values = np.split(concatenate_column(data.train[name], data.test[name]), [len(data.train)])
            yield _split_into_blocks(values[0], values[1], len(data.test) / len(data.train))
        for name in sorted(grouped, key=grouped.__getitem__)[:4]:
            codes = concatenate_column(data.train[name], data.test[name][:0])
            yield _split_into_groups(codes, data.test[name].nunique(dropna=False))

    @cached_property
    def matches(self) -> list[_Reference]:
        """All of train beside the training rows whose main columns are most like those of test."""
        columns = list(self._find_shifted_columns(self.main_columns))[:_MAX_MODEL_COLUMNS]
        if not columns:
            return []
        result = fit_adversarial_classifier(self.train[columns], self.test, round_count=_ROUND_COUNT)
        order = np.argsort(-result.train_probabilities, kind="stable")
        similar_count = max(len(order) // 10, _MIN_ROWS)
        return [_Reference([self.train_rows, self.train_rows[order[:similar_count]]])]

    def _measure_gain(self, columns: list[str], rows: Array, min_z_score: float = 3) -> tuple[float, float]:
        """Return by how much `columns` lower the squared error on `rows` of the sample, and that error without them.

        The gain is 0 unless it is at least `min_z_score` standard errors.
        """
        targets = pd.DataFrame(self.data.y[self.train_rows, :3]).rank(pct=True).to_numpy()[rows]  # robust to outliers
        train, main_columns = self.train.iloc[rows], self.main_columns[:_MAX_MAIN_COLUMNS]
        # A model of uninformative columns is worse than the mean, and any column would appear to improve on it.
        mean_errors = ((targets - targets.mean(axis=0)) ** 2).sum(axis=1)
        baseline_errors = min(mean_errors, _compute_squared_errors(train[main_columns], targets), key=np.sum)
        gains = baseline_errors - _compute_squared_errors(train[[*main_columns, *columns]], targets)
        if gains.mean() < min_z_score * gains.std() / np.sqrt(len(gains)):
            return 0.0, float(baseline_errors.mean())
        return float(gains.mean()), float(baseline_errors.mean())
