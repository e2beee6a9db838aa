"""Predicts how much time every worker has before a deadline, given the fits that are running or waiting."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field

from stackyard.search.candidates import Assignment


@dataclass(frozen=True)
class Workload:
    """The unfinished part of an assignment."""

    assignment: Assignment
    fit_seconds: float  # the latest estimate
    waiting_count: int  # fits that have not started
    running_seconds: Sequence[float] = field(default_factory=list)  # the expected remainder of every running fit
    finished_count: int = 0
    precompute_seconds: float = 0.0  # the worker time of the feature jobs that precede its fits


@dataclass(frozen=True)
class Timeline:
    free_seconds: tuple[float, ...]  # per worker, between the end of its committed work and the deadline

    @property
    def core_seconds(self) -> float:
        return sum(max(seconds, 0) for seconds in self.free_seconds)

    def get_max_fit_seconds(self, fit_count: int, stage_count: int = 1) -> float:
        """Return the longest duration for which `fit_count` equal fits all end by the deadline.

        `stage_count` is 2 if one of the fits must wait for the others.
        """
        durations = (seconds / count for seconds in self.free_seconds for count in range(1, fit_count + 1))
        return max(min(heapq.nlargest(fit_count, durations)[-1], max(self.free_seconds) / stage_count), 0.0)


def build_timeline(
    remaining_seconds: float, worker_count: int, workloads: Sequence[Workload], with_waiting: bool = True
) -> Timeline:
    """Assign the running fits, and then the waiting ones in order, each to the worker that is free first."""
    durations = [seconds for workload in workloads for seconds in workload.running_seconds]
    for workload in workloads:
        if workload.precompute_seconds:
            durations += [workload.precompute_seconds / worker_count] * worker_count
        if with_waiting:
            durations += [workload.fit_seconds] * workload.waiting_count
    end_times = [0.0] * worker_count
    for seconds in durations:
        heapq.heapreplace(end_times, end_times[0] + seconds)
    return Timeline(tuple(remaining_seconds - end_time for end_time in end_times))


def compute_time_limit(
    remaining_seconds: float, worker_count: int, workloads: Sequence[Workload], workload: Workload
) -> float:
    """Return the time that the next fit of `workload` may take, if all waiting fits are scaled by the same factor."""
    waiting_seconds = sum(other.fit_seconds * other.waiting_count for other in workloads)
    timeline = build_timeline(remaining_seconds, worker_count, workloads, with_waiting=False)
    scaled_seconds = workload.fit_seconds * timeline.core_seconds / waiting_seconds
    return min(timeline.get_max_fit_seconds(workload.waiting_count), scaled_seconds)
