"""The keys of a file in conf/model/, and the settings under `bag` and `tune`."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from stackyard.config.specs import Spec, build_settings, require_setting
from stackyard.errors import require_choice


class Encoding(StrEnum):
    """How a model receives its columns: the `encoding` key of its file."""

    CODES = "codes"
    LEVELS = "levels"
    ONE_HOT = "one_hot"
    SCALED = "scaled"
    ROOTS = "roots"
    ROBUST = "robust"
    RAMPS = "ramps"
    SPLINES = "splines"
    FRAME = "frame"
    TERMS = "terms"
    PREDICTIONS = "predictions"  # the predictions of lower members, unchanged


@dataclass
class BagSettings:
    count: int | None = None
    rows: float = 1.0
    replace: bool = False
    shuffle: bool = False
    columns: float = 1.0
    jitter: dict[str, float] = field(default_factory=dict)
    aggregate: str = "mean"

    def __post_init__(self) -> None:
        require_setting(self.count is None or self.count >= 1, f"bag.count={self.count}: use 1 or more.")
        for key, fraction in (("rows", self.rows), ("columns", self.columns)):
            require_setting(
                0 < fraction <= 1, f"bag.{key}={fraction} is a fraction: use a number above 0 and at most 1."
            )
        require_choice("bag.aggregate", self.aggregate, ["mean", "median", "vote"])

    @property
    def varies(self) -> bool:
        return self.rows < 1 or self.columns < 1 or self.replace or bool(self.jitter)


@dataclass
class ModelSettings:
    name: str = "model"
    learner: Spec | None = None
    classifier: Spec | None = None
    regressor: Spec | None = None
    params: Spec = field(default_factory=dict)
    encoding: str = "scaled"
    max_rows: int | None = None
    scale_target: bool = False
    stages: str | None = None
    margin: Any = None
    libraries: list[str] = field(default_factory=list)
    deterministic: bool = False
    threads: bool = False
    sparse: bool = False  # whether it takes a sparse matrix
    gpu: bool = False
    features: list[str] = field(default_factory=list)  # the default feature sets
    history: bool = False  # whether it forecasts from each series' past
    space: Spec = field(default_factory=dict)
    cost: Spec = field(default_factory=dict)
    budget_params: Spec = field(default_factory=dict)  # faster defaults, for a portfolio under a budget
    # By fit, the iteration per target at which a budget's deadline ended training. 0 means that it did not.
    cutoffs: dict[str, list[int]] = field(default_factory=dict)

    def get_cutoffs(self, fold: int, bag: int) -> list[int] | None:
        return self.cutoffs.get(get_cutoff_key(fold, bag))


def get_cutoff_key(fold: int, bag: int) -> str:
    return f"fold_{fold}_bag_{bag}"


@dataclass(frozen=True)
class ModelCost:
    """The `cost` in a model's file. Times are nanoseconds of one round, on the machine of the benchmarks."""

    rounds: str | None = None  # the parameter that sets the number of rounds
    boosted: bool = False  # whether a higher learning_rate can replace more rounds
    relative_rounds: float = 1.0  # the rounds that it needs, relative to model=lightgbm at the same rate
    least: int | None = None  # the minimum useful number of rounds
    setup: float = 0.0  # per cell, and once a fit
    round: float = 0.0
    row: float = 0.0
    cell: float = 0.0
    column: float = 0.0
    predict: float = 0.0  # per predicted row
    classes: float = 1.0  # the time is proportional to the number of classes to this power

    @property
    def is_interruptible(self) -> bool:
        """Whether a fit that is stopped after some of its rounds gives a usable model."""
        return self.boosted or self.rounds == "epochs"

    @classmethod
    def from_spec(cls, cost: Spec) -> "ModelCost":
        return build_settings(cls, cost or {"cell": 3000}, "cost")


@dataclass
class TuneSettings:
    trials: int | None = None
    objective: str = "member"
    keep: int = 3
    bags: int | None = None
    max_bags: int = 10
    replace: bool = False
    jitter: list[str] = field(default_factory=list)
    space: Spec = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_choice("tune.objective", self.objective, ["member", "stack"])
        require_setting(min(self.keep, self.max_bags, self.bags or 1) >= 1, "tune.keep and the bags must be 1 or more.")
        require_setting(self.trials is None or self.trials >= 1, f"tune.trials={self.trials}: use 1 or more.")
