"""Runs the slow part of a feature step, such as embedding texts, as worker jobs before the fits that need it."""

import statistics
import time
from collections.abc import Callable
from itertools import count

from stackyard.engine.jobs import Job, Outcome
from stackyard.features.spec import FeatureStep
from stackyard.fitting.context import FittingContext
from stackyard.members.recipe import Recipe

type PrecomputeJob = Callable[[], None]

_NOMINAL_JOB_SECONDS = 2.0  # the size that steps aim for


def run_precompute_job(_scratch: object, _shared: object, _threads: int, job: PrecomputeJob) -> None:
    job()


class Precomputation:
    """A failed job is not retried: the first fit computes what is missing, and reports the error."""

    def __init__(self, context: FittingContext) -> None:
        self.context = context
        self.running: dict[str, tuple[str, float]] = {}  # by job key: the step's key and the start time
        self._pending: dict[str, list[PrecomputeJob]] = {}  # by step key
        self._step_keys: dict[str, str] = {}  # by the step's spec, since computing a key is slow
        self._steps: dict[str, FeatureStep] = {}  # by step key
        self._durations: list[float] = []
        self._job_numbers = count()

    def _list_step_keys(self, recipe: Recipe) -> list[str]:
        return [self._register_step(step) for step in recipe.steps if not step.is_custom]

    def _register_step(self, step: FeatureStep) -> str:
        if (spec := repr(step.spec)) not in self._step_keys:
            key = self._step_keys[spec] = step.key
            self._steps[key] = step
            self._pending[key] = self._list_jobs(step)
        return self._step_keys[spec]

    def _list_jobs(self, step: FeatureStep) -> list[PrecomputeJob]:
        if cache := self.context.cache:
            return step.build_step({}).list_precompute_jobs(self.context.data, cache.directory)
        return []

    def is_complete(self, recipe: Recipe) -> bool:
        running_keys = {key for key, _ in self.running.values()}
        return not any(self._pending[key] or key in running_keys for key in self._list_step_keys(recipe))

    def estimate_seconds(self, recipe: Recipe) -> float:
        """Return the worker time of the jobs that `recipe` needs and that have not started."""
        job_seconds = statistics.median(self._durations or [_NOMINAL_JOB_SECONDS])
        return job_seconds * sum(len(self._pending[key]) for key in self._list_step_keys(recipe))

    def start_jobs(self, recipe: Recipe, max_count: int) -> None:
        for key in self._list_step_keys(recipe):
            while self._pending[key] and max_count > 0:
                job_key, job = f"precompute-{key}-{next(self._job_numbers)}", self._pending[key].pop()
                self.context.engine.submit(Job(job_key, f"{__name__}:run_precompute_job", job, {}))
                self.running[job_key] = key, time.monotonic()
                max_count -= 1

    def finish_job(self, outcome: Outcome) -> None:
        key, start_time = self.running.pop(outcome.key)
        self._durations.append(time.monotonic() - start_time)
        if outcome.error:
            self._pending[key].clear()
        if not self._pending[key] and not self.running:
            # Steps share cached results, so the finished step may have done another step's pending jobs.
            for other_key, step in self._steps.items():
                if self._pending[other_key]:
                    self._pending[other_key] = self._list_jobs(step)

    def cancel_jobs(self) -> None:
        while self.running:
            self.context.engine.cancel(self.running.popitem()[0])
