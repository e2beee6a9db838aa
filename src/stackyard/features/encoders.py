"""Encoders from a frame to the matrix that a model's `encoding` specifies."""

from abc import ABC, abstractmethod
from collections.abc import Collection

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.config.models import Encoding
from stackyard.errors import require_choice
from stackyard.features.base import (
    CategoryEncoder,
    FoldTarget,
    compute_singleton_share,
    get_categorical_columns,
    is_category,
)
from stackyard.features.bounds import get_quantiles
from stackyard.features.column_encoders import (
    MAX_CODED_LEVELS,
    CategoryColumnEncoder,
    NumberColumnEncoder,
    sample_sorted_values,
)
from stackyard.features.step import Matrix
from stackyard.io.missing import convert_to_strings

_MAX_UNREPEATED_SHARE = 0.98  # of the rows


def _drop_unrepeated_categories(frame: pd.DataFrame, target: FoldTarget) -> pd.DataFrame:
    """Drop the categories whose levels new rows will not have, unless there is no other column."""
    names = [name for name in get_categorical_columns(frame) if _is_unrepeated(frame[name], target)]
    return frame.drop(columns=names) if 0 < len(names) < frame.shape[1] else frame


def _is_unrepeated(column: pd.Series, target: FoldTarget) -> bool:
    """Return whether almost every level occurs in one row, as in free text, or in one inner fold, as in the column
    that groups the folds. That column's level counts would vary in training, and be constant for new rows."""
    if compute_singleton_share(column) > _MAX_UNREPEATED_SHARE:
        return True
    fold_count = int(target.inner_folds.max()) + 1
    if target.ordered or fold_count == 1 or len(column.dtype.categories) <= MAX_CODED_LEVELS:
        return False
    codes = column.array.codes.astype(int) + 1
    cells = codes * fold_count + target.inner_folds
    return bool((np.bincount(cells)[cells] == np.bincount(codes)[codes]).mean() > _MAX_UNREPEATED_SHARE)


class Encoder(ABC):
    names: list[str]  # the frame column from which each matrix column derives
    accepts_dates = False
    uses_columns = True  # False if the model reads only blocks

    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding
        self.categorical: list[int] = []  # the indices of the matrix columns that hold categories

    @abstractmethod
    def fit_transform(self, frame: pd.DataFrame, target: FoldTarget, clocks: Collection[str]) -> Matrix:
        """`clocks` names the columns that measure time, whose new values may exceed the training range."""

    @abstractmethod
    def transform(self, frame: pd.DataFrame) -> Matrix: ...


class DenseEncoder(Encoder):
    def fit_transform(self, frame: pd.DataFrame, target: FoldTarget, clocks: Collection[str]) -> Array:
        self.columns: dict[str, CategoryColumnEncoder | NumberColumnEncoder] = {}
        self.names = []
        for name, values in _drop_unrepeated_categories(frame, target).items():
            if is_category(values):
                self.columns[name] = encoder = CategoryColumnEncoder(values, self.encoding, target)
                if encoder.indicator_codes is None:
                    self.categorical.append(len(self.names))
            else:
                self.columns[name] = NumberColumnEncoder(values, self.encoding, name in clocks, target.times)
            self.names += [name] * self.columns[name].width
        return self.transform(frame, target)

    def transform(self, frame: pd.DataFrame, target: FoldTarget | None = None) -> Array:
        matrix = np.empty((len(frame), len(self.names)), np.float32, order="F")
        start = 0
        for name, encoder in self.columns.items():
            encoder.write_columns(frame[name], matrix[:, start : start + encoder.width], target)
            start += encoder.width
        return matrix


class TermEncoder(DenseEncoder):
    """Returns a matrix without columns, to which the pipeline appends the TF-IDF of the term blocks."""

    uses_columns = False

    def fit_transform(self, frame: pd.DataFrame, target: FoldTarget, clocks: Collection[str]) -> Array:
        return super().fit_transform(frame[[]], target, clocks)


class SplineEncoder(Encoder):
    """Returns a sparse matrix: each number with its linear splines, and an indicator for each level seen twice."""

    def fit_transform(self, frame: pd.DataFrame, target: FoldTarget, clocks: Collection[str]) -> Matrix:
        # Each tuple ends with the index of its first matrix column.
        self.categories: dict[str, tuple[CategoryEncoder, Array, int]] = {}  # with the column offset of each code
        self.numbers: dict[str, tuple[NumberColumnEncoder, Array, int]] = {}  # with the knots
        self.names = []
        for name, values in _drop_unrepeated_categories(frame, target).items():
            if is_category(values):
                category_encoder = CategoryEncoder()
                category_encoder.fit(values)
                is_repeated = category_encoder.counts > 1
                offsets = np.cumsum(is_repeated) * is_repeated  # All other levels share offset 0.
                self.categories[name] = category_encoder, offsets, len(self.names)
                self.names += [name] * (is_repeated.sum() + 1)
            else:
                number_encoder = NumberColumnEncoder(values, Encoding.ROBUST, name in clocks, target.times)
                knots = _select_knots(number_encoder.get_bounded_values(values))
                self.numbers[name] = number_encoder, knots, len(self.names)
                self.names += [name] * (len(knots) + 3)
        return self.transform(frame)

    def transform(self, frame: pd.DataFrame) -> Matrix:
        from scipy import sparse

        entries: list[tuple[Array | int, Array | int]] = []  # the column index and the value of one entry per row
        for name, (category_encoder, offsets, start) in self.categories.items():
            entries.append((start + offsets[category_encoder.encode_values(frame[name])], 1))
        for name, (number_encoder, knots, start) in self.numbers.items():
            scaled = np.empty((len(frame), number_encoder.width))
            number_encoder.write_columns(frame[name], scaled, None)
            entries.append((start, scaled[:, 0]))
            if len(knots) > 2 or number_encoder.has_missing_indicator:
                values = number_encoder.get_bounded_values(frame[name])
                position = np.interp(values, knots, np.arange(len(knots)))
                position[np.isnan(values)] = len(knots)
                knot_index = position.astype(int)
                fraction = position - knot_index
                entries += [(start + 1 + knot_index, 1 - fraction), (start + 2 + knot_index, fraction)]
        indices = np.empty((len(frame), len(entries)), np.int32, order="F")
        data = np.empty(indices.shape, np.float32, order="F")
        for entry_index, (column_index, value) in enumerate(entries):
            indices[:, entry_index], data[:, entry_index] = column_index, value
        row_starts = np.arange(len(frame) + 1) * len(entries)
        matrix = sparse.csr_matrix((data.ravel(), indices.ravel(), row_starts), (len(frame), len(self.names)))
        matrix.eliminate_zeros()
        return matrix


def _select_knots(values: Array) -> Array:
    """Return every distinct value if there are at most 32, and otherwise 5 to 40 quantiles."""
    sample = sample_sorted_values(values)
    knots = np.unique(sample)
    if len(knots) <= 32:
        return knots
    knot_count = int(np.clip(len(values) ** (1 / 3), 5, 40))
    return np.unique(get_quantiles(sample, np.linspace(0, 1, knot_count)))


class FrameEncoder(Encoder):
    """Returns the frame, with categories as strings, for a model that does its own preprocessing."""

    accepts_dates = True

    def fit_transform(self, frame: pd.DataFrame, target: FoldTarget, clocks: Collection[str]) -> pd.DataFrame:
        self.names = list(frame)
        self.categorical = [index for index, name in enumerate(frame) if is_category(frame[name])]
        return self.transform(frame)

    def transform(self, frame: pd.DataFrame) -> pd.DataFrame:
        names = [self.names[index] for index in self.categorical]
        strings = {name: convert_to_strings(frame[name]).fillna("").astype(object) for name in names}
        return frame[self.names].assign(**strings)


def create_encoder(encoding: str) -> Encoder:
    require_choice("encoding", encoding, [choice.value for choice in Encoding if choice != Encoding.PREDICTIONS])
    match Encoding(encoding):
        case Encoding.SPLINES:
            return SplineEncoder(Encoding.SPLINES)
        case Encoding.TERMS:
            return TermEncoder(Encoding.TERMS)
        case Encoding.FRAME:
            return FrameEncoder(Encoding.FRAME)
        case dense_encoding:
            return DenseEncoder(dense_encoding)
