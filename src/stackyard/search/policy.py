"""Decides what to train next under a time budget. It starts no process, reads no file, and its clock is injected."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from stackyard.members.recipe import Recipe
from stackyard.search.allocation import Demand, divide_seconds, order_candidates
from stackyard.search.candidates import Assignment, Candidate, Purpose, Result, get_family
from stackyard.search.costs import CostModel
from stackyard.search.improvements import iter_improvements
from stackyard.search.sizing import (
    build_smallest_recipe,
    estimate_adequate_seconds,
    estimate_minimal_seconds,
    estimate_sized_seconds,
    size_recipe,
)
from stackyard.search.timeline import Workload, build_timeline, compute_time_limit

CORE_MEMBER_COUNT = 4  # Only these first members may use the time that is reserved for improvements.
IMPROVEMENT_FRACTION = 0.15  # of all core time
MIN_SEARCH_BUDGET = 60.0  # With a shorter budget, the search gets only the time that nothing else can use.
SEARCH_FRACTION = 0.4  # of the time after the portfolio
MIN_PROBED_SECONDS = 1.0  # per fit. For a cheaper booster, a probe costs more than a wrong estimate.
PROBE_FRACTION = 0.025  # of all core time, at most
MIN_SAMPLE_ROWS = 10_000
MAX_ATTEMPTS = 2
_MAX_SHARE_RATIO = 1.2  # A candidate that needs more than this multiple of its share of the budget waits for leftovers.
_SHORTFALL = 0.8  # the fraction of its adequate time with which a member that can be shortened is still trained


@dataclass(frozen=True)
class Resources:
    worker_count: int
    fold_count: int
    gpu_slot_count: int = 1
    needs_refit: Callable[[Recipe], bool] = lambda _: False  # whether a bag has one more fit, on all rows
    get_precompute_seconds: Callable[[Recipe], float] = lambda _: 0.0

    def count_fits(self, recipe: Recipe) -> int:
        """Return the number of fits of one bag."""
        return self.fold_count + self.needs_refit(recipe)


@dataclass
class BudgetPolicy:
    queue: list[Candidate]  # those that have not started, in the portfolio's order
    costs: CostModel
    resources: Resources
    budget: float
    get_remaining_seconds: Callable[[], float]  # until level 1 must end
    propose_candidate: Callable[[Sequence[Candidate]], Candidate | None] = lambda _: None  # from the started ones
    weights: dict[str, float] = field(default_factory=dict)  # in the stack, by name
    results: dict[str, Result] = field(default_factory=dict)
    started: dict[str, Candidate] = field(default_factory=dict)  # without those that were abandoned
    _probed: set[str] = field(default_factory=set)  # names
    _attempts: Counter[str] = field(default_factory=Counter)  # by name
    _assigned_seconds: defaultdict[Purpose, float] = field(default_factory=lambda: defaultdict(float))

    def select_assignment(self, workloads: Sequence[Workload]) -> Assignment | None:
        """Return the work for an idle worker, or None if there is none until one of `workloads` ends."""
        preferred, deferred = order_candidates(self.queue, list(self.started.values()), self.weights)
        assignment = (
            self._select_member(preferred, workloads, reserves_time=True)
            or self._select_improvement(workloads)
            or self._select_member([*preferred, *deferred], workloads, reserves_time=False)
            or self._select_proposal(workloads)
            or self._select_fallback(workloads)
        )
        if assignment:
            self.record_start(assignment)
        return assignment

    def record_start(self, assignment: Assignment) -> None:
        name = assignment.candidate.name
        self._assigned_seconds[assignment.purpose] += assignment.fit_seconds
        if assignment.purpose == Purpose.PROBE:
            self._probed.add(name)
        else:
            self.queue = [candidate for candidate in self.queue if candidate.name != name]
            self.started[name] = assignment.candidate
            self._attempts[name] += 1

    def record_abandoned(self, assignment: Assignment, can_retry: bool) -> None:
        """Record that `assignment` failed, was cancelled or, as a proposal, did not improve the stack."""
        candidate = assignment.candidate
        self.queue = [other for other in self.queue if other.name != candidate.name]
        if candidate.name in self.results:
            self._attempts[candidate.name] = -1  # It gets no further bag.
            return
        self.started.pop(candidate.name, None)
        is_member = assignment.purpose in (Purpose.MEMBER, Purpose.PROBE)
        if can_retry and is_member and (self._attempts[candidate.name] < MAX_ATTEMPTS or not self.results):
            self.queue.insert(0, candidate)

    def get_time_limit(self, workloads: Sequence[Workload], workload: Workload) -> float:
        """Return the seconds that the next fit of `workload` may take without making another fit late."""
        remaining = self.get_remaining_seconds()
        limit = compute_time_limit(remaining, self.resources.worker_count, workloads, workload)
        if workload.assignment.recipe.device == "gpu":
            on_gpu = _filter_gpu_workloads(workloads)
            limit = min(limit, compute_time_limit(remaining, self.resources.gpu_slot_count, on_gpu, workload))
        return limit

    def can_complete(self, workloads: Sequence[Workload], workload: Workload) -> bool:
        """Return whether the waiting fits of `workload` can end in time, if necessary after fewer rounds."""
        if workload.assignment.purpose == Purpose.FALLBACK or not workload.waiting_count:
            return True
        is_interruptible = workload.assignment.recipe.cost.is_interruptible
        if is_interruptible and workload.finished_count >= workload.waiting_count:
            return True  # Short last fits lose less than discarding the finished ones.
        min_fraction = 0.25 if is_interruptible else 0.8
        preceding = workloads[: workloads.index(workload) + 1]
        return self.get_time_limit(preceding, workload) >= min_fraction * workload.fit_seconds

    def _get_max_fit_seconds(
        self, recipe: Recipe, workloads: Sequence[Workload], bags: int, goes_first: bool = False
    ) -> float:
        """Return the longest fit with which `bags` further bags of `recipe` end in time.

        With `goes_first`, they precede the waiting fits of `workloads`.
        """
        resources, remaining = self.resources, self.get_remaining_seconds()
        remaining -= resources.get_precompute_seconds(recipe) / resources.worker_count
        timeline = build_timeline(remaining, resources.worker_count, workloads, with_waiting=not goes_first)
        if recipe.device == "gpu":
            on_gpu = _filter_gpu_workloads(workloads)
            if any(workload.waiting_count for workload in on_gpu):
                return 0.0  # The GPU has a backlog, so the idle core needs other work.
            timeline = build_timeline(remaining, min(resources.gpu_slot_count, resources.worker_count), on_gpu)
        stage_count = 1 + (resources.needs_refit(recipe) and not recipe.model.history)
        return 0.97 * timeline.get_max_fit_seconds(resources.count_fits(recipe) * bags, stage_count)

    def _select_member(
        self, candidates: list[Candidate], workloads: Sequence[Workload], reserves_time: bool
    ) -> Assignment | None:
        probed = {get_family(load.assignment.recipe) for load in workloads if load.assignment.purpose == Purpose.PROBE}
        required = self._find_required(candidates)
        for candidate, seconds in self._allocate_seconds(candidates, required, workloads, reserves_time):
            recipe = candidate.recipe
            if get_family(recipe) in probed:
                continue
            seconds -= self.resources.get_precompute_seconds(recipe)
            seconds /= self.resources.count_fits(recipe) * recipe.bags
            seconds = min(
                seconds, self._get_max_fit_seconds(recipe, workloads, recipe.bags, candidate.name in self._probed)
            )
            min_rows = float("inf")
            if candidate.name in required:
                min_rows = self._get_min_rows(recipe)
            elif seconds < _SHORTFALL * estimate_adequate_seconds(self.costs, recipe):
                continue
            if sized := size_recipe(self.costs, recipe, seconds * (1 + 1e-9), min_rows=min_rows):
                return self._build_probe(candidate, sized) or self._assign(candidate, sized, Purpose.MEMBER)
        return None

    def _find_required(self, candidates: list[Candidate]) -> set[str]:
        """Return the names of the first booster and of the first other model, unless one of that kind has started,
        and of a promoted candidate."""
        started_kinds = {candidate.is_booster for candidate in self.started.values()}
        first_names = {candidate.is_booster: candidate.name for candidate in reversed(candidates)}
        names = {name for is_booster, name in first_names.items() if is_booster not in started_kinds}
        return names | {candidate.name for candidate in candidates if candidate.is_promoted}

    def _get_min_rows(self, recipe: Recipe) -> float:
        """Beside a member that uses all rows, one that uses a small fraction of them would add nothing."""
        if not self.started:
            return MIN_SAMPLE_ROWS
        return max(MIN_SAMPLE_ROWS, min(0.2 * self.costs.get_shape(recipe).training_rows, 50_000))

    def _allocate_seconds(
        self, candidates: list[Candidate], required: set[str], workloads: Sequence[Workload], reserves_time: bool
    ) -> list[tuple[Candidate, float]]:
        """Admit the required candidates and then, in order, those that fit. Return them with their core-seconds."""
        worker_count = self.resources.worker_count
        capacity = build_timeline(self.get_remaining_seconds(), worker_count, workloads).core_seconds
        reserve = IMPROVEMENT_FRACTION * self.budget * worker_count * reserves_time
        admitted: dict[str, Demand] = {}
        last_required = max((index for index, other in enumerate(candidates) if other.name in required), default=-1)
        competing_share = sum(candidate.share for candidate in candidates[: last_required + 1])
        for candidate in sorted(candidates, key=lambda candidate: candidate.name not in required):
            demand = self._estimate_demand(candidate)
            available = capacity - sum(other.minimum for other in admitted.values())
            if candidate.name in required:
                minimal = self.resources.fold_count * estimate_minimal_seconds(self.costs, candidate.recipe)
                available = max(capacity * candidate.share / max(competing_share, 1e-9), min(minimal, 0.4 * capacity))
            elif reserves_time:
                available -= reserve * (len(self.started) + len(admitted) >= CORE_MEMBER_COUNT)
                shares = [other.share for other in (*self.started.values(), candidate)]
                shares += [other.share for other in admitted.values()]
                available = min(
                    available, _MAX_SHARE_RATIO * self.budget * worker_count * candidate.share / sum(shares)
                )
            if candidate.name in required or available >= _SHORTFALL * demand.minimum:
                admitted[candidate.name] = replace(demand, minimum=min(demand.minimum, available))
        if not admitted:
            return []
        demands = list(admitted.values())
        if reserve and len(self.started) + len(admitted) > CORE_MEMBER_COUNT:
            spare = capacity - sum(demand.minimum for demand in demands)
            demands.append(Demand(max(min(reserve, spare), 0), capacity, 0.3 * sum(demand.share for demand in demands)))
        seconds = dict(zip(admitted, divide_seconds(demands, capacity), strict=False))
        return [(candidate, seconds[candidate.name]) for candidate in candidates if candidate.name in seconds]

    def _estimate_demand(self, candidate: Candidate) -> Demand:
        recipe = candidate.recipe
        fit_count = self.resources.count_fits(recipe) * recipe.bags
        precompute_seconds = self.resources.get_precompute_seconds(recipe)
        minimum = precompute_seconds + fit_count * estimate_adequate_seconds(self.costs, recipe)
        maximum = precompute_seconds + fit_count * estimate_sized_seconds(self.costs, recipe)
        return Demand(minimum, maximum, candidate.share)

    def _build_probe(self, candidate: Candidate, sized: Recipe) -> Assignment | None:
        """Return a probe if `sized` is a slow booster whose library has not been measured on this table."""
        seconds, rounds_key = estimate_sized_seconds(self.costs, sized), str(sized.cost.rounds)
        if not sized.cost.boosted or self.costs.is_measured(sized) or seconds < MIN_PROBED_SECONDS:
            return None
        rounds = max(min(sized.model.params[rounds_key] // 20, 20), 4)
        probe = self._assign(candidate, sized.with_params(**{rounds_key: rounds}).with_bags(1), Purpose.PROBE)
        probe_seconds = self._assigned_seconds[Purpose.PROBE] + probe.fit_seconds
        return probe if probe_seconds <= PROBE_FRACTION * self.budget * self.resources.worker_count else None

    def _assign(self, candidate: Candidate, sized: Recipe, purpose: Purpose) -> Assignment:
        return Assignment(candidate, sized, estimate_sized_seconds(self.costs, sized), purpose)

    def _select_improvement(self, workloads: Sequence[Workload]) -> Assignment | None:
        if any(workload.assignment.purpose == Purpose.PROBE for workload in workloads):
            return None  # The probed candidate needs the time.
        searched, improved = (self._assigned_seconds[purpose] for purpose in (Purpose.PROPOSAL, Purpose.IMPROVEMENT))
        is_search_due = self.budget >= MIN_SEARCH_BUDGET and searched < SEARCH_FRACTION * (searched + improved)
        if is_search_due and (proposal := self._select_proposal(workloads)):
            return proposal
        active = {workload.assignment.candidate.name for workload in workloads}
        improvements = []
        for name, result in self.results.items():
            max_seconds = self._get_max_fit_seconds(result.recipe, workloads, 1)
            for improvement in iter_improvements(self.costs, result, self.weights.get(name, 0.0), max_seconds):
                new_name = improvement.assignment.candidate.name
                is_available = self._attempts[name] > 0 if new_name == name else not self._attempts[new_name]
                if is_available and new_name not in active:
                    improvements.append(improvement)
        if not improvements:
            return None
        return max(improvements, key=lambda improvement: improvement.gain_per_second).assignment

    def _select_proposal(self, workloads: Sequence[Workload]) -> Assignment | None:
        if len(self.started) < 3 or self.get_remaining_seconds() < max(3, 0.05 * self.budget):
            return None
        seconds = {load.assignment.candidate.name: load.fit_seconds for load in workloads}
        seconds |= {name: result.fit_seconds for name, result in self.results.items()}
        parents = [
            candidate
            for name, candidate in self.started.items()
            if candidate.recipe.model.space
            and candidate.effort == 1
            and candidate.parent is None
            and seconds.get(name, self.budget) < self._get_max_fit_seconds(candidate.recipe, workloads, 1)
        ]
        if not parents or (candidate := self.propose_candidate(parents)) is None:
            return None
        recipe = candidate.recipe
        max_seconds = self._get_max_fit_seconds(recipe, workloads, recipe.bags)
        sized = size_recipe(self.costs, recipe, min(1.5 * seconds[str(candidate.parent)] + 0.1, max_seconds))
        return self._assign(candidate, sized, Purpose.PROPOSAL) if sized else None

    def _select_fallback(self, workloads: Sequence[Workload]) -> Assignment | None:
        """If no member fits in the time, return the smallest version of the first candidate."""
        if self.started or workloads or not self.queue:
            return None
        candidate = self.queue[0]
        smallest = build_smallest_recipe(self.costs, candidate.recipe, MIN_SAMPLE_ROWS)
        return self._assign(candidate, smallest, Purpose.FALLBACK)


def _filter_gpu_workloads(workloads: Sequence[Workload]) -> list[Workload]:
    return [workload for workload in workloads if workload.assignment.recipe.device == "gpu"]
