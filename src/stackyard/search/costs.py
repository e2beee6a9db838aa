"""Estimates the time of a fit. The `cost` in a model's file is the prior, and measured fits correct it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from statistics import fmean, median

from stackyard.fitting.shape import FitShape, get_max_rounds
from stackyard.members.fits import FitInfo
from stackyard.members.recipe import Recipe
from stackyard.search.candidates import get_family

_PRIOR_BOOSTING_LENGTH = 20.0
_PRIOR_SLOWDOWN = 2.0  # The configured costs are those of a fast desktop CPU. A cloud machine's core is slower.
_MAX_SLOWDOWN = 3.0  # A larger ratio is specific to a family, and says nothing about the others.
_UNDERTRAINED_FRACTION = 0.85  # A fit whose best round is later than this fraction of its limit was still improving.


@dataclass(frozen=True)
class Estimate:
    """The components of one fit's time, in seconds."""

    preparing: float
    fixed: float
    training: float  # per round
    prediction: float  # per round

    def get_seconds(self, rounds: float) -> float:
        return self.preparing + self.fixed + rounds * (self.training + self.prediction)

    def get_rounds(self, seconds: float) -> float:
        return (seconds - self.preparing - self.fixed) / max(self.training + self.prediction, 1e-9)


@dataclass(frozen=True)
class _Correction:
    """Ratios of measured to configured time."""

    training: float
    other: float
    total: float


@dataclass
class CostModel:
    compute_shape: Callable[[Recipe], FitShape]
    blocked_fraction: float = 0.4  # of a member's fits, which wait while a step's shared part is computed
    prior_slowdown: float = _PRIOR_SLOWDOWN
    boosting_length: float = _PRIOR_BOOSTING_LENGTH  # learning rate × rounds that model=lightgbm needs on this table
    _reference_booster: Hashable = None  # the variant on which `boosting_length` is measured
    _corrections: dict[Hashable, _Correction] = field(default_factory=dict)  # by variant and by family
    _prepared: set[Hashable] = field(default_factory=set)  # matrices and steps that the workers have computed
    _shapes: dict[Hashable, FitShape] = field(default_factory=dict)

    @property
    def slowdown(self) -> float:
        """The typical ratio of measured to configured time, on this table and machine."""
        totals = [
            correction.total for key, correction in self._corrections.items() if isinstance(key, str)
        ]  # by family
        return min(max(median([self.prior_slowdown, *totals]), 0.9), _MAX_SLOWDOWN)

    def get_shape(self, recipe: Recipe) -> FitShape:
        if (key := _get_matrix_id(recipe)) not in self._shapes:
            self._shapes[key] = self.compute_shape(recipe)
        return self._shapes[key]

    def is_measured(self, recipe: Recipe) -> bool:
        return get_family(recipe) in self._corrections

    def estimate_fit(self, recipe: Recipe) -> Estimate:
        prior, shape, slowdown = self._estimate_prior(recipe), self.get_shape(recipe), self.slowdown
        default = self._corrections.get(get_family(recipe), _Correction(slowdown, slowdown, slowdown))
        correction = self._corrections.get(_get_variant_id(recipe), default)
        shared_seconds = sum(seconds for name, seconds in shape.shared_seconds.items() if name not in self._prepared)
        preparing = self.blocked_fraction * shared_seconds
        if _get_matrix_id(recipe) not in self._prepared:
            preparing += shape.feature_seconds
        return Estimate(
            preparing * max(slowdown / self.prior_slowdown, 1),
            prior.fixed * correction.other,
            prior.training * correction.training,
            prior.prediction * correction.other,
        )

    def _estimate_prior(self, recipe: Recipe) -> Estimate:
        shape, cost = self.get_shape(recipe), recipe.cost
        fixed = shape.estimate_fixed_seconds(cost)
        if margin := recipe.margin:  # A margin model fits one step of its regularisation path, of about three.
            fixed += self.get_shape(margin).estimate_seconds(margin) / 3
        return Estimate(0.0, fixed, shape.estimate_round_seconds(cost), shape.estimate_prediction_seconds(cost))

    def record_fits(self, recipe: Recipe, fits: Sequence[FitInfo], is_probe: bool = False) -> None:
        prior = self._estimate_prior(recipe)
        seconds = fmean(fit.seconds - fit.preparing_seconds for fit in fits)
        rounds = float(get_max_rounds(recipe))
        if recipe.cost.is_interruptible:
            rounds = fmean(fit.last_iteration for fit in fits)
        total = seconds / prior.get_seconds(rounds)
        correction = _Correction(total, total, total)
        if recipe.cost.is_interruptible and prior.training and all(fit.round_seconds for fit in fits):
            round_seconds = fmean(fit.round_seconds for fit in fits)
            other = (seconds - rounds * round_seconds) / (prior.fixed + rounds * prior.prediction)
            correction = _Correction(round_seconds / prior.training, max(other, 0.2), total)
        self._corrections[_get_variant_id(recipe)] = self._corrections[get_family(recipe)] = correction
        if is_probe:
            return
        self._prepared.update([_get_matrix_id(recipe), *self.get_shape(recipe).shared_seconds])
        if recipe.cost.boosted and self._reference_booster in (None, (_get_variant_id(recipe), recipe.seed)):
            self._reference_booster = (_get_variant_id(recipe), recipe.seed)
            length = fmean(max(fit.best_iterations) for fit in fits) * recipe.model.params["learning_rate"]
            self.boosting_length = length / recipe.cost.relative_rounds * (2 if is_undertrained(recipe, fits) else 1)

    def record_overrun(self, recipe: Recipe, factor: float) -> None:
        """Record that a cancelled fit of `recipe` would have taken at least `factor` times its estimate."""
        total = factor * self._corrections.get(_get_variant_id(recipe), _Correction(1, 1, self.slowdown)).total
        self._corrections[_get_variant_id(recipe)] = _Correction(total, total, self.slowdown)


def is_undertrained(recipe: Recipe, fits: Sequence[FitInfo]) -> bool:
    """Return whether `fits` were still improving when they reached their round limit or a deadline."""
    best_iteration = fmean(max(fit.best_iterations) for fit in fits)
    limits = [get_max_rounds(recipe), *(max(cutoffs) for cutoffs in recipe.model.cutoffs.values())]
    return bool(recipe.cost.rounds) and best_iteration > _UNDERTRAINED_FRACTION * fmean(limits)


def _get_step_names(recipe: Recipe) -> tuple[str, ...]:
    return tuple(step.name for step in recipe.steps)


def _get_variant_id(recipe: Recipe) -> Hashable:
    return recipe.model.name, _get_step_names(recipe), bool(recipe.inputs)


def _get_matrix_id(recipe: Recipe) -> Hashable:
    """Return a cheap substitute for `Recipe.compute_matrix_key`, for the recipes of one command."""
    model = recipe.model
    return model.encoding, _get_step_names(recipe), model.max_rows, model.history, len(recipe.inputs)
