"""The interface of feature steps, built-in and custom."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.config.specs import Spec
from stackyard.dataset.columns import infer_string_kind
from stackyard.dataset.competition import Competition
from stackyard.features.base import FoldTarget, get_used_levels, is_category
from stackyard.schema.kinds import ColumnKind

type Columns = dict[str, Any]
"""A step's output by name: a column, or a block of columns as a sparse matrix or a two-dimensional array."""
type Matrix = Any
"""A two-dimensional array, a SciPy sparse matrix or a frame."""


class StepScope(StrEnum):
    """The data that a step's output may depend on."""

    ROW = "row"  # one row at a time, without the target; runs once for all folds
    TABLE = "table"  # train and test together, without the target; runs once for all folds
    FOLD = "fold"  # a fold's training rows and their target


@dataclass(frozen=True)
class StepCost:
    columns: float = 3.0  # the number of columns that the step adds
    once: float = 0.0  # seconds, shared by all members and folds
    per_fold: float = 0.0  # seconds for each fold's matrix
    per_row: float = 0.0  # seconds for each row of a fold's matrix


class Step(ABC):
    """A transformer that returns only the columns that it adds or replaces."""

    scope = StepScope.FOLD
    input_kinds: Sequence[str] = ()  # the kinds of column that it reads
    may_be_sparse = False
    feeds_others = False  # whether later built-in steps receive its output
    is_custom = False
    clocks: Sequence[str] = ()  # the output columns that measure time, on which a model may extrapolate
    dropped_columns: Sequence[str] = ()  # the input columns that it removes
    selected_columns: Sequence[str] = ()  # the input columns whose kind is in `input_kinds`

    def is_applicable(self, data: Competition) -> bool:
        return not self.input_kinds or bool(data.get_feature_names(*self.input_kinds))

    def resolve_params(self, data: Competition, budget: float | None) -> Spec:
        """Return the constructor arguments that depend on `data` and `budget`. They are stored in the recipe."""
        return {}

    def list_precompute_jobs(self, data: Competition, cache_directory: Path) -> list[Callable[[], None]]:
        """Return picklable, single-threaded jobs of equal size that store what `transform` would otherwise compute."""
        return []

    def estimate_cost(self, data: Competition) -> StepCost:
        return StepCost()

    def select_columns(self, kinds: Mapping[str, str]) -> None:
        """Choose the input columns, from the `kinds` of the available ones."""
        self.selected_columns = [name for name, kind in kinds.items() if kind in self.input_kinds]

    def fit_transform(self, frame: pd.DataFrame, target: FoldTarget) -> Columns:
        self.fit(frame, target)
        return self.transform(frame)

    def fit(self, frame: pd.DataFrame, target: FoldTarget) -> None:  # noqa: B027
        """Learn from a fold's training rows. Only steps with `StepScope.FOLD` are fitted."""

    @abstractmethod
    def transform(self, frame: pd.DataFrame) -> Columns: ...


@dataclass(frozen=True)
class Features:
    """The columns and the blocks of a set of rows."""

    frame: pd.DataFrame
    blocks: Columns = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.frame)

    def select_rows(self, rows: Array | slice) -> "Features":
        return Features(
            _select_frame_rows(self.frame, rows), {name: block[rows] for name, block in self.blocks.items()}
        )

    def add_columns(self, added: Columns) -> "Features":
        """Return a copy with the columns and blocks of `added`, which replace those of the same name."""
        frame = self.frame.reset_index(drop=True)
        if columns := {name: values for name, values in added.items() if values.ndim == 1}:
            frame = pd.DataFrame(dict(frame.items()) | columns, frame.index, copy=False)
        return Features(frame, self.blocks | {name: values for name, values in added.items() if values.ndim == 2})


def _select_frame_rows(frame: pd.DataFrame, rows: Array | slice) -> pd.DataFrame:
    """Return `frame.iloc[rows]`, with the float64 columns in one block.

    One large allocation takes far fewer page faults than one per column, and pandas handles it as a single array.
    """
    is_float = (frame.dtypes == np.float64).to_numpy()
    if isinstance(rows, slice) or is_float.sum() < 32:
        return frame.iloc[rows]
    indices = np.arange(len(frame))[rows]
    block = np.empty((is_float.sum(), len(indices)))
    for (_, values), output in zip(frame.loc[:, is_float].items(), block, strict=True):
        values.to_numpy().take(indices, out=output, mode="clip")  # The default mode buffers the output.
    selected = pd.DataFrame(block.T, frame.index[indices], frame.columns[is_float], copy=False)
    other_columns = frame.loc[:, ~is_float].iloc[indices]
    if len(other_columns.columns) > 90:  # `insert` is slow for so many.
        return pd.concat([selected, other_columns], axis=1)[frame.columns]
    for position, (name, values) in zip(np.flatnonzero(~is_float), other_columns.items(), strict=True):
        selected.insert(int(position), name, values.array)
    return selected


def infer_column_kinds(columns: Columns) -> dict[str, str]:
    """Return the kind of each one-dimensional column of a step's output."""
    kinds: dict[str, str] = {}
    for name, values in columns.items():
        if values.ndim != 1:
            continue
        if is_category(values):
            kinds[name] = infer_string_kind(get_used_levels(pd.Series(values)).astype("str"), len(values))
        elif values.dtype.kind == "M":
            kinds[name] = ColumnKind.DATE
        else:
            kinds[name] = ColumnKind.NUMBER
    return kinds
