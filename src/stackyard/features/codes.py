"""The parts of compound codes such as B/0/P."""

import numpy as np
import pandas as pd

from stackyard.dataset.columns import CODE_SEPARATORS, count_code_parts
from stackyard.dataset.competition import Competition
from stackyard.features.base import FoldTarget, get_categorical_columns, get_used_levels
from stackyard.features.step import Columns, Step
from stackyard.io.missing import convert_to_strings
from stackyard.schema.kinds import ColumnKind

_NUMBER_PATTERN = r"\d{1,15}(\.\d+)?"


class Codes(Step):
    """Adds one column per part: numeric if the part is a number in every training level, and otherwise a category."""

    input_kinds = (ColumnKind.CODE, ColumnKind.ID)
    feeds_others = True

    def is_applicable(self, data: Competition) -> bool:
        return bool(data.get_feature_names(ColumnKind.CODE))

    def fit(self, frame: pd.DataFrame, target: FoldTarget) -> None:
        self.is_numeric_part: dict[str, list[bool]] = {}
        for name in get_categorical_columns(frame[list(self.selected_columns)]):
            levels = get_used_levels(frame[name]).astype("str")
            if part_count := count_code_parts(levels):
                parts = _split_levels(levels, part_count)
                self.is_numeric_part[name] = [
                    bool(part.dropna().str.fullmatch(_NUMBER_PATTERN).all()) for part in parts
                ]

    def transform(self, frame: pd.DataFrame) -> Columns:
        columns = {}
        for name, is_numeric in self.is_numeric_part.items():
            codes = frame[name].array.codes  # A missing value has the code -1, which selects the appended element.
            levels = pd.Series(frame[name].dtype.categories, dtype="str")
            for index, part in enumerate(_split_levels(levels, len(is_numeric))):
                if is_numeric[index]:
                    values = np.append(part.where(part.str.fullmatch(_NUMBER_PATTERN)).astype(float), np.nan)[codes]
                else:
                    part_codes, part_levels = pd.factorize(part, sort=True)
                    values = pd.Categorical.from_codes(np.append(part_codes, -1)[codes], part_levels)
                columns[f"{name}:part{index + 1}"] = values
        return columns


def _split_levels(levels: pd.Series, part_count: int) -> list[pd.Series]:
    parts = levels.str.split(CODE_SEPARATORS, n=part_count - 1, regex=True, expand=True)
    return [convert_to_strings(part) for _, part in parts.reindex(columns=range(part_count)).items()]
