"""The one set of folds that every member on every level shares."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from stackyard.arrays import Array
from stackyard.dataset.competition import Competition
from stackyard.dataset.forecast import Forecast
from stackyard.digest import hash_array, hash_values
from stackyard.validation.overlap import Overlap

UNSCORED = -1
_ARRAY_FIELDS = ("assignment", "groups", "times", "origins", "withheld")
_RECORD_FIELDS = ("description", "time_column", "gap", "grouped_by", "imitate_test")


@dataclass(frozen=True)
class Fold:
    train_indices: Array
    validation_indices: Array
    repeat: int = 0


@dataclass
class FoldPlan:
    """Answers which rows each fit trains on and scores. The fit with index `len(plan)` is the final fit on all rows."""

    description: str
    assignment: Array  # repeats × rows: the fold that scores each row, or UNSCORED
    groups: Array | None = None
    times: Array | None = None  # the period, or the rank in time, of each row
    time_column: str | None = None
    gap: int = 0
    grouped_by: list[list[str | None]] = field(default_factory=list)  # the column and pattern of each `Grouping`
    imitate_test: bool = False  # whether inference found that the folds keep together all that test does
    forecast: Forecast | None = None
    origins: Array | None = None  # the last period that each fold trains on; only if their horizons overlap
    withheld: Array | None = None  # for each row, the fold in which its series plays a new one, or UNSCORED

    @cached_property
    def key(self) -> str:
        parts: list[object] = [[hash_array(values) for values in self.to_arrays().values()], self.gap]
        if self.forecast:
            parts += [self.forecast.series, *self.forecast.attributes]
        return hash_values(*parts)

    @cached_property
    def folds_per_repeat(self) -> int:
        return int(self.assignment.max()) + 1

    @cached_property
    def validation_row_count(self) -> int:
        return int(np.count_nonzero(self.assignment[0] >= 0))

    @property
    def train_row_count(self) -> float:
        """The number of rows that a fit is expected to train on, for cost estimates."""
        if self.forecast:
            return float(self.assignment.shape[1])
        return self.assignment.shape[1] - self.validation_row_count / self.folds_per_repeat

    @property
    def is_time_ordered(self) -> bool:
        return self.times is not None

    @property
    def requires_final_fit(self) -> bool:
        """Whether test needs a fit on all rows, because no fold trains on the latest ones."""
        return self.is_time_ordered

    @property
    def scores_fewer_each_level(self) -> bool:
        """Whether a stacker learns only from earlier folds. A forecast has too few for that."""
        return self.is_time_ordered and self.forecast is None

    @property
    def inner_folds_are_ordered(self) -> bool:
        """With groups too, a training row must not learn from the past of its group, since no test row can."""
        return self.is_time_ordered and self.groups is None

    @property
    def can_overrule_ensemble(self) -> bool:
        """Whether a better CV score is enough evidence to prefer one member to the ensemble.

        A forecast's ensemble is shrunk on purpose, so it trails the member that won at its few origins.
        """
        return self.forecast is None

    def __len__(self) -> int:
        return self.folds_per_repeat * len(self.assignment)

    def get_fold(self, index: int) -> Fold:
        if index == len(self):
            return Fold(np.arange(self.assignment.shape[1]), np.arange(0))
        repeat, number = divmod(index, self.folds_per_repeat)
        is_validation = self.assignment[repeat] == number
        if self.times is None:
            is_train = ~is_validation
        else:
            is_train = self.times <= self.get_origin(number)
            if self.groups is not None:
                is_train &= ~np.isin(self.groups, self.groups[is_validation])
        if self.withheld is not None:
            is_train &= self.withheld != number
        return Fold(np.flatnonzero(is_train), np.flatnonzero(is_validation), repeat)

    def get_origin(self, number: int) -> int:
        """Return the last of `times` that the time-ordered fold `number` may train on."""
        assert self.times is not None
        if self.origins is not None:
            return int(self.origins[number])
        return int(self.times[self.assignment[0] == number].min()) - self.gap - 1

    def get_stacker_indices(self, index: int) -> Array:
        """Return the rows whose OOF predictions the stacker of fold `index` may train on.

        With a single origin these are the validation rows themselves, and `Holdout` cross-fits their halves.
        """
        if self.forecast is None:
            return self.get_fold(index).train_indices
        numbers = self.assignment[0]
        return np.flatnonzero((numbers >= 0) & ((numbers != index) | (len(self) == 1)))

    def get_validation_parts(self, first: int = 0) -> list[Array]:
        """Return the validation rows of each fold of the first repeat, from fold `first` on."""
        return [np.flatnonzero(self.assignment[0] == number) for number in range(first, self.folds_per_repeat)]

    def assign_inner_folds(self, rows: Array, fold_count: int) -> Array:
        """Split `rows` without looking at their labels. Groups stay whole, and time stays in order."""
        if self.times is not None and self.inner_folds_are_ordered:
            ranks = np.unique(self.times[rows], return_inverse=True)[1]
            if ranks.max() + 1 >= fold_count or fold_count > 2:
                return np.asarray(ranks * fold_count // (ranks.max() + 1))
        units = np.arange(len(rows)) if self.groups is None else np.unique(self.groups[rows], return_inverse=True)[1]
        return np.asarray(np.random.default_rng(0).permutation(units.max() + 1)[units] % fold_count)

    def measure_overlap(self, data: Competition) -> Overlap:
        folds = map(self.get_fold, range(self.folds_per_repeat))
        return Overlap(data, [(fold.train_indices, fold.validation_indices) for fold in folds])

    def describe_score_range(self, fold_scores: list[float]) -> str:
        """Return the text to print after a forecast's CV score, such as `, from 4.1 to 6.3 over 3 origins`."""
        scores = [score for score in fold_scores if np.isfinite(score)]
        if self.forecast is None or not scores:
            return ""
        if len(scores) == 1:
            return ", from a single origin"
        overlapping = "" if self.origins is None else "overlapping "
        return f", from {min(scores):.4g} to {max(scores):.4g} over {len(scores)} {overlapping}origins"

    def to_arrays(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in _ARRAY_FIELDS if getattr(self, name) is not None}

    def to_record(self) -> dict[str, Any]:
        """Return everything but the arrays, as JSON data."""
        record = {name: getattr(self, name) for name in _RECORD_FIELDS}
        return record | {"forecast": self.forecast and asdict(self.forecast)}

    @classmethod
    def from_record(cls, record: dict[str, Any], arrays: dict[str, Array]) -> Self:
        """Invert `to_record` and `to_arrays`."""
        forecast = record.get("forecast")
        fields: dict[str, Any] = {name: record[name] for name in _RECORD_FIELDS if name in record}
        fields |= {name: arrays[name] for name in _ARRAY_FIELDS if name in arrays}
        return cls(**fields, forecast=forecast and Forecast(**forecast))
