"""Orders the waiting candidates by what the finished ones have shown, and divides the time among them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from stackyard.search.candidates import Candidate, get_family

LEADING_WEIGHT = 0.35  # of the stack. A feature set with this weight is used by the next member too.
NEGLIGIBLE_WEIGHT = 0.02  # Further candidates with a feature set or family of less weight are deferred.
YIELDING_WEIGHT = 0.35  # Candidates with `yields` lose priority if those that were trained have less weight.
_YIELDED_TURNS = 4  # the number of other members that are then trained first


def order_candidates(
    queue: Sequence[Candidate], started: Sequence[Candidate], weights: Mapping[str, float]
) -> tuple[list[Candidate], list[Candidate]]:
    """Return the candidates of `queue` to train next, in order, and those to defer until nothing else is left.

    `weights` has the stack weights of the `started` candidates that have been evaluated.
    """
    evaluated = [candidate for candidate in started if candidate.name in weights]
    if len(evaluated) < 2:
        return list(queue), []
    preferred: list[Candidate] = []
    deferred: list[Candidate] = []
    for candidate in _apply_yielding(queue, started, evaluated, weights):
        (deferred if _is_unpromising(candidate, evaluated, weights) else preferred).append(candidate)
    for candidate in preferred:
        related = [other for other in started if other.feature_sets == candidate.feature_sets]
        if candidate.feature_sets and len(related) == 1 and _sum_weights(related, weights) >= LEADING_WEIGHT:
            promoted = replace(candidate, share=2 * candidate.share, is_promoted=True)
            return [promoted, *(other for other in preferred if other is not candidate)], deferred
    return preferred, deferred


def _sum_weights(candidates: Sequence[Candidate], weights: Mapping[str, float]) -> float:
    return sum(weights.get(candidate.name, 0.0) for candidate in candidates)


def _is_unpromising(candidate: Candidate, evaluated: Sequence[Candidate], weights: Mapping[str, float]) -> bool:
    """A member that differs from a plain booster in both features and family is evidence against neither alone."""

    def is_negligible(related: list[Candidate]) -> bool:
        is_conclusive = len(related) > 1 or any(other.is_booster or not other.feature_sets for other in related)
        return is_conclusive and _sum_weights(related, weights) < NEGLIGIBLE_WEIGHT

    if candidate.feature_sets:
        return is_negligible([other for other in evaluated if other.feature_sets == candidate.feature_sets])
    if candidate.recipe.model.history:
        return False
    if candidate.is_booster:
        boosters = [other for other in evaluated if other.recipe.cost.boosted and not other.feature_sets]
        return len(boosters) > 1 and is_negligible(boosters)
    family = get_family(candidate.recipe)
    return is_negligible([other for other in evaluated if get_family(other.recipe) == family])


def _apply_yielding(
    queue: Sequence[Candidate],
    started: Sequence[Candidate],
    evaluated: Sequence[Candidate],
    weights: Mapping[str, float],
) -> Sequence[Candidate]:
    tested = [candidate for candidate in evaluated if candidate.yields]
    weight = _sum_weights(tested, weights)
    if len(tested) in (0, len(evaluated)) or weight >= YIELDING_WEIGHT or sum(other.yields for other in started) < 2:
        return queue
    others = [candidate for candidate in queue if not candidate.yields]
    yielding = [replace(other, share=other.share * max(weight, 0.03)) for other in queue if other.yields]
    turns = max(_YIELDED_TURNS - sum(not candidate.yields for candidate in started), 0)
    return [*others[:turns], *yielding, *others[turns:]]


@dataclass(frozen=True)
class Demand:
    """The core-seconds that a candidate needs for an adequate version, and that it can use at most."""

    minimum: float
    maximum: float
    share: float


def divide_seconds(demands: Sequence[Demand], capacity: float) -> list[float]:
    """Divide `capacity` in proportion to the shares, with every part between its demand's minimum and maximum."""
    minimums, maximums, shares = np.array([[demand.minimum, demand.maximum, demand.share] for demand in demands]).T
    maximums = np.maximum(minimums, maximums)
    low, high = 0.0, capacity / max(shares.min(), 1e-6)
    for _ in range(40):  # Bisect the seconds per unit of share.
        middle = (low + high) / 2
        if np.clip(middle * shares, minimums, maximums).sum() > capacity:
            high = middle
        else:
            low = middle
    return [float(seconds) for seconds in np.clip(low * shares, minimums, maximums)]
