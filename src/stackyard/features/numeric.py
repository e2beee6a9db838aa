"""Features of the strongest numeric columns: their statistics by category, and their pairwise arithmetic."""

from itertools import combinations

import numpy as np
import pandas as pd

from stackyard.dataset.columns import TEXT_KINDS
from stackyard.dataset.competition import Competition
from stackyard.features.base import (
    CategoryEncoder,
    FoldTarget,
    compute_singleton_share,
    get_categorical_columns,
    get_numeric_columns,
    select_strongest_columns,
)
from stackyard.features.step import Columns, Step, StepCost
from stackyard.schema.kinds import ColumnKind


def _count_numeric_columns(data: Competition) -> int:
    """A date counts as eight numeric columns, for its parts."""
    return len(data.get_feature_names(ColumnKind.NUMBER)) + 8 * len(data.get_feature_names(ColumnKind.DATE))


def _count_categorical_columns(data: Competition) -> int:
    return len(data.get_feature_names(ColumnKind.CATEGORY, ColumnKind.CODE, *TEXT_KINDS))


class GroupStatistics(Step):
    """Adds the mean and standard deviation of `numbers` numeric columns within the levels of `categories` categorical
    columns, and each row's difference from that mean."""

    def __init__(self, categories: int, numbers: int) -> None:
        self.categories, self.numbers = categories, numbers

    def is_applicable(self, data: Competition) -> bool:
        return bool(_count_numeric_columns(data) and _count_categorical_columns(data))

    def estimate_cost(self, data: Competition) -> StepCost:
        category_count = min(self.categories, _count_categorical_columns(data))
        return StepCost(3 * min(self.numbers, _count_numeric_columns(data)) * category_count)

    def fit(self, frame: pd.DataFrame, target: FoldTarget) -> None:
        self.statistics: dict[str, tuple[CategoryEncoder, pd.DataFrame, pd.DataFrame]] = {}
        numeric_names = select_strongest_columns(frame, get_numeric_columns(frame), target, self.numbers)
        if not numeric_names:
            return
        # The statistics of a level with one row would be that row's values in training, and missing for a new row.
        candidates = [name for name in get_categorical_columns(frame) if compute_singleton_share(frame[name]) < 0.1]
        for name in select_strongest_columns(frame, candidates, target, self.categories):
            encoder = CategoryEncoder()
            groups = frame[numeric_names].groupby(encoder.fit(frame[name]))
            all_codes = range(encoder.size + 1)
            self.statistics[name] = encoder, groups.mean().reindex(all_codes), groups.std().reindex(all_codes)

    def transform(self, frame: pd.DataFrame) -> Columns:
        columns: Columns = {}
        for category, (encoder, means, deviations) in self.statistics.items():
            codes = encoder.encode_values(frame[category])
            for name in means:
                mean = means[name].to_numpy()[codes]
                columns[f"{name}:mean by {category}"] = mean
                columns[f"{name}:spread by {category}"] = deviations[name].to_numpy()[codes]
                columns[f"{name}:above mean by {category}"] = frame[name].to_numpy() - mean
        return columns


class Arithmetic(Step):
    """Adds the sum, difference and ratio of each pair of the strongest `numbers` numeric columns."""

    def __init__(self, numbers: int) -> None:
        self.numbers = numbers

    def is_applicable(self, data: Competition) -> bool:
        return _count_numeric_columns(data) + 2 * len(data.get_feature_names(ColumnKind.CODE)) > 1

    def estimate_cost(self, data: Competition) -> StepCost:
        count = min(self.numbers, _count_numeric_columns(data))
        return StepCost(3 * count * (count - 1) / 2)

    def fit(self, frame: pd.DataFrame, target: FoldTarget) -> None:
        candidates = [name for name in get_numeric_columns(frame) if frame[name].iloc[:5_000].nunique() > 10]
        self.pairs = list(combinations(select_strongest_columns(frame, candidates, target, self.numbers), 2))

    def transform(self, frame: pd.DataFrame) -> Columns:
        columns: Columns = {}
        for first, second in self.pairs:
            left, right = frame[first].to_numpy(), frame[second].to_numpy()
            columns[f"{first} + {second}"] = left + right
            columns[f"{first} - {second}"] = left - right
            columns[f"{first} / {second}"] = left / np.where(right == 0, np.nan, right)
        return columns
