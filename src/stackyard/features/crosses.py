"""Counts and out-of-fold target encodings of single columns, and of the strongest pairs and triples of columns."""

import math
from collections.abc import Iterable
from itertools import combinations

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.dataset.competition import Competition
from stackyard.features.base import CategoryEncoder, FoldTarget, TargetMeans, compute_level_strength, is_category
from stackyard.features.step import Columns, Step, StepCost
from stackyard.schema.kinds import ColumnKind

type Cross = tuple[str, ...]  # column names

_SELECTION_ROWS = 30_000


class Crosses(Step):
    """Encodes the strongest `singles` columns, and the strongest `pairs` and `triples` of the strongest `columns`.

    With `encode=False` each cross is returned as a category, for a linear model's one-hot encoding.
    """

    def __init__(
        self, singles: int, columns: int, pairs: int, triples: int, smoothing: float = 10.0, encode: bool = True
    ) -> None:
        self.singles, self.columns, self.pairs, self.triples = singles, columns, pairs, triples
        self.smoothing, self.encode = smoothing, encode

    def is_applicable(self, data: Competition) -> bool:
        columns = [data.columns[name] for name in data.get_feature_names()]
        return any(column.levels is None or len(column.levels) < 0.8 * len(data.y) for column in columns)

    def estimate_cost(self, data: Competition) -> StepCost:
        input_count = len(data.get_feature_names()) + 8 * len(data.get_feature_names(ColumnKind.DATE))
        signal_count = min(len(data.task.outputs), 4)
        cross_count = min(self.singles, input_count) + min(self.pairs + self.triples, input_count**2 / 2) / signal_count
        selection_seconds = 30e-9 * min(len(data.y), _SELECTION_ROWS) * (input_count + 3 * cross_count)
        column_count = cross_count * (1 + signal_count * self.encode)
        return StepCost(column_count, per_fold=selection_seconds, per_row=40e-9 * cross_count)

    def fit_transform(self, frame: pd.DataFrame, target: FoldTarget) -> Columns:
        rows = target.sample_indices(_SELECTION_ROWS)
        self.crosses = self._select_crosses(frame.iloc[rows], target.select_rows(rows))
        self.encoders: dict[Cross, CategoryEncoder] = {}
        self.means = {cross: TargetMeans(self.smoothing) for cross in self.crosses}
        return self.transform(frame, target)

    def transform(self, frame: pd.DataFrame, target: FoldTarget | None = None) -> Columns:
        """`target` is passed for the training rows, whose encodings are then fitted out of fold."""
        coder = _CrossCoder(frame, self.encoders)
        columns: Columns = {}
        for cross in self.crosses:
            codes, encoder, name = coder.get_codes(cross), self.encoders[cross], "×".join(cross)
            if not self.encode:
                if len(cross) > 1 or not is_category(frame[name]):
                    levels = pd.RangeIndex(encoder.size + 1)
                    columns[f"{name}:level"] = pd.Categorical.from_codes(codes, levels, validate=False)
                continue
            if target:
                means = self.means[cross].fit_transform(codes, encoder.size, target)
            else:
                means = self.means[cross].transform(codes)
            columns[f"{name}:rows"] = encoder.get_counts(codes, is_training=target is not None)
            columns |= {f"{name}:target{index}": values for index, values in enumerate(means.T)}
        return columns

    def _select_crosses(self, frame: pd.DataFrame, target: FoldTarget) -> list[Cross]:
        coder = _CrossCoder(frame, {})

        def compute_strength(cross: Cross) -> float:
            return compute_level_strength(coder.get_codes(cross), coder.count_levels(cross), target)

        def select_combinations(candidates: Iterable[Cross], count: int) -> list[Cross]:
            """Return the strongest candidates that have more levels than their parts, but not one level per row."""
            informative = [
                cross
                for cross in candidates
                if max(coder.count_levels(cross[:-1]), coder.count_levels(cross[-1:]))
                < coder.count_levels(cross)
                < 0.9 * len(frame)
            ]
            # Each target signal adds a column per cross, so more signals allow fewer crosses.
            return sorted(informative, key=compute_strength, reverse=True)[: math.ceil(count / target.signals.shape[1])]

        singles: list[Cross] = [(name,) for name, dtype in frame.dtypes.items() if dtype.kind != "M"]
        singles = [cross for cross in singles if 1 < coder.count_levels(cross) < 0.8 * len(frame)]
        singles.sort(key=compute_strength, reverse=True)
        names = [name for (name,) in singles[: self.columns]]
        pairs = select_combinations(combinations(names, 2), self.pairs)
        extended_pairs = {
            frozenset((*pair, name)): (*pair, name)
            for pair in pairs[: self.triples // 2]
            for name in names
            if name not in pair
        }
        triples = select_combinations(extended_pairs.values(), self.triples)
        return [cross for cross in singles[: self.singles] if coder.count_levels(cross) > 3] + pairs + triples


class _CrossCoder:
    """Computes the codes of crosses of `frame`'s columns, and fits an encoder for any cross that `encoders` lacks."""

    def __init__(self, frame: pd.DataFrame, encoders: dict[Cross, CategoryEncoder]) -> None:
        self.frame, self.encoders = frame, encoders
        self.codes: dict[Cross, Array] = {}

    def count_levels(self, cross: Cross) -> int:
        self.get_codes(cross)
        return self.encoders[cross].size

    def get_codes(self, cross: Cross) -> Array:
        if cross in self.codes:
            return self.codes[cross]
        if len(cross) == 1:
            values = self.frame[cross[0]]
        else:
            radix = self.count_levels(cross[-1:]) + 1
            values = self.get_codes(cross[:-1]) * np.int64(radix) + self.get_codes(cross[-1:])
        if cross in self.encoders:
            self.codes[cross] = self.encoders[cross].encode_values(values)
        else:
            self.encoders[cross] = CategoryEncoder()
            self.codes[cross] = self.encoders[cross].fit(values)
        return self.codes[cross]
