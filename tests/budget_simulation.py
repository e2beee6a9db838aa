"""Runs a `BudgetPolicy` on simulated workers and a simulated clock."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import count

from helpers import ROOT

from stackyard.config.catalog import Catalog
from stackyard.config.models import BagSettings, ModelSettings
from stackyard.config.specs import merge_specs
from stackyard.fitting.shape import FitShape, get_max_rounds
from stackyard.members.fits import FitInfo
from stackyard.members.portfolio import select_applicable_entries
from stackyard.members.recipe import ModelRecipe
from stackyard.members.registry import MemberInfo
from stackyard.search.candidates import Assignment, Candidate, Purpose, Result
from stackyard.search.costs import CostModel, is_undertrained
from stackyard.search.policy import BudgetPolicy, Resources
from stackyard.search.timeline import Workload

FOLD_COUNT = 5
_CATALOG = Catalog((ROOT / "conf",))
_MODELS = {name: _CATALOG.load_spec("model", name) for name in _CATALOG.list_choices("model")}
_PORTFOLIO = _CATALOG.load_spec("portfolio", "timed")


def build_candidate(model, name=None, params=None, cost=None, features=(), device="cpu", **options):
    settings = ModelSettings(
        **merge_specs(_MODELS[model], {"params": params or {}, "cost": cost or {}}) | {"margin": None}
    )
    steps = [{"_name_": feature} for feature in features]
    recipe = ModelRecipe(settings, "log", BagSettings(count=1), steps, device=device if settings.gpu else "cpu")
    return Candidate(MemberInfo(name or model, "run"), recipe, feature_sets=tuple(features), **options)


@dataclass
class _Work:
    assignment: Assignment
    waiting_count: int
    fits: list = field(default_factory=list)
    running: list = field(default_factory=list)  # of (end time, FitInfo)


@dataclass
class Simulation:
    """The shipped portfolio on a table whose true fit times are `slowdown` times the configured ones."""

    budget: float
    worker_count: int = 2
    rows: int = 50_000
    columns: int = 50
    classes: int = 2
    slowdown: Callable[[ModelRecipe, float], float] = lambda _recipe, _now: 1.0
    device: str = "cpu"
    now: float = 0.0
    used_seconds: float = 0.0  # of the workers, in the fits of members and proposals
    unused_seconds: float = 0.0
    gpu_seconds: float = 0.0
    active: list = field(default_factory=list)

    def __post_init__(self):
        traits = {
            "rows": self.rows,
            "columns": self.columns,
            "classes": self.classes,
            "zeros": 0,
            "minority": self.rows // 2,
        }
        candidates = [
            build_candidate(e.model, e.name, e.params, e.cost, e.features, self.device, share=e.share)
            for e in select_applicable_entries(_PORTFOLIO["members"], traits)
        ]
        self._proposal_numbers = count(1)
        self.policy = BudgetPolicy(
            candidates,
            CostModel(self.compute_shape),
            Resources(self.worker_count, FOLD_COUNT),
            self.budget,
            lambda: self.budget - self.now,
            self.propose_candidate,
        )

    def compute_shape(self, recipe):
        rows = min(0.8 * self.rows, recipe.model.max_rows or self.rows)
        width = self.classes if self.classes > 2 else 1
        return FitShape(rows, 0.45 * self.rows, self.columns + 60 * len(recipe.features), 1, width, 0.0, {})

    def propose_candidate(self, parents):
        number = next(self._proposal_numbers)
        parent = parents[number % len(parents)]
        return replace(parent, info=MemberInfo(f"proposal{number}", "run"), parent=parent.name)

    def get_workloads(self):
        workloads = []
        for work in self.active:
            seconds = work.fits[-1].seconds if work.fits else work.assignment.fit_seconds
            elapsed = [self.now - (end_time - fit.seconds) for end_time, fit in work.running]
            remainders = [max(seconds - value, 0.1 * seconds) for value in elapsed]
            workloads.append(Workload(work.assignment, seconds, work.waiting_count, remainders, len(work.fits)))
        return workloads

    def run_budget(self):
        while True:
            self._start_fits()
            if not self.active:
                return self
            work, running = min(((w, r) for w in self.active for r in w.running), key=lambda pair: pair[1][0])
            work.running.remove(running)
            self.now = running[0]
            work.fits.append(running[1])
            self.policy.costs.record_fits(work.assignment.recipe, work.fits, work.assignment.purpose == Purpose.PROBE)
            if not (work.running or work.waiting_count):
                self._finish_work(work)

    def _start_fits(self):
        while sum(len(work.running) for work in self.active) < self.worker_count:
            is_gpu_busy = any(work.running and work.assignment.recipe.device == "gpu" for work in self.active)
            ready = [
                w for w in self.active if w.waiting_count and not (is_gpu_busy and w.assignment.recipe.device == "gpu")
            ]
            if ready:
                self._start_fit(ready[0])
            elif assignment := self.policy.select_assignment(self.get_workloads()):
                self.active.append(_Work(assignment, 1 if assignment.purpose == Purpose.PROBE else FOLD_COUNT))
            else:
                return

    def _start_fit(self, work):
        recipe, workloads = work.assignment.recipe, self.get_workloads()
        workload = workloads[self.active.index(work)]
        if not self.policy.can_complete(workloads, workload):
            self.active.remove(work)
            self.unused_seconds += sum(fit.seconds for fit in work.fits) + sum(fit.seconds for _, fit in work.running)
            self.policy.record_abandoned(work.assignment, can_retry=not work.fits)
            return
        shape, cost, factor = self.compute_shape(recipe), recipe.cost, self.slowdown(recipe, self.now)
        fixed, training = factor * shape.estimate_fixed_seconds(cost), factor * shape.estimate_round_seconds(cost)
        round_seconds = training + factor * shape.estimate_prediction_seconds(cost)
        rounds = get_max_rounds(recipe)
        if cost.boosted:
            rounds = min(rounds, round(20 * cost.relative_rounds / recipe.model.params["learning_rate"]))
        if cost.is_interruptible and work.assignment.purpose not in (Purpose.PROBE, Purpose.FALLBACK):
            limit = self.policy.get_time_limit(workloads, workload)
            rounds = max(min(rounds, int((limit - fixed) / round_seconds)), 1)
        seconds = fixed + rounds * round_seconds
        fit = FitInfo(seconds, seconds, 0, [rounds], rounds, True, "", 0.0, {}, round_seconds=training)
        work.running.append((self.now + seconds, fit))
        work.waiting_count -= 1
        self.gpu_seconds += seconds * (recipe.device == "gpu")

    def _finish_work(self, work):
        self.active.remove(work)
        assignment, seconds = work.assignment, sum(fit.seconds for fit in work.fits)
        if assignment.purpose == Purpose.PROBE:
            self.unused_seconds += seconds
            if assignment := self.policy.select_assignment(self.get_workloads()):
                self.active.insert(0, _Work(assignment, 1 if assignment.purpose == Purpose.PROBE else FOLD_COUNT))
            return
        self.used_seconds += seconds
        if assignment.purpose == Purpose.PROPOSAL:
            self.policy.record_abandoned(assignment, can_retry=False)
            return
        candidate, recipe, results = assignment.candidate, assignment.recipe, self.policy.results
        is_short, is_random = is_undertrained(recipe, work.fits), not recipe.model.deterministic
        results[candidate.name] = Result(candidate, recipe, seconds / FOLD_COUNT, is_short, is_random)
        self.policy.weights = dict.fromkeys(results, 1 / len(results))

    @property
    def utilisation(self):
        return self.used_seconds / (self.budget * self.worker_count)
