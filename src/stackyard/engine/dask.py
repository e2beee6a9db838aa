"""Runs the same jobs on a Dask cluster. Nothing assumes a shared disk."""

import contextlib
import logging
import threading
import time
import uuid
from pathlib import Path
from typing import Any

from stackyard.engine.jobs import Engine, Job, Outcome, execute_job, preload_modules
from stackyard.engine.machine import ONE_THREAD
from stackyard.engine.scratch import ScratchCache
from stackyard.errors import UserError

# The user's modules and the libraries' thread counts belong to the whole process.
_ONE_JOB_PER_PROCESS = threading.Lock()
_LOCAL_CLUSTER = {
    "distributed.worker.multiprocessing-method": "loky",  # `spawn` would run the user's script again in each worker.
    "distributed.scheduler.active-memory-manager.start": False,  # It would drop the replicas of scattered data.
}


def _run_job(session: str, key: str, function: str, shared: dict[str, Any], argument: Any) -> Outcome:
    from distributed import get_worker
    from threadpoolctl import threadpool_limits

    scratch = ScratchCache(Path(get_worker().local_directory) / session)
    with _ONE_JOB_PER_PROCESS, threadpool_limits(1):
        return execute_job(key, function, scratch, lambda name: shared[name].value, 1, argument.value)


def _remove_scratch_directory(session: str, dask_worker: Any) -> None:
    import shutil

    shutil.rmtree(Path(dask_worker.local_directory) / session, ignore_errors=True)


class _Opaque:
    """Wraps a value, so that Dask does not traverse it in search of futures."""

    def __init__(self, value: Any) -> None:
        self.value = value


class DaskEngine(Engine):
    def __init__(self, address: str | None, workers: int, preloaded_modules: list[str]) -> None:
        self._address, self._worker_count, self._preloaded_modules = address, workers, preloaded_modules
        self.shares_memory = address is None
        self._session = f"stackyard-{uuid.uuid4().hex}"
        self._client: Any = None
        self._scattered: dict[str, Any] = {}
        self._running: dict[str, Any] = {}
        self._worker_count_cache = (0.0, 1)
        self._config_stack = contextlib.ExitStack()

    @property
    def client(self) -> Any:
        if self._client is None:
            try:
                import dask
                from distributed import Client
            except ImportError:
                raise UserError("engine=dask needs the extra 'dask': run `make install EXTRAS=dask`.") from None
            logging.getLogger("distributed").setLevel(logging.CRITICAL)
            local_options = {
                "n_workers": self._worker_count,
                "threads_per_worker": 1,
                "host": "127.0.0.1",
                "env": ONE_THREAD,
            }
            local_options["memory_limit"] = 0  # The scheduler budgets all of the memory, which one large fit may need.
            if not self._address:
                import loky  # noqa: F401

                self._config_stack.enter_context(dask.config.set(_LOCAL_CLUSTER))
            quiet_options = {
                "dashboard_address": None,
                "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
                "silence_logs": logging.CRITICAL,
            }
            try:
                options = {"address": self._address, "timeout": 10} if self._address else local_options | quiet_options
                self._client = Client(set_as_default=False, **options)
                self._client.wait_for_workers(1, timeout=60)
                self._client.run(
                    preload_modules, self._preloaded_modules
                )  # `threadpool_limits` finds only loaded libraries.
            except (OSError, ValueError, ImportError) as error:
                raise UserError(
                    f"Cannot use the Dask cluster at {self._address or 'this machine'}: {error}\n"
                    "Check engine.address, and that its workers are running and have stackyard installed."
                ) from None
        return self._client

    @property
    def cores(self) -> int:  # type: ignore[override]
        if self._address is None:
            return self._worker_count
        if time.monotonic() > self._worker_count_cache[0]:  # Workers may join or leave.
            self._worker_count_cache = (time.monotonic() + 2, max(len(self.client.nthreads()), 1))
        return self._worker_count_cache[1]

    def submit(self, job: Job) -> None:
        for key, load in job.shared.items():
            if key not in self._scattered or self._scattered[key].status != "finished":
                self._scattered[key] = self.client.scatter(_Opaque(load()), broadcast=True, hash=False)
        shared = {key: self._scattered[key] for key in job.shared}
        self._running[job.key] = self.client.submit(
            _run_job, self._session, job.key, job.function, shared, _Opaque(job.argument), pure=False
        )

    def wait(self, seconds: float) -> list[Outcome]:
        deadline = time.monotonic() + seconds
        while (
            not (finished_keys := [key for key, future in self._running.items() if future.done()])
            and time.monotonic() < deadline
        ):
            time.sleep(0.005)
        return [self._get_outcome(key, self._running.pop(key)) for key in finished_keys]

    def _get_outcome(self, key: str, future: Any) -> Outcome:
        try:
            outcome: Outcome = future.result()
        except Exception as error:  # Dask has already tried the job again on other workers.
            return Outcome(key, error=f"Its Dask worker was lost: {type(error).__name__}: {error}", died=True)
        return outcome

    def cancel(self, key: str) -> None:
        future = self._running.pop(key)
        if self._address is None:  # Dask cannot stop a running task. Workers that we started can be restarted.
            busy_workers = [worker for worker, tasks in self.client.processing().items() if future.key in tasks]
            future.cancel()
            self.client.restart_workers(busy_workers, raise_for_error=False)
        future.cancel()

    def close(self) -> None:
        if self._client is not None:
            if self._address and self._client.status == "running":
                self._client.run(_remove_scratch_directory, self._session, on_error="ignore")
            self._client.close()
        self._config_stack.close()
