"""Runs jobs in worker processes on this machine.

An executor's pool fails as a whole when one worker dies, and cannot cancel a running job. So each worker here is an
independent process.
"""

import contextlib
import os
import pickle
import queue
import shutil
import subprocess
import sys
import threading
import uuid
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from stackyard.engine.forks import ForkedProcess, ForkServer
from stackyard.engine.jobs import Engine, Job, Outcome
from stackyard.engine.machine import ONE_THREAD
from stackyard.engine.scratch import ScratchCache

_CAN_FORK = sys.platform == "linux"
_MAX_PRESTARTED_WORKERS = 8
_LARGE_DIRECTORY_BYTES = 200 * 2**20
_WORKER_ENVIRONMENT = {
    # glibc would return each large temporary array to the system, and take page faults for the next one.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    # An OpenMP thread that spins while it waits occupies a core that another fit needs.
    "GOMP_SPINCOUNT": "3000",
    # Arrow's allocator would start a thread on import, and only a process with one thread can fork safely.
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
}

type _Replies = queue.SimpleQueue[tuple["_Worker", Outcome | None]]  # None reports that the worker has exited


class _Worker:
    def __init__(self, process: Any, replies: _Replies) -> None:
        """`process` is a `ForkedProcess`, or a `Popen` with pipes."""
        self.process = process
        self.job_key: str | None = None
        threading.Thread(target=self._forward_replies, args=(replies,), daemon=True).start()

    def _forward_replies(self, replies: _Replies) -> None:
        with self.process.stdout, contextlib.suppress(EOFError, pickle.UnpicklingError):
            while True:
                replies.put((self, pickle.load(self.process.stdout)))
        replies.put((self, None))

    def send_job(self, job: Job) -> None:
        self.job_key = job.key
        with contextlib.suppress(OSError):  # `_forward_replies` reports a worker that has died.
            pickle.dump((job.key, job.function, job.threads, pickle.dumps(job.argument)), self.process.stdin)
            self.process.stdin.flush()

    def kill_process(self) -> int:
        """Return the exit code."""
        self.job_key = None
        self.process.kill()
        with contextlib.suppress(OSError):
            self.process.stdin.close()
        return int(self.process.wait())


class LocalEngine(Engine):
    shares_memory = True

    def __init__(self, core_count: int, scratch_directory: Path, log_path: Path, preloaded_modules: list[str]) -> None:
        self.cores, self._log_path, self._preloaded_modules = core_count, log_path, preloaded_modules
        self._scratch = ScratchCache(scratch_directory / uuid.uuid4().hex)
        self._scratch_lock = FileLock(self._scratch.directory.with_suffix(".lock"), thread_local=False)
        self._workers: list[_Worker] = []
        self._server: ForkServer | None = None
        self._replies: _Replies = queue.SimpleQueue()

    def start_workers(self) -> None:
        if _CAN_FORK:
            self._ensure_server()
        while not _CAN_FORK and len(self._workers) < min(self.cores, _MAX_PRESTARTED_WORKERS):
            self._start_worker()

    def _start_worker(self) -> _Worker:
        process: ForkedProcess | subprocess.Popen[bytes]
        if _CAN_FORK:
            process = ForkedProcess(self._ensure_server())
        else:
            process = self._launch_module("stackyard.engine.worker", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._workers.append(_Worker(process, self._replies))
        return self._workers[-1]

    def _ensure_server(self) -> ForkServer:
        if self._server and self._server.process.poll() is not None:
            self._stop_server()
        self._server = self._server or ForkServer(self._launch_module)
        return self._server

    def _stop_server(self) -> None:
        if self._server:
            self._server.close()
        self._server = None

    def _launch_module(self, module: str, **streams: Any) -> subprocess.Popen[bytes]:
        if not self._scratch_lock.is_locked:
            for directory in (self._log_path.parent, self._scratch.directory.parent):
                directory.mkdir(parents=True, exist_ok=True)
            for directory in find_orphaned_directories(self._scratch.directory.parent):
                shutil.rmtree(directory, ignore_errors=True)
            self._scratch_lock.acquire()
        python_path = os.pathsep.join(filter(None, sys.path))
        environment = _WORKER_ENVIRONMENT | os.environ | ONE_THREAD | {"PYTHONPATH": python_path}
        command = [sys.executable, "-P", "-u", "-m", module, str(self._scratch.directory), *self._preloaded_modules]
        with self._log_path.open("ab") as log:
            return subprocess.Popen(command, stderr=log, env=environment, **streams)

    def submit(self, job: Job) -> None:
        worker = next((worker for worker in self._workers if worker.job_key is None), None) or self._start_worker()
        for key, load_value in job.shared.items():
            if not (self._scratch.directory / key).exists():
                self._scratch.put(key, load_value())
        worker.send_job(job)

    def wait(self, seconds: float) -> list[Outcome]:
        try:
            worker, outcome = self._replies.get(timeout=max(seconds, 0))
        except queue.Empty:
            return []
        key, worker.job_key = worker.job_key, None
        if outcome is None and worker in self._workers:
            self._workers.remove(worker)
            exit_code = worker.kill_process()
            hint = ", as happens when memory runs out" if exit_code == -9 else ""
            error = f"Its worker died with exit code {exit_code}{hint}. See {self._log_path}."
            outcome = Outcome(key or "", error=error, died=True)
        return [outcome] if key and outcome else []

    def cancel(self, key: str) -> None:
        for worker in [worker for worker in self._workers if worker.job_key == key]:
            self._workers.remove(worker)
            worker.kill_process()

    def close(self) -> None:
        while self._workers:
            self._workers.pop().kill_process()
        self._stop_server()
        _remove_directory(self._scratch.directory)
        self._scratch_lock.release()
        Path(self._scratch_lock.lock_file).unlink(missing_ok=True)


def _remove_directory(directory: Path) -> None:
    """Deleting a gigabyte takes about a second, so a large directory is left to a process that outlives the command."""
    if sum(path.stat().st_size for path in directory.glob("*")) < _LARGE_DIRECTORY_BYTES:
        shutil.rmtree(directory, ignore_errors=True)
    else:
        script = "import shutil, sys; shutil.rmtree(sys.argv[1], ignore_errors=True)"
        command = [sys.executable, "-I", "-S", "-c", script, str(directory)]
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def find_orphaned_directories(scratch_directory: Path) -> list[Path]:
    """Return the scratch directories of killed commands. A running command holds the lock of its directory."""
    directories = []
    for directory in scratch_directory.glob("*/"):
        with contextlib.suppress(Timeout), FileLock(directory.with_suffix(".lock"), blocking=False):
            directories.append(directory)
    return directories
