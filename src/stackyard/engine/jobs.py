"""The interface of an engine: it runs opaque jobs, which are submitted one at a time and can be cancelled."""

import contextlib
import errno
import importlib
import pkgutil
import re
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from stackyard.engine.scratch import ScratchCache
from stackyard.errors import UserError

Shared = Callable[[str], Any]
"""Fetches one of a job's large values by its key."""


@dataclass
class Job:
    key: str
    function: str  # "module:name", called with (scratch, shared, threads, argument)
    argument: Any
    shared: dict[str, Callable[[], Any]]  # large values by key, each loaded and sent at most once
    threads: int = 1


@dataclass
class Outcome:
    key: str
    value: Any = None
    error: str | None = None
    died: bool = False  # the worker process exited, perhaps for a reason outside the job
    storage_errno: int | None = None  # the errno, if the disk or a file size limit was reached


class Engine(ABC):
    cores: int
    shares_memory: bool  # whether the jobs run on this machine

    @abstractmethod
    def submit(self, job: Job) -> None: ...

    @abstractmethod
    def wait(self, seconds: float) -> list[Outcome]:
        """Return the outcomes of the finished jobs, after waiting at most `seconds` for the first."""

    @abstractmethod
    def cancel(self, key: str) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def start_workers(self) -> None:  # noqa: B027
        """Start workers ahead of the first job, if that takes time."""


def execute_job(key: str, function: str, scratch: ScratchCache, shared: Shared, threads: int, argument: Any) -> Outcome:
    try:
        return Outcome(key, pkgutil.resolve_name(function)(scratch, shared, threads, argument))
    except (Exception, SystemExit) as error:
        with contextlib.suppress(OSError):  # The log may be on the disk that is full.
            traceback.print_exc()
        error_number = error.errno if isinstance(error, OSError) else None
        is_full = error_number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        return Outcome(key, error=format_error(error), storage_errno=error_number if is_full else None)


def preload_modules(modules: Iterable[str]) -> None:
    """Import `modules`. One that cannot be loaded, such as LightGBM without OpenMP, fails only the fits that use it."""
    for module in modules:
        with contextlib.suppress(Exception):
            importlib.import_module(module)


def format_error(error: BaseException) -> str:
    """Return the message of `error`, after the frames of the user's code: those with a relative path, or in a cell."""
    if isinstance(error, UserError) and error.__cause__ is None:
        return str(error)
    origin, cause = error, f"{type(error).__name__}: {str(error).strip()[:600]}"
    if isinstance(error, UserError) and error.__cause__:
        origin, cause = error.__cause__, str(error)
    frames = traceback.extract_tb(origin.__traceback__)
    user_frames = [frame for frame in frames if _is_user_file(frame.filename)]
    if re.search(r"libg?omp", cause):
        cause += "\nIt needs the OpenMP library: `brew install libomp` on macOS, or `apt install libgomp1` on Debian."
    if user_frames:
        return "".join(["Traceback (your code):\n", *traceback.format_list(user_frames), cause])
    return cause


def _is_user_file(file: str) -> bool:
    is_relative = file.endswith(".py") and not file.startswith(("/", "\\")) and ":" not in file
    return is_relative or "ipykernel_" in file or "ipython-input" in file
