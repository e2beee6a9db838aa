"""Proposes variants of a budget's members. Every member has an Optuna study of feature sets, bags and parameters."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from stackyard.config.models import Encoding, TuneSettings
from stackyard.search.candidates import Assignment, Candidate, Purpose

if TYPE_CHECKING:
    import optuna

MAX_CONSECUTIVE_REJECTIONS = 60
_ENCODINGS_FOR_ANY_FEATURES = (Encoding.CODES, Encoding.ROBUST, Encoding.RAMPS, Encoding.ONE_HOT)
_UNCHANGED = "unchanged"


class Proposer:
    def __init__(self, count: int) -> None:
        """`count` is the number of proposals that earlier commands made."""
        self.count = self._seed = count
        self.consecutive_rejections = 0
        self._studies: dict[str, optuna.Study] = {}  # by parent
        self._feature_choices: dict[str, dict[str, Candidate]] = {}  # by parent. Optuna needs constant choices.
        self._gains: dict[str, list[bool]] = {}  # by parent: whether each of its proposals was retained
        self._trials: dict[str, tuple[str, optuna.Trial]] = {}  # by unfinished proposal: its parent and its trial

    def propose_candidate(self, parents: Sequence[Candidate]) -> Candidate | None:
        """Return a variant of the parent with the highest rate of retained proposals."""
        if self.consecutive_rejections >= MAX_CONSECUTIVE_REJECTIONS:
            return None
        from stackyard.search import driver

        parent = max(parents, key=self._estimate_success_rate)
        recipe = parent.recipe
        if parent.name not in self._studies:
            self._studies[parent.name], self._gains[parent.name] = driver.create_memory_study(), []
            self._feature_choices[parent.name] = _list_feature_choices(parent, parents)
        choices = self._feature_choices[parent.name]
        space = driver.build_search_space(recipe, TuneSettings())
        space["features"] = driver.build_distribution("features", list(choices))
        trial = driver.ask_trial(self._studies[parent.name], space, self._seed + list(self._studies).index(parent.name))
        values = {name: _round_value(value) for name, value in trial.params.items()}
        source = choices[str(values.pop("features"))]

        self.count += 1
        overrides = [f"model={recipe.model.name}"]
        if source.feature_sets:
            overrides.append(f"features=[{','.join(source.feature_sets)}]")
        for name, value in values.items():
            overrides.append(f"{name}={value}" if name.startswith("bag.") else f"model.params.{name}={value}")
        name = f"{recipe.model.name}_search{self.count}"
        info = replace(parent.info, name=name, overrides=" ".join(overrides), flags=["searched"])
        recipe = replace(recipe, features=source.recipe.features, seed=recipe.seed + self.count)
        self._trials[name] = parent.name, trial
        return Candidate(info, driver.apply_values(recipe, values), parent=parent.name)

    def _estimate_success_rate(self, parent: Candidate) -> float:
        """An unfinished proposal counts as rejected, so that concurrent proposals have different parents."""
        outcomes = self._gains.get(parent.name, [])
        unfinished_count = sum(name == parent.name for name, _ in self._trials.values())
        return (sum(outcomes) + 0.5) / (len(outcomes) + unfinished_count + 1)

    def record_gain(self, name: str, gain: float, is_retained: bool) -> None:
        """Record the fraction of the stack's loss that the proposal `name` removed."""
        parent, trial = self._trials.pop(name)
        self._studies[parent].tell(trial, -gain)
        self._gains[parent].append(is_retained)
        self.consecutive_rejections = 0 if is_retained else self.consecutive_rejections + 1

    def reject_unassigned(self, assignments: Sequence[Assignment]) -> None:
        """Reject the proposals that are not among `assignments`, because they did not fit in the time."""
        assigned = {other.candidate.name for other in assignments if other.purpose == Purpose.PROPOSAL}
        for name in set(self._trials) - assigned:
            self.record_gain(name, 0.0, is_retained=False)


def _list_feature_choices(parent: Candidate, candidates: Sequence[Candidate]) -> dict[str, Candidate]:
    """Return the candidates whose features a variant of `parent` may use."""
    choices = {_UNCHANGED: parent}
    if parent.recipe.model.encoding in _ENCODINGS_FOR_ANY_FEATURES:
        for other in candidates:
            if other.recipe.model.encoding == Encoding.CODES and other.feature_sets != parent.feature_sets:
                choices.setdefault("+".join(other.feature_sets), other)
    return choices


def _round_value[T](value: T) -> T | float:
    return float(f"{value:.3g}") if isinstance(value, float) else value
