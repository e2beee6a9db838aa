"""Tunes a member's parameters and bag settings. The fits of a trial are ordinary stored fits."""

import time
from dataclasses import dataclass, field

import numpy as np
import optuna
from filelock import BaseFileLock
from optuna.trial import FrozenTrial, TrialState

from stackyard import console
from stackyard.arrays import Array
from stackyard.config.models import TuneSettings
from stackyard.config.settings import Selection
from stackyard.config.specs import Spec
from stackyard.digest import hash_values
from stackyard.ensemble.mixing import fit_linear_stack
from stackyard.ensemble.selection import select_inputs
from stackyard.errors import UserError
from stackyard.fitting.context import FittingContext
from stackyard.fitting.dispatcher import Dispatcher
from stackyard.fitting.scheduler import repair_inputs
from stackyard.fitting.training import Training
from stackyard.members.recipe import Recipe
from stackyard.members.registry import Member, MemberInfo
from stackyard.search.driver import apply_values, ask_trial, build_search_space, get_default_values, open_study

_PRUNING_QUANTILES = (0.25, 0.4)  # the fraction of trials that continue after the first and the second fold
_MAX_INITIAL_FAILURES = 8


@dataclass
class _RunningTrial:
    number: int
    lock: BaseFileLock
    trial: optuna.Trial | None  # None if it was adopted from a killed command
    losses: list[float] = field(default_factory=list)  # per fold

    @property
    def mean_loss(self) -> float:
        finite = [loss for loss in self.losses if np.isfinite(loss)]  # A fold with one class has no AUC.
        return float(np.mean(finite)) if finite else 0.0


class Tuner:
    def __init__(
        self, context: FittingContext, info: MemberInfo, recipe: Recipe, settings: TuneSettings, selection: Selection
    ) -> None:
        self.context, self.info, self.settings = context, info, settings
        # One bag is enough to evaluate an ensemble such as a booster, but not a single tree.
        self.recipe = recipe.with_bags(settings.bags or (1 if recipe.cost.rounds else 3))
        self.space = build_search_space(recipe, settings)
        if not self.space:
            raise UserError(
                f"{info.name} has nothing to tune. Add a `space` to its YAML file, or tune.space on the command line."
            )
        stacked = self._select_stacked_members(selection) if settings.objective == "stack" else []
        self.stack_predictions = self._predict_stack(stacked) if stacked else None
        space = [(name, optuna.distributions.distribution_to_json(self.space[name])) for name in sorted(self.space)]
        fit_key = self.recipe.compute_fit_key(context.key)
        identity = [fit_key, self.recipe.bag, recipe.postprocess, space, context.metric.identity]
        self.name = f"{recipe.model.name}-{hash_values(identity, [member.key for member in stacked])[:10]}"
        self.study = open_study(context.store, self.name)
        self._running: dict[Training, _RunningTrial] = {}

    def _select_stacked_members(self, selection: Selection) -> list[Member]:
        if self.recipe.inputs:
            raise UserError(
                "tune.objective=stack is for level 1. Tune a stacker for its own score: tune.objective=member."
            )
        members = [
            member
            for member in self.context.members.get_current().values()
            if member.level == 1 and member.scored and not member.name.startswith(self.info.name)
        ]
        if not members:
            raise UserError("tune.objective=stack needs members to add to. Make them first, with `stackyard train`.")
        return list(select_inputs(self.context, selection, members).values())

    def _predict_stack(self, members: list[Member]) -> Array:
        context = self.context
        rows = np.concatenate(context.folds.get_validation_parts(max(member.first_fold for member in members)))
        oofs = [context.members.get_predictions(member).mean_oof[rows] for member in members]
        predictions = np.zeros((len(context.data.y), len(context.data.task.outputs)))
        predictions[rows] = fit_linear_stack(context, rows, oofs).predictions
        return predictions

    def get_trials(self, *states: TrialState) -> list[FrozenTrial]:
        return self.study.get_trials(deepcopy=False, states=states or None)

    def build_training(self, values: Spec, max_folds: int | None = None) -> Training:
        return Training.from_recipe(self.context, apply_values(self.recipe, values), self.info, max_folds)

    def run_trials(self, total_count: int | None, deadline: float | None) -> None:
        """Run trials until the study has `total_count`, or until `time.monotonic()` reaches `deadline`."""
        start_time = time.monotonic()
        repair_inputs(self.context, [self.recipe])
        title = f"Tuning {self.recipe.model.name}"
        with Dispatcher(self.context) as dispatcher, console.show_progress(title) as update_progress:
            try:
                self._adopt_orphaned_trials(dispatcher)
                initial_count = len(self.get_trials()) - len(self._running)
                while deadline is None or time.monotonic() < deadline:
                    self._start_trials(dispatcher, total_count)
                    if not self._running:
                        break
                    for training in dispatcher.wait_for_fits(0.1):
                        self._advance_trial(dispatcher, training)
                    if deadline:
                        update_progress(time.monotonic() - start_time, deadline - start_time)
                    elif total_count:
                        finished_count = len(self.get_trials()) - len(self._running)
                        update_progress(finished_count - initial_count, total_count - initial_count)
            finally:
                while self._running:  # They stay RUNNING, and the next command adopts them.
                    self._running.popitem()[1].lock.release()

    def _adopt_orphaned_trials(self, dispatcher: Dispatcher) -> None:
        with self.context.store.get_lock(f"ask-{self.name}"):
            for trial in self.get_trials(TrialState.RUNNING):
                if lock := self.context.store.try_lock(f"trial-{self.name}-{trial.number}"):
                    self._add_trial(dispatcher, _RunningTrial(trial.number, lock, None), trial.params)

    def _start_trials(self, dispatcher: Dispatcher, total_count: int | None) -> None:
        while dispatcher.needs_training and not any(training.is_finished for training in self._running):
            with self.context.store.get_lock(f"ask-{self.name}"):
                if not self._needs_trial(total_count):
                    return
                if not self.get_trials():
                    self.study.enqueue_trial(get_default_values(self.recipe, self.space))
                    self.study.set_user_attr("context", self.context.key)
                trial = ask_trial(self.study, self.space, self.recipe.seed)
                lock = self.context.store.get_lock(f"trial-{self.name}-{trial.number}")
                lock.acquire()
                member = self.build_training(trial.params).member
                # `clean` retains the files that have these keys.
                trial.set_user_attr("keys", [member.fit_key, member.matrix_key, member.margin_key])
            self._add_trial(dispatcher, _RunningTrial(trial.number, lock, trial), trial.params)

    def _needs_trial(self, total_count: int | None) -> bool:
        states = [trial.state for trial in self.get_trials() if trial.state != TrialState.WAITING]
        always_fails = states[:_MAX_INITIAL_FAILURES].count(TrialState.FAIL) == _MAX_INITIAL_FAILURES
        return not always_fails and (total_count is None or len(states) < total_count)

    def _add_trial(self, dispatcher: Dispatcher, running: _RunningTrial, values: Spec) -> None:
        training = self.build_training(values, max_folds=1)
        if running.number == 0:  # The defaults are never pruned.
            training.max_folds = len(training.all_folds)
        self._running[training] = running
        dispatcher.add_training(training)

    def _advance_trial(self, dispatcher: Dispatcher, training: Training) -> None:
        """Record the losses of the trial's new folds, and then end it or start its next folds."""
        running = self._running[training]
        if training.failure:
            console.print_message(f"Trial {running.number} failed: {training.failure}", "red")
            self._end_trial(training, TrialState.FAIL)
            return
        for fold in training.folds[len(running.losses) :]:
            running.losses.append(self._compute_loss(*training.get_validation_predictions(fold)))
            if running.trial:
                running.trial.report(running.mean_loss, len(running.losses))
        fold_count = len(running.losses)
        if fold_count == len(training.all_folds):
            if running.trial:
                running.trial.set_user_attr("seconds", training.seconds)
            self._end_trial(training, TrialState.COMPLETE, running.mean_loss)
        elif self._should_prune(running):
            self._end_trial(training, TrialState.PRUNED)
        else:
            training.max_folds = fold_count + 1 if fold_count < len(_PRUNING_QUANTILES) else len(training.all_folds)
            dispatcher.add_training(training)

    def _end_trial(self, training: Training, state: TrialState, loss: float | None = None) -> None:
        self.study.tell(self._running[training].number, loss, state)
        self._running.pop(training).lock.release()

    def _compute_loss(self, rows: Array, y_pred: Array) -> float:
        if self.stack_predictions is None:
            return self.context.scorer.compute_smooth_loss(rows, y_pred)
        stack_loss = fit_linear_stack(self.context, rows, [self.stack_predictions[rows], y_pred]).loss
        # A small part of the member's loss ranks the trials that get no weight in the stack.
        return stack_loss + 0.01 * fit_linear_stack(self.context, rows, [y_pred]).loss

    def _should_prune(self, running: _RunningTrial) -> bool:
        step = len(running.losses)
        losses = [
            trial.intermediate_values[step]
            for trial in self.get_trials()
            if step in trial.intermediate_values and trial.number != running.number
        ]
        return len(losses) >= 2 and bool(running.mean_loss > np.quantile(losses, _PRUNING_QUANTILES[step - 1]))
