"""Computes a feature step once for all workers of a command, and stores the result for later commands."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from stackyard.engine.scratch import ScratchCache
from stackyard.store.pickles import get_secret_directory
from stackyard.store.step_cache import StepCache
from stackyard.usercode.file_tracking import FileDependencies, is_unchanged, track_file_access

_MIN_STORED_SECONDS = 0.05


@dataclass
class StepResults:
    scratch: ScratchCache
    cache: StepCache | None
    directory: Path  # the competition's
    file_dependencies: FileDependencies = field(default_factory=dict)  # of the results that were returned

    @property
    def untracked_directories(self) -> list[Path]:
        directories = [self.scratch.directory, get_secret_directory()]
        if self.cache:
            directories.append(self.cache.directory)
        return directories

    def __call__[T](self, key: str, compute: Callable[[], T], is_custom: bool = False) -> T:
        load = partial(self._load_or_compute, key, compute, is_custom)
        if not is_custom:
            return self.scratch.get_or_compute(key, load)[0]
        for version in range(1000):  # Workers that outlive a command may hold results from before a file was edited.
            value, dependencies = self.scratch.get_or_compute(f"{key}-{version}", load)
            if is_unchanged(dependencies, self.directory):
                break
        self.file_dependencies |= dependencies
        return value

    def _load_or_compute[T](self, key: str, compute: Callable[[], T], is_custom: bool) -> tuple[T, FileDependencies]:
        stored = self.cache and self.cache.get(key)
        if stored and is_unchanged(stored[1], self.directory):
            return stored[0], stored[1]
        start_time, dependencies = time.perf_counter(), FileDependencies()
        if is_custom:
            with track_file_access(self.directory, self.untracked_directories) as dependencies:
                value = compute()
        else:
            value = compute()
        if self.cache and (is_custom or time.perf_counter() - start_time > _MIN_STORED_SECONDS):
            self.cache.put(key, (value, dependencies))
        return value, dependencies
