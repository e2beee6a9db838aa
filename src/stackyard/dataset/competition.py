"""A competition, loaded and checked."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.dataset.columns import Column
from stackyard.dataset.derived_columns import ColumnDeriver
from stackyard.dataset.layout import Layout
from stackyard.dataset.submission import SubmissionForm
from stackyard.metrics.task import Task
from stackyard.schema.kinds import ColumnKind
from stackyard.schema.schema import Schema
from stackyard.schema.time import TimeSchema

if TYPE_CHECKING:
    from stackyard.dataset.related.joining import SideTables


@dataclass
class Competition:
    schema: Schema  # complete
    layout: Layout
    task: Task
    columns: dict[str, Column]  # describes the columns of `train` and `test`
    train: pd.DataFrame  # the features, after the id if both files have one
    test: pd.DataFrame
    train_only_columns: pd.DataFrame  # never features, but folds and lags may use them
    y: Array
    sample_weight: Array | None
    train_ids: pd.Series
    test_ids: pd.Series
    form: SubmissionForm
    notes: list[str] = field(default_factory=list)
    has_test: bool = True  # If False, `test` holds some training rows.
    metric_column: Array | None = None  # group codes or survival outcomes, for the metrics that need them
    assumed_metric: str | None = None  # the metric's name, if the user gave none
    column_derivers: list[ColumnDeriver] = field(default_factory=list)
    related: "SideTables | None" = None
    unusable_columns: list[str] = field(default_factory=list)  # blank in train or in test, or excluded by the schema
    refusals: dict[str, str] = field(default_factory=dict)  # by column, why no model may be trained on it
    key: str = ""  # the hash of the main tables' columns, without derived columns; members are indexed by it
    derived_key: str = ""  # the hash of the derived and side-table columns
    file_hashes: dict[str, str] = field(default_factory=dict)  # of the input files, by name

    @property
    def time(self) -> TimeSchema | None:
        """Return the time axis, or None if the competition is not a forecast."""
        return self.schema.time

    @property
    def derived_columns(self) -> list[str]:
        return [name for name, column in self.columns.items() if column.origin]

    def get_sample_weight(self, rows: Array) -> Array | None:
        return None if self.sample_weight is None else self.sample_weight[rows]

    def compute_mean_loss(self, rows: Array, predictions: Array, loss: str) -> float:
        losses = self.task.compute_row_losses(self.y[rows], predictions, loss)
        return float(np.average(losses, weights=self.get_sample_weight(rows)))

    def get_hidden_columns(self, keep_id: bool = False, with_derived: bool = True) -> list[str]:
        """Return the columns that custom features may read but models do not, such as an id that is no date."""
        id_column = self.columns.get(self.layout.id)
        hidden = [self.layout.id] if id_column and id_column.kind != ColumnKind.DATE and not keep_id else []
        replaced = [name for name, column in self.columns.items() if column.is_replaced and with_derived]
        return [*hidden, *self.unusable_columns, *replaced]

    def get_feature_names(self, *kinds: str) -> list[str]:
        hidden = set(self.get_hidden_columns())
        return [
            name for name, column in self.columns.items() if name not in hidden and (not kinds or column.kind in kinds)
        ]

    def get_dependent_columns(self, names: list[str]) -> list[str]:
        """Return `names`, followed by the columns that are derived from them."""
        dependents = list(names)
        for name, column in self.columns.items():
            if column.parents and set(column.parents) & set(dependents):
                dependents.append(name)
        return dependents
