"""Chooses a member's learning rate, rounds and training rows, so that a fit takes a specified time."""

from dataclasses import replace

import numpy as np

from stackyard.fitting.shape import get_max_rounds
from stackyard.members.recipe import Recipe
from stackyard.search.costs import CostModel

ADEQUATE_RATE = 0.15  # the highest learning rate that costs a booster little accuracy
MAX_RATE = 0.45
MIN_BOOSTING_ROUNDS = 25
_ADEQUATE_BOOSTING_ROUNDS = 200  # the default `cost.least` of a booster
_REFERENCE_ROWS = 20_000  # for which a net's `cost.least` is stated. With more rows an epoch has more steps.


def estimate_needed_rounds(costs: CostModel, recipe: Recipe, rate: float) -> float:
    """Return the round at which early stopping is expected to end a booster with the learning rate `rate`."""
    return 1.2 * costs.boosting_length * recipe.cost.relative_rounds / rate + _get_patience(rate)


def estimate_sized_seconds(costs: CostModel, recipe: Recipe) -> float:
    """Return the expected time of a fit of `recipe` with its present parameters."""
    rounds = float(get_max_rounds(recipe))
    if recipe.cost.boosted:
        rounds = min(rounds, estimate_needed_rounds(costs, recipe, recipe.model.params["learning_rate"]))
    return costs.estimate_fit(recipe).get_seconds(rounds)


def estimate_adequate_seconds(costs: CostModel, recipe: Recipe) -> float:
    """Return the time of a fit of the cheapest version of `recipe` that is nearly as accurate as the full one."""
    if not recipe.cost.boosted:
        return costs.estimate_fit(recipe).get_seconds(_get_adequate_rounds(costs, recipe))
    rounds = min(estimate_needed_rounds(costs, recipe, ADEQUATE_RATE), recipe.cost.least or _ADEQUATE_BOOSTING_ROUNDS)
    return costs.estimate_fit(recipe).get_seconds(rounds)


def estimate_minimal_seconds(costs: CostModel, recipe: Recipe) -> float:
    """Return the time of a fit of `recipe` on all of its rows, with the minimum number of rounds."""
    return costs.estimate_fit(recipe).get_seconds(_get_min_rounds(costs, recipe) + 0.1)


def _get_adequate_rounds(costs: CostModel, recipe: Recipe) -> float:
    rounds = float(recipe.cost.least or 1)
    if recipe.cost.is_interruptible:
        rounds = max(rounds * min(_REFERENCE_ROWS / costs.get_shape(recipe).training_rows, 1) ** 0.5, 2)
    return min(round(rounds), get_max_rounds(recipe))


def _get_min_rounds(costs: CostModel, recipe: Recipe) -> float:
    return MIN_BOOSTING_ROUNDS if recipe.cost.boosted else max(0.6 * _get_adequate_rounds(costs, recipe), 1)


def _get_patience(rate: float) -> int:
    return int(np.clip(2.5 / rate, 15, 150))


def limit_rows(recipe: Recipe, row_count: float) -> Recipe:
    return replace(recipe, model=replace(recipe.model, max_rows=int(float(f"{row_count:.2g}"))))


def size_recipe(
    costs: CostModel,
    recipe: Recipe,
    seconds: float,
    effort: int = 1,
    min_rows: float = np.inf,
    max_rate: float = MAX_RATE,
) -> Recipe | None:
    """Return the best version of `recipe` whose fit takes about `seconds`, or None if there is none.

    It has at most `effort` times the configured rounds. If the minimum number of rounds is too slow, it trains on a
    sample of at least `min_rows` rows.
    """
    row_count = costs.get_shape(recipe).training_rows
    while costs.estimate_fit(recipe).get_seconds(_get_min_rounds(costs, recipe)) > seconds:
        row_count *= 0.7
        if row_count < min_rows:
            return None
        recipe = limit_rows(recipe, row_count)
    if not recipe.cost.rounds:
        return recipe
    affordable_rounds = costs.estimate_fit(recipe).get_rounds(seconds)
    if recipe.cost.boosted:
        return _size_booster(costs, recipe, affordable_rounds, effort, max_rate)
    rounds = int(min(affordable_rounds + 0.3, get_max_rounds(recipe) * effort))
    return recipe.with_params(**{recipe.cost.rounds: max(rounds, 1)})


def _size_booster(costs: CostModel, recipe: Recipe, affordable_rounds: float, effort: int, max_rate: float) -> Recipe:
    converging_rate = estimate_needed_rounds(costs, recipe, 0.1) * 0.1 / affordable_rounds
    # Beyond this rate, larger steps lose more accuracy than convergence gains.
    max_rate = min(max(20 / affordable_rounds, ADEQUATE_RATE), max_rate)
    min_rate = min(recipe.model.params["learning_rate"] / effort, max_rate)
    rate = float(f"{np.clip(converging_rate, min_rate, max_rate):.2g}")
    if converging_rate <= max_rate:  # Early stopping is expected to end it, so the limit may be higher.
        affordable_rounds *= 1.25
    rounds = int(min(affordable_rounds, 3 * estimate_needed_rounds(costs, recipe, rate) + 200))
    return recipe.with_params(
        learning_rate=rate, early_stopping_rounds=_get_patience(rate), **{str(recipe.cost.rounds): rounds}
    )


def build_smallest_recipe(costs: CostModel, recipe: Recipe, row_count: int) -> Recipe:
    """Return `recipe` with one bag, the minimum number of rounds and at most `row_count` training rows."""
    if costs.get_shape(recipe).training_rows > row_count:
        recipe = limit_rows(recipe, row_count)
    return (size_recipe(costs, recipe, estimate_minimal_seconds(costs, recipe)) or recipe).with_bags(1)
