"""The ways to improve a finished member: one more bag, or a longer version.

A gain is a rough estimate: the member's stack weight, times the fraction of its error that the change may remove.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from stackyard.search.candidates import Assignment, Purpose, Result
from stackyard.search.costs import CostModel
from stackyard.search.sizing import MAX_RATE, estimate_sized_seconds, size_recipe

MAX_BAGS = 8
MAX_EFFORT = 8
_MIN_WEIGHT_FOR_LONGER = 0.05
_MIN_LENGTH_RATIO = 1.6  # of a longer version's time to the finished member's


@dataclass(frozen=True)
class Improvement:
    assignment: Assignment
    gain: float

    @property
    def gain_per_second(self) -> float:
        return self.gain / self.assignment.fit_seconds


def iter_improvements(costs: CostModel, result: Result, weight: float, max_fit_seconds: float) -> Iterator[Improvement]:
    candidate, recipe, seconds = result.candidate, result.recipe, result.fit_seconds
    weight += 0.01  # A member without weight may gain some.
    if result.has_distinct_bags and recipe.bags < MAX_BAGS and seconds <= max_fit_seconds:
        assignment = Assignment(candidate, recipe.with_bags(recipe.bags + 1), seconds, Purpose.IMPROVEMENT)
        yield Improvement(assignment, weight / (recipe.bags * (recipe.bags + 1)))

    max_fit_seconds /= candidate.recipe.bags
    can_grow = recipe.cost.rounds and candidate.effort < MAX_EFFORT and _MIN_LENGTH_RATIO * seconds <= max_fit_seconds
    if not can_grow or weight <= _MIN_WEIGHT_FOR_LONGER:
        return
    max_rate = recipe.model.params.get("learning_rate", MAX_RATE)
    if result.is_undertrained:
        allowed_seconds, gain = max(4 * seconds, 0.3 * max_fit_seconds), 3.0 * weight
    else:
        allowed_seconds, gain = 2.5 * seconds, 0.7 * weight
        max_rate *= 0.6  # It has converged, so only smaller steps can improve it.
    longer = candidate.double_effort()
    reseeded = replace(candidate.recipe, seed=recipe.seed + 1)
    min_rows = recipe.model.max_rows or float("inf")
    if sized := size_recipe(costs, reseeded, min(allowed_seconds, max_fit_seconds), longer.effort, min_rows, max_rate):
        assignment = Assignment(longer, sized, estimate_sized_seconds(costs, sized), Purpose.IMPROVEMENT)
        yield Improvement(assignment, gain / candidate.effort)
