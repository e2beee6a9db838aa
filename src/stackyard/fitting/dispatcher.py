"""Keeps every worker on a fit that is neither stored nor running in another command."""

import contextlib
import os
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Self

from filelock import BaseFileLock

from stackyard import console
from stackyard.engine.jobs import Job, Outcome
from stackyard.engine.machine import get_available_memory, measure_idle_cores
from stackyard.fitting.context import FittingContext
from stackyard.fitting.jobs import FitResult
from stackyard.fitting.precompute import Precomputation
from stackyard.fitting.training import Training
from stackyard.members.fits import Slot, get_fit_name

_MIN_THREADED_CELLS = 1_000_000


@dataclass(frozen=True)
class RunningFit:
    training: Training
    slot: Slot
    lock: BaseFileLock
    threads: int
    start_time: float  # on the clock `time.monotonic`
    deadline: float | None


class Dispatcher:
    """Starts the fits of `trainings` in order. The predictions of their input members must be stored."""

    def __init__(
        self,
        context: FittingContext,
        get_deadline: Callable[[Training], float | None] = lambda _: None,
        uses_threads: bool = False,
    ) -> None:
        """`get_deadline` returns the `time.time()` at which to cut off a fit that is about to start.

        With `uses_threads`, the last fits divide the idle cores among themselves."""
        self.context, self.engine = context, context.engine
        self.get_deadline, self.uses_threads = get_deadline, uses_threads
        self.trainings: list[Training] = []
        self.running: dict[str, RunningFit] = {}
        self.precomputation = Precomputation(context)
        self.cancelled_seconds = 0.0
        self._not_stored: set[tuple[Training, Slot]] = set()
        self._worker_deaths: Counter[str] = Counter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for training in list(self.trainings):
            self.remove_training(training)
        self.precomputation.cancel_jobs()

    def add_training(self, training: Training, has_priority: bool = False) -> None:
        self.trainings.insert(0 if has_priority else len(self.trainings), training)
        self.start_fits()

    def remove_training(self, training: Training) -> None:
        """Cancel the running fits of `training`. Its finished fits stay in the store."""
        for key, fit in list(self.running.items()):
            if fit.training is training:
                self.engine.cancel(key)
                self.cancelled_seconds += time.monotonic() - fit.start_time
                self._release_lock(key)
        if training in self.trainings:
            self.trainings.remove(training)

    @property
    def idle_core_count(self) -> int:
        busy_count = sum(fit.threads for fit in self.running.values()) + len(self.precomputation.running)
        return self.engine.cores - busy_count

    @property
    def needs_training(self) -> bool:
        """Whether a core is idle for lack of fits. Fits that wait for the GPU or for a feature do not occupy it."""
        return self.idle_core_count > 0 and not any(
            training.recipe.device == "cpu" and self.precomputation.is_complete(training.recipe)
            for training, _ in self._list_waiting_fits()
        )

    def wait_for_fits(self, timeout: float = 0.2) -> list[Training]:
        """Wait for a fit to end, start the next ones, and remove and return the trainings that have finished."""
        self.start_fits()
        if self.trainings and not any(training.is_finished for training in self.trainings):
            for outcome in self.engine.wait(timeout):
                self._handle_outcome(outcome)
            self._check_timeouts()
            self.start_fits()
        finished = [training for training in self.trainings if training.is_finished]
        for training in finished:
            self.remove_training(training)
        return finished

    def _list_waiting_fits(self) -> list[tuple[Training, Slot]]:
        started = {(fit.training, fit.slot) for fit in self.running.values()}
        return [
            (training, slot)
            for training in self.trainings
            if not training.failure
            for slot in training.iter_ready_slots()
            if (training, slot) not in started
        ]

    def start_fits(self) -> None:
        waiting = self._list_waiting_fits()
        while unchecked := [fit for fit in waiting if fit not in self._not_stored]:
            for training, slot in unchecked:
                if training.collect_fit(slot):
                    self.context.statistics.reused += 1
                else:
                    self._not_stored.add((training, slot))
            waiting = self._list_waiting_fits()
        for index, (training, slot) in enumerate(waiting):
            if self.idle_core_count <= 0:
                break
            if not self.precomputation.is_complete(training.recipe):
                self.precomputation.start_jobs(training.recipe, self.idle_core_count)
            elif self._has_resources(training):
                self._start_fit(training, slot, self._select_thread_count(training, len(waiting) - index))

    def _select_thread_count(self, training: Training, waiting_count: int) -> int:
        """Threads synchronise after every split, which outweighs their gain on a small table or a busy machine."""
        count, shape = self.idle_core_count // waiting_count, training.shape
        if not (self.uses_threads and count > 1 and training.recipe.model.threads and self.engine.shares_memory):
            return 1
        is_large = shape.training_rows * shape.columns >= _MIN_THREADED_CELLS
        return count if is_large and measure_idle_cores() > self.idle_core_count - 0.5 else 1

    @cached_property
    def _available_bytes(self) -> int:
        return get_available_memory()

    def _has_resources(self, training: Training) -> bool:
        others = [fit.training for fit in self.running.values()]
        gpu_fit_count = sum(other.recipe.device == "gpu" for other in others)
        if training.recipe.device == "gpu" and gpu_fit_count >= self.context.engine_settings.gpu_fits:
            return False
        if not (others and self.engine.shares_memory):
            return True
        return sum(other.shape.peak_bytes for other in (training, *others)) <= self._available_bytes

    def _start_fit(self, training: Training, slot: Slot, threads: int) -> None:
        key, context = get_fit_name(training.member, slot), self.context
        if key in self.running or (lock := context.store.try_lock(key)) is None:
            return  # The same fit is running for another member or command. It is collected when its lock is released.
        deadline = self.get_deadline(training)
        self.running[key] = RunningFit(training, slot, lock, threads, time.monotonic(), deadline)
        if training.collect_fit(slot):
            context.statistics.reused += 1
            self._release_lock(key)
            return
        inputs = {input_key: partial(self._load_predictions, input_key) for input_key in training.recipe.dependencies}
        shared = context.get_shared_loaders(training.recipe) | inputs
        try:
            job = training.make_job(slot, deadline)
            self.engine.submit(Job(key, "stackyard.fitting.fit:run_fit", job, shared, threads))
        except BaseException:
            self._release_lock(key)
            raise

    def _load_predictions(self, key: str) -> object:
        members = self.context.members
        return members.load_predictions(key) or members.get_predictions(members.get_by_key(key))

    def _handle_outcome(self, outcome: Outcome) -> None:
        if outcome.storage_errno:
            raise OSError(outcome.storage_errno, os.strerror(outcome.storage_errno))
        if outcome.key in self.precomputation.running:
            self.precomputation.finish_job(outcome)
            return
        fit = self.running[outcome.key]
        if outcome.error is None:
            self._store_result(fit, outcome.value)
        else:
            self._worker_deaths[outcome.key] += 1
            if not outcome.died or self._worker_deaths[outcome.key] > 1:  # A worker's death may have another cause.
                fit.training.failure = outcome.error
        self._release_lock(outcome.key)

    def _store_result(self, fit: RunningFit, result: FitResult) -> None:
        fit.training.store_result(fit.slot, result)
        info = result.info
        self.context.statistics.fitted += 1
        self.context.statistics.library_seconds += info.library_seconds
        message = "Fitted %s, fold %d, bag %d, in %.2f s: %.2f preparing, %.2f in its library, %d rounds"
        timings = info.seconds, info.preparing_seconds, info.library_seconds
        console.log.info(message, fit.training.member.name, *fit.slot, *timings, info.last_iteration)

    def _check_timeouts(self) -> None:
        for fit in self.running.values():
            timeout = self.context.engine_settings.timeout or fit.training.shape.timeout
            if time.monotonic() - fit.start_time > timeout:
                fit.training.failure = (
                    f"A fit was still running after {timeout:.0f} s. If it needs longer, raise engine.timeout."
                )

    def _release_lock(self, key: str) -> None:
        lock = self.running.pop(key).lock
        with contextlib.suppress(OSError):
            Path(lock.lock_file).unlink()
        lock.release()
