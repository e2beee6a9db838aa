"""The units of a budget's work: a candidate, its assignment to the workers, and its result."""

from dataclasses import dataclass, replace
from enum import StrEnum, auto

from stackyard.members.recipe import Recipe
from stackyard.members.registry import MemberInfo

_BOOSTER_LIBRARIES = {"lightgbm", "xgboost", "catboost"}


@dataclass(frozen=True)
class Candidate:
    info: MemberInfo
    recipe: Recipe  # as configured, before it is sized to the time
    share: float = 1.0  # of the time, relative to other candidates
    yields: bool = False  # whether it loses priority if the first such candidates have little stack weight
    feature_sets: tuple[str, ...] = ()  # that its portfolio entry adds
    is_promoted: bool = False  # whether its feature sets have proved so useful that it is trained even if shortened
    effort: int = 1  # the factor by which it may exceed the configured number of rounds
    parent: str | None = None  # for a proposal, the name of the candidate that it varies

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def is_booster(self) -> bool:
        return self.recipe.cost.boosted or not _BOOSTER_LIBRARIES.isdisjoint(self.recipe.model.libraries)

    def double_effort(self) -> "Candidate":
        name = f"{self.name.removesuffix(f'_x{self.effort}')}_x{2 * self.effort}"
        return replace(self, info=replace(self.info, name=name), effort=2 * self.effort)

    def build_info(self, sized: Recipe) -> MemberInfo:
        """Return `info`, with the differences between `recipe` and `sized` added to its overrides."""
        configured, model = self.recipe.model, sized.model
        changes = {
            f"model.params.{key}": value for key, value in model.params.items() if configured.params.get(key) != value
        }
        if model.max_rows != configured.max_rows:
            changes["model.max_rows"] = model.max_rows
        overrides = [item for item in self.info.overrides.split(" ") if item and item.partition("=")[0] not in changes]
        overrides += [f"{key}={value}" for key, value in changes.items()]
        return replace(self.info, overrides=" ".join(overrides))


class Purpose(StrEnum):
    MEMBER = auto()  # a candidate of the portfolio
    FALLBACK = auto()  # the smallest useful member, which is trained regardless of the deadline
    PROBE = auto()  # a few rounds on one fold, to measure a candidate's speed
    IMPROVEMENT = auto()  # more bags or a longer version of a finished member
    PROPOSAL = auto()  # a candidate from the search, which is retained only if it improves the stack


@dataclass(frozen=True)
class Assignment:
    candidate: Candidate
    recipe: Recipe  # sized to the time
    fit_seconds: float  # expected
    purpose: Purpose = Purpose.MEMBER


@dataclass(frozen=True)
class Result:
    candidate: Candidate
    recipe: Recipe
    fit_seconds: float  # measured, without the preparation of the matrices
    is_undertrained: bool = False  # It was still improving in its last round, or trained on a sample of the rows.
    has_distinct_bags: bool = True


def get_family(recipe: Recipe) -> str:
    """Return the name of the class that fits `recipe`, which related model files share."""
    model = recipe.model
    return str((model.learner or model.classifier or model.regressor or {}).get("_target_", model.name))
