"""Distances from each row to the nearest training rows of every class."""

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.config.models import Encoding
from stackyard.config.specs import Spec
from stackyard.dataset.competition import Competition
from stackyard.features.base import FoldTarget, get_numeric_columns
from stackyard.features.encoders import DenseEncoder
from stackyard.features.sharing import call_cached
from stackyard.features.step import Columns, Step, StepCost
from stackyard.schema.kinds import ColumnKind

_MAX_CLASSES = 32  # A target with more distinct values is divided into quantile bins.
_BIN_COUNT = 5
_DEFAULT_ROWS, _MIN_ROWS = 50_000, 10_000
_TYPICAL_FOLD_COUNT = 5
_CORE_SECONDS_PER_BUDGET_SECOND = 0.4  # a fifth of the time of two cores
_QUERY_BLOCK_ROWS = 256  # A block of distances stays in the processor's cache.


class Neighbors(Step):
    """Finds the nearest row of each class in each inner fold, by the numeric columns of at most `max_rows` rows.

    A training row ignores its own inner fold, and under time folds the later ones too. Each class adds two columns: the
    minimum and the mean over the inner folds, as differences from those of the closest class.
    """

    def __init__(self, max_rows: int | None) -> None:
        self.max_rows = max_rows or _DEFAULT_ROWS
        self.follows_budget = max_rows is None

    def resolve_params(self, data: Competition, budget: float | None) -> Spec:
        """Unless `max_rows` was given, halve it until the search fits its share of `budget`."""
        max_rows = self.max_rows
        while self.follows_budget and budget and max_rows >= 2 * _MIN_ROWS:
            seconds = _TYPICAL_FOLD_COUNT * (len(data.y) + len(data.test)) * _estimate_row_seconds(data, max_rows)
            if seconds <= _CORE_SECONDS_PER_BUDGET_SECOND * budget:
                break
            max_rows //= 2
        return {"max_rows": max_rows}

    def is_applicable(self, data: Competition) -> bool:
        return len(data.get_feature_names(ColumnKind.NUMBER)) > 1

    def estimate_cost(self, data: Competition) -> StepCost:
        class_count = data.task.class_count if 0 < data.task.class_count <= _MAX_CLASSES else _BIN_COUNT
        return StepCost(2 * class_count + 2, per_row=_estimate_row_seconds(data, self.max_rows))

    def fit_transform(self, frame: pd.DataFrame, target: FoldTarget) -> Columns:
        rows = target.sample_indices(self.max_rows)
        self.encoder = DenseEncoder(Encoding.ROOTS)
        points = _normalise_rows(self.encoder.fit_transform(frame[get_numeric_columns(frame)], target, ()))
        classes, folds = _assign_classes(target)[rows], target.inner_folds[rows]
        self.references = [
            [points[rows[(classes == label) & (folds == fold)]] for fold in range(target.inner_folds.max() + 1)]
            for label in np.unique(classes)
        ]
        distances = np.array(call_cached(compute_nearest_distances, points, self.references))
        reference_folds = np.arange(distances.shape[1])[:, None]
        is_hidden = reference_folds >= target.inner_folds if target.ordered else reference_folds == target.inner_folds
        distances[:, is_hidden] = np.nan
        return _summarise_distances(distances)

    def transform(self, frame: pd.DataFrame) -> Columns:
        points = _normalise_rows(self.encoder.transform(frame))
        return _summarise_distances(call_cached(compute_nearest_distances, points, self.references))


def _estimate_row_seconds(data: Competition, max_rows: int) -> float:
    pair_seconds = 1e-9 * (0.5 + 0.025 * len(data.get_feature_names()))
    return pair_seconds * min(0.8 * len(data.y), max_rows)


def _normalise_rows(points: Array) -> Array:
    """Scale the rows to unit length. The appended constant keeps rows that differ only in length apart."""
    points = np.column_stack([points, np.ones(len(points), np.float32)])
    return np.ascontiguousarray(points / np.linalg.norm(points, axis=1, keepdims=True))


def _assign_classes(target: FoldTarget) -> Array:
    """Return the class or the quantile bin of the first target. The classes are in the order of their values."""
    values = np.asarray(target.values).reshape(len(target.inner_folds), -1)[:, 0]
    levels, classes = np.unique(values, return_inverse=True)
    if len(levels) <= _MAX_CLASSES:
        return classes
    return np.searchsorted(np.quantile(classes, np.arange(1, _BIN_COUNT) / _BIN_COUNT), classes)


def compute_nearest_distances(points: Array, references: list[list[Array]]) -> Array:
    """Return classes × inner folds × `points` distances between unit vectors, or NaN for an empty reference."""
    distances = np.full((len(references), len(references[0]), len(points)), np.nan, np.float32)
    for label, fold in np.ndindex(distances.shape[:2]):
        if len(reference := references[label][fold]):
            for start in range(0, len(points), _QUERY_BLOCK_ROWS):
                rows = slice(start, start + _QUERY_BLOCK_ROWS)
                distances[label, fold, rows] = 2 - 2 * (reference @ points[rows].T).max(axis=0)
    return np.sqrt(distances.clip(0))


def _summarise_distances(distances: Array) -> Columns:
    counts = (~np.isnan(distances)).sum(axis=1)
    means = np.nansum(distances, axis=1) / np.where(counts, counts, np.nan)
    columns: Columns = {}
    for name, values in (("nearest", np.fmin.reduce(distances, axis=1).astype(float)), ("mean", means)):
        columns[f"neighbors:{name}"] = closest = np.fmin.reduce(values, axis=0)
        columns |= {f"neighbors:{name} of class {label}": row - closest for label, row in enumerate(values)}
    return columns
