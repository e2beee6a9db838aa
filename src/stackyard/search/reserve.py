"""Estimates the time that a budget must reserve for stacking, blending and writing."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median

from stackyard.config.models import Encoding
from stackyard.fitting.context import FittingContext
from stackyard.fitting.shape import estimate_shape
from stackyard.members.recipe import Recipe, StackRecipe
from stackyard.search.costs import CostModel

STACKER_FRACTION = 0.05  # of the budget, times its `share`, that a stacker on the features may take
_TYPICAL_MEMBER_COUNT = 12
_EXIT_SECONDS = 0.6


@dataclass
class TimeReserve:
    context: FittingContext
    costs: CostModel
    stackers: list[Recipe]
    finishing_seconds: list[float] = field(default_factory=list)  # measured: to assemble and score a member
    mixing_seconds: float = 0.0  # measured: for a linear stack of all rows

    def estimate_seconds(self, member_count: int) -> float:
        data, context = self.context.data, self.context
        cells = (len(data.y) + len(data.test)) * len(data.task.outputs)
        finishing = median([5e-7 * cells, *self.finishing_seconds])
        upper_count, model_seconds = 0, 0.0
        if member_count > 1 and self.stackers:  # A single member is not stacked.
            upper_count = len(self.stackers) + 1
            models = [recipe for recipe in self.stackers if recipe.model.encoding != Encoding.PREDICTIONS]
            model_seconds = sum(estimate_stacker_seconds(context, self.costs, model, member_count) for model in models)
        fit_seconds = 0.012 + 0.5 * self.mixing_seconds + 1.5e-8 * cells * member_count
        stacking = upper_count * math.ceil(len(context.folds) / context.engine.cores) * fit_seconds + model_seconds
        writing = 0.1 + 1.5e-6 * len(data.test) * len(data.task.outputs)
        writing += (0.005 + 4e-8 * cells) * (member_count + upper_count)
        return 1.1 * ((upper_count + 1) * finishing + stacking + writing) + _EXIT_SECONDS


def can_afford_stacker(context: FittingContext, outline: Recipe, share: float, budget: float) -> bool:
    """Decide by the configured costs alone, so that a rerun decides the same."""
    if outline.role != "model":
        return True
    costs = CostModel(partial(estimate_shape, context), prior_slowdown=1.0)
    return estimate_stacker_seconds(context, costs, outline, _TYPICAL_MEMBER_COUNT) <= STACKER_FRACTION * share * budget


def estimate_stacker_seconds(context: FittingContext, costs: CostModel, outline: Recipe, member_count: int) -> float:
    """Return the wall time of a stacker. The shared part of its feature steps is left to the level-1 members."""
    assert isinstance(outline, StackRecipe)
    recipe = replace(outline, inputs=[""] * member_count)
    shape = costs.get_shape(recipe)
    sequential_fits = max(len(context.folds) / context.engine.cores, 1) + context.should_refit(recipe)
    return sequential_fits * costs.slowdown * (shape.estimate_seconds(recipe) + shape.feature_seconds)
