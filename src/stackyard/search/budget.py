"""Runs the assignments of a `BudgetPolicy` on the workers, and registers the members that result."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from stackyard import console
from stackyard.arrays import Array
from stackyard.digest import hash_values
from stackyard.ensemble.mixing import LinearStackResult
from stackyard.fitting.context import FittingContext
from stackyard.fitting.dispatcher import Dispatcher
from stackyard.fitting.scheduler import finish_training, record_failure, train_members
from stackyard.fitting.shape import estimate_shape, get_max_rounds
from stackyard.fitting.training import Training
from stackyard.members.leaderboard import get_score
from stackyard.members.recipe import Recipe
from stackyard.members.registry import Member
from stackyard.search.candidates import Assignment, Candidate, Purpose, Result
from stackyard.search.costs import CostModel, is_undertrained
from stackyard.search.evaluation import StackEvaluator
from stackyard.search.improvements import MAX_EFFORT
from stackyard.search.plans import load_plan, save_plan
from stackyard.search.policy import BudgetPolicy, Resources
from stackyard.search.proposals import Proposer
from stackyard.search.reserve import TimeReserve
from stackyard.search.sizing import estimate_adequate_seconds, estimate_sized_seconds
from stackyard.search.timeline import Workload

_GRACE_FRACTION = 0.04  # of the budget, by which the last fits may exceed the end of level 1
_STARTUP_SECONDS = 2.0  # that a worker may need for its imports
_OVERRUN_FACTOR = 2.0  # A fit that takes this many times its estimate is cut off, even if the budget has time left.


@dataclass
class _ActiveWork:
    assignment: Assignment
    stored_count: int  # fits that existed when it started
    recorded_count: int = 0  # fits that the cost model has seen


class BudgetRun:
    def __init__(
        self,
        context: FittingContext,
        candidates: Sequence[Candidate],
        budget: float,
        clock: Callable[[], float],
        stackers: list[Recipe],
        on_stack: Callable[[Array, LinearStackResult, list[Member]], None],
    ) -> None:
        """`clock` returns the seconds since the command started. Time is reserved for `stackers`.

        After every new member, `on_stack` receives a sample of rows, the linear stack on them, and its members.
        """
        self.context, self.budget, self.clock, self.on_stack = context, budget, clock, on_stack
        by_key: dict[str, Candidate] = {}
        for candidate in candidates:
            by_key.setdefault(candidate.recipe.compute_fit_key(context.key), candidate)
        self.candidates = list(by_key.values())
        identity = [
            (entry.name, key, entry.recipe.bag, entry.recipe.refit, entry.recipe.postprocess, entry.share)
            for key, entry in by_key.items()
        ]
        self._plans = context.store.get_plans(f"{context.key}/{hash_values(identity)}")
        self.plan = load_plan(self._plans, budget)
        self.members: dict[str, Member] = {}
        self.used_fallback = False
        self.unused_seconds = 0.0  # of the workers, in probes and in fits that no member uses

        worker_count, fold_count = context.engine.cores, len(context.folds)
        self.dispatcher = Dispatcher(context, self._get_deadline)
        self.costs = CostModel(partial(estimate_shape, context), min(worker_count / fold_count, 1))
        self.reserve = TimeReserve(context, self.costs, stackers)
        self.evaluator = StackEvaluator(context)
        self.proposer = Proposer(self.plan.proposals)
        resources = Resources(
            worker_count,
            fold_count,
            context.engine_settings.gpu_fits,
            context.should_refit,
            self.dispatcher.precomputation.estimate_seconds,
        )
        self.policy = BudgetPolicy(
            list(self.candidates),
            self.costs,
            resources,
            budget,
            self.get_remaining_seconds,
            self.proposer.propose_candidate,
        )
        self._active: dict[Training, _ActiveWork] = {}
        self._preexisting_keys = {member.key for member in context.members.list_versions()}
        self._reserved_seconds = 0.0

    def get_remaining_seconds(self) -> float:
        """Return the time until level 1 must end."""
        return self.budget - self.clock() - self._reserved_seconds

    def estimate_minimum_budget(self) -> int:
        """Return the budget that an adequate version of the first candidate needs."""
        fit_seconds = estimate_adequate_seconds(self.costs, self.candidates[0].recipe)
        sequential_fits = math.ceil(len(self.context.folds) / self.context.engine.cores)
        return math.ceil(max(self.clock() + sequential_fits * fit_seconds, 1.5 * self.budget))

    def replay_plan(self) -> list[Member]:
        entries = self.plan.members.values()
        return train_members(self.context, [(info, self._attach_sources(recipe)) for info, recipe in entries])

    def train_members(self) -> list[Member]:
        with self.dispatcher, console.show_progress("Training") as update_progress:
            self._resume_plan()
            self._run_assignments(update_progress)
        self.unused_seconds += self.dispatcher.cancelled_seconds
        self.plan.started, self.plan.finished = {}, bool(self.members)
        self._save_plan()
        return list(self.members.values())

    def _run_assignments(self, update_progress: Callable[[float, float], None]) -> None:
        self._start_assignments()
        while self._active:
            finished = self.dispatcher.wait_for_fits(0.05)
            has_new_fits = self._record_new_fits()
            for training in [other for other in finished if self._active[other].assignment.purpose == Purpose.PROBE]:
                finished.remove(training)
                self._finish_probe(training)
            self._abandon_late_work()
            if has_new_fits and self.policy.queue:
                self._start_assignments()  # The workers continue while a finished member is assembled and scored.
            for training in finished:
                self._finish_work(training)
            if has_new_fits or finished or not self._active:
                self._start_assignments()
            update_progress(self.clock(), self.budget)

    def _attach_sources(self, recipe: Recipe) -> Recipe:
        """Return a stored recipe with the notebook objects of this command, which a plan does not contain."""
        sources = {file: text for candidate in self.candidates for file, text in candidate.recipe.sources.items()}
        return replace(recipe, sources=sources) if sources else recipe

    def _save_plan(self) -> None:
        self.plan.proposals = self.proposer.count
        save_plan(self._plans, self.budget, self.plan)

    def _resume_plan(self) -> None:
        """Start the members of an earlier plan, whose fits are stored, and those that an interruption left."""
        versions = list(self.candidates)
        for candidate in versions:
            if candidate.effort < MAX_EFFORT:
                versions.append(candidate.double_effort())
        configured = {candidate.name: candidate for candidate in reversed(versions)}
        for name, (info, recipe) in (self.plan.started | self.plan.members).items():
            recipe = self._attach_sources(recipe)
            candidate = configured.get(name) or Candidate(info, recipe, parent=name)
            assignment = Assignment(candidate, recipe, estimate_sized_seconds(self.costs, recipe))
            self.policy.record_start(assignment)
            self._start_work(assignment)

    def _start_assignments(self) -> None:
        while self.dispatcher.needs_training and (assignment := self._select_assignment()):
            if self._start_work(assignment).is_finished:
                return  # Its fits are stored, and its result may change the next choice.

    def _select_assignment(self) -> Assignment | None:
        self._reserved_seconds = self.reserve.estimate_seconds(len(self.policy.started) + 1)
        unfinished = [training for training, work in self._active.items() if self._is_new_member(work)]
        self.policy.weights = self.evaluator.compute_weights(unfinished if self.policy.queue else [])
        assignment = self.policy.select_assignment(list(self._get_workloads().values()))
        self._reserved_seconds = self.reserve.estimate_seconds(len(self.policy.started))
        active = [work.assignment for work in self._active.values()]
        self.proposer.reject_unassigned([*active, assignment] if assignment else active)
        return assignment

    def _is_new_member(self, work: _ActiveWork) -> bool:
        return work.assignment.purpose == Purpose.MEMBER and work.assignment.candidate.name not in self.members

    def _start_work(self, assignment: Assignment, has_priority: bool = False) -> Training:
        self.used_fallback |= assignment.purpose == Purpose.FALLBACK
        recipe, info = assignment.recipe, assignment.candidate.build_info(assignment.recipe)
        max_folds = 1 if assignment.purpose == Purpose.PROBE else None
        training = Training.from_recipe(self.context, recipe, info, max_folds).collect_fits()
        self.context.statistics.reused += len(training.completed)
        self._active[training] = _ActiveWork(assignment, len(training.completed))
        console.log.info(
            "Planned %s (%s) at %.2f s a fit, with %.1f s left: %s",
            *(info.name, assignment.purpose, assignment.fit_seconds, self.get_remaining_seconds(), info.overrides),
        )
        console.log.info(
            "Stack weights: %s", {name: round(float(value), 2) for name, value in self.policy.weights.items()}
        )
        self.dispatcher.add_training(training, has_priority)
        self._record_in_plan(training)
        return training

    def _record_in_plan(self, training: Training) -> None:
        if self._active[training].assignment.purpose in (Purpose.MEMBER, Purpose.IMPROVEMENT, Purpose.FALLBACK):
            self.plan.started[training.member.name] = (training.member.info, training.recipe)
            self._save_plan()

    def _record_new_fits(self) -> bool:
        has_new_fits = False
        for training, work in self._active.items():
            if len(training.completed) > work.recorded_count:
                has_new_fits, work.recorded_count = True, len(training.completed)
                is_probe = work.assignment.purpose == Purpose.PROBE
                self.costs.record_fits(training.recipe, list(training.completed.values()), is_probe)
                if training.recipe.model.cutoffs:  # A resumed run needs them to find these fits.
                    self._record_in_plan(training)
        return has_new_fits

    def _get_workloads(self) -> dict[Training, Workload]:
        workloads, now, counted_steps = {}, time.monotonic(), []
        for training, work in self._active.items():
            if training.is_finished:
                continue
            running = [fit for fit in self.dispatcher.running.values() if fit.training is training]
            seconds = self._estimate_fit_seconds(training, max((now - fit.start_time for fit in running), default=0))
            remainders = []
            for fit in running:
                remainder = max(seconds - (now - fit.start_time), 0.1 * seconds)
                if fit.deadline:
                    remainder = min(remainder, max(fit.deadline - time.time(), 0) + 0.1 * seconds)
                remainders.append(remainder)
            precompute_seconds = self.dispatcher.precomputation.estimate_seconds(training.recipe)
            if precompute_seconds in counted_steps:  # It waits for the same jobs as an earlier member.
                precompute_seconds = 0.0
            counted_steps.append(precompute_seconds)
            waiting_count = len(training.get_missing_slots()) - len(running)
            workloads[training] = Workload(
                work.assignment, seconds, waiting_count, remainders, len(training.completed), precompute_seconds
            )
        return workloads

    def _estimate_fit_seconds(self, training: Training, running_seconds: float) -> float:
        expected = self._active[training].assignment.fit_seconds
        if fits := list(training.completed.values()):
            # The first fit also pays for imports and shared steps, and further bags reuse the matrices.
            preparing = min(*(fit.preparing_seconds for fit in fits), 0.5 * expected)
            return max(training.seconds_per_fit + preparing * (training.recipe.bags == 1), 1e-3)
        if training.recipe.cost.is_interruptible:
            return expected
        return max(expected, running_seconds - _STARTUP_SECONDS - sum(training.shape.shared_seconds.values()))

    def _get_deadline(self, training: Training) -> float | None:
        assignment, recipe = self._active[training].assignment, training.recipe
        if not recipe.cost.is_interruptible or assignment.purpose in (Purpose.FALLBACK, Purpose.PROBE):
            return None
        workloads = self._get_workloads()
        limit = self.policy.get_time_limit(list(workloads.values()), workloads[training])
        if self.policy.queue:
            setup_seconds = _STARTUP_SECONDS + sum(training.shape.shared_seconds.values())
            limit = min(limit, _OVERRUN_FACTOR * assignment.fit_seconds + setup_seconds)
        return time.time() + limit - self._estimate_predicting_seconds(training, limit)

    def _estimate_predicting_seconds(self, training: Training, fit_seconds: float) -> float:
        if training.completed:
            return max(fit.predicting_seconds for fit in training.completed.values())
        estimate = self.costs.estimate_fit(training.recipe)
        rounds = min(estimate.get_rounds(fit_seconds), get_max_rounds(training.recipe))
        return 0.05 * fit_seconds + max(rounds, 0) * estimate.prediction

    def _abandon_late_work(self) -> None:
        is_overdue = self.get_remaining_seconds() < -_GRACE_FRACTION * self.budget and bool(self.members)
        workloads = self._get_workloads()
        for training, workload in reversed(list(workloads.items())):
            is_last_chance = not self.members and len(workloads) == 1 and bool(training.completed)
            if is_overdue or not (is_last_chance or self.policy.can_complete(list(workloads.values()), workload)):
                console.log.info("Abandoned %s, which cannot finish in time.", training.member.name)
                if not training.completed:
                    overrun = workload.fit_seconds / workload.assignment.fit_seconds
                    self.costs.record_overrun(training.recipe, 1.5 * overrun)
                self._discard_work(training, can_retry=not training.completed)
                del workloads[training]

    def _discard_work(self, training: Training, can_retry: bool = False) -> None:
        work = self._active.pop(training)
        self.dispatcher.remove_training(training)
        self.plan.started.pop(training.member.name, None)
        self.unused_seconds += sum(fit.seconds for fit in list(training.completed.values())[work.stored_count :])
        self.policy.record_abandoned(work.assignment, can_retry)
        if work.assignment.purpose == Purpose.PROPOSAL:
            training.discard_models()

    def _finish_probe(self, training: Training) -> None:
        training.discard_models()
        if training.failure:
            record_failure(self.context, training.member.name, training.failure)
            self._discard_work(training)
            return
        if not self._active.pop(training).stored_count:
            self.unused_seconds += training.seconds_per_fit
        if assignment := self._select_assignment():  # The candidate precedes those that started during its probe.
            self._start_work(assignment, has_priority=True)

    def _finish_work(self, training: Training) -> None:
        assignment = self._active[training].assignment
        if assignment.purpose == Purpose.PROPOSAL and not self._accept_proposal(training):
            self._discard_work(training)
            return
        start_time = self.clock()
        if (member := finish_training(training)) is None:
            self._discard_work(training)
            return
        del self._active[training]
        get_score(self.context, member)
        if self.members:  # The first member also pays for imports.
            self.reserve.finishing_seconds.append(self.clock() - start_time)
        self._add_result(assignment.candidate, training, member)

    def _accept_proposal(self, training: Training) -> bool:
        if training.failure:
            return False
        gain, is_significant = self.evaluator.measure_gain(training.assemble_predictions().mean_oof)
        self.proposer.record_gain(training.member.name, gain, is_significant)
        return is_significant

    def _add_result(self, candidate: Candidate, training: Training, member: Member) -> None:
        recipe, previous = training.recipe, self.members.get(member.name)
        if previous and previous.key not in {member.key, *self._preexisting_keys}:
            # The new version contains all of its bags, but an intermediate submission may refer to it.
            self.context.members.write_member(replace(previous, is_listed=False))
        self.members[member.name] = member
        is_sampled = recipe.model.max_rows != candidate.recipe.model.max_rows
        self.policy.results[member.name] = Result(
            candidate,
            recipe,
            max(training.seconds_per_fit, 1e-3),
            is_undertrained=is_sampled or is_undertrained(recipe, list(training.completed.values())),
            has_distinct_bags=not recipe.model.deterministic and training.bags_differ is not False,
        )
        self.plan.started.pop(member.name, None)
        self.plan.members[member.name] = (member.info, recipe)
        self._save_plan()
        oof = self.context.members.get_predictions(member).mean_oof
        start_time = self.clock()
        stack = self.evaluator.add_member(member.name, oof)
        if len(self.members) > 1:
            self.reserve.mixing_seconds = (self.clock() - start_time) * len(oof) / len(self.evaluator.rows)
        self.on_stack(self.evaluator.rows, stack, list(self.members.values()))
