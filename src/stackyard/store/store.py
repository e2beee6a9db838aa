"""The layout of an output directory. No module outside this package builds a path in it."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from stackyard import console
from stackyard.store.format import write_format
from stackyard.store.repositories import ArrayRepository, PickleRepository, RecordRepository, Repository

TEMPORARY_PREFIX = ".predict"


class Store:
    def __init__(self, output: Path) -> None:
        self.output = output
        self.root = root = output / "store"
        self._reported_paths: set[Path] = set()

        self.fits = self._open(ArrayRepository, "fits")
        self.predictions = self._open(ArrayRepository, "predictions")
        self.folds = self._open(ArrayRepository, "folds")
        self.pseudo_labels = self._open(ArrayRepository, "pseudo")
        self.models = self._open(PickleRepository, "models")  # fitted models and feature pipelines
        self.objects = self._open(PickleRepository, "objects")  # objects that were defined in a notebook
        self.dataset_cache = self._open(PickleRepository, "cache")
        self.schemas = self._open(RecordRepository, "schemas")
        self.dataset_versions = self._open(RecordRepository, "datasets")
        self.scores = self._open(RecordRepository, "scores")  # A key starts with the key of its member.
        self.checks = self._open(RecordRepository, "checks")  # small results that can be computed again
        self.submissions = self._open(RecordRepository, "submissions")
        self.traces = self._open(RecordRepository, "traces")
        self.state = self._open(RecordRepository, "")  # persisted settings, and the index of the views

        # The pickles of format 1 stay here until they are converted.
        self.format_1_models = PickleRepository(root / "format_1", "models", self.report_damage)
        self.format_1_cache = PickleRepository(root / "format_1", "cache", self.report_damage)

        self.scratch_directory = root / "scratch"
        self.archives_directory = root / "unzipped"
        self.step_cache_directory = root / "steps"
        self.bundles_directory = root / "bundles"
        self.locks_directory = root / "locks"

        self.schema_path = output / "schema.yaml"
        self.leaderboard_path = output / "leaderboard.csv"
        self.submission_path = output / "submission.csv"
        self.predicted_path = output / "predicted.csv"
        self.report_path = output / "report.html"
        self.bundle_path = output / "bundle.bin"
        self.log_path = output / "logs" / "stackyard.log"
        self.worker_log_path = output / "logs" / "workers.log"
        self.export_directory = output / "export"
        self.views_directory = output / "predictions"
        self.studies_directory = output / "studies"
        self.submissions_directory = output / "submissions"

    def _open[R: Repository](self, repository_type: type[R], name: str) -> R:
        return repository_type(self.root, name, self.report_damage)

    def get_members(self, context_key: str) -> RecordRepository:
        return self._open(RecordRepository, f"members/{context_key}")

    def list_context_keys(self) -> list[str]:
        """Return the key of each combination of data and folds on which members were made."""
        return sorted(path.name for path in self.root.glob("members/*/"))

    def get_plans(self, plan_key: str) -> RecordRepository:
        return self._open(RecordRepository, f"plans/{plan_key}")

    def list_plan_keys(self) -> list[str]:
        directory = self.root / "plans"
        return sorted({path.parent.relative_to(directory).as_posix() for path in directory.rglob("*.json")})

    def get_bundle_store(self, checksum: str) -> "Store":
        """Return the store into which the bundle with `checksum` is extracted."""
        return Store(self.bundles_directory / checksum[:16])

    def get_study_path(self, name: str) -> Path:
        return self.studies_directory / f"{name}.log"

    def list_study_paths(self) -> list[Path]:
        """Return the journals of all studies, least recently modified first."""
        return sorted(self.studies_directory.glob("*.log"), key=lambda path: path.stat().st_mtime)

    def get_view_directory(self, member_name: str) -> Path:
        return self.views_directory / member_name

    def get_experiment_path(self, name: str) -> Path:
        return self.output / "conf" / "experiment" / f"{name}.yaml"

    def get_final_path(self, number: int) -> Path:
        return self.output / f"final_{number}.csv"

    def get_submission_copy_path(self, number: int, member_name: str) -> Path:
        return self.submissions_directory / f"{number:04}-{member_name}.csv"

    def get_next_submission_number(self) -> int:
        """Return a number that no record and no stored file has, even a damaged one."""
        names = [*self.submissions.list_keys(), *(path.name for path in self.submissions_directory.glob("*-*"))]
        numbers = (name.partition("-")[0] for name in names)
        return 1 + max((int(number) for number in numbers if number.isdecimal()), default=0)

    def set_aside_format_1_pickles(self) -> None:
        for current, old in ((self.models, self.format_1_models), (self.dataset_cache, self.format_1_cache)):
            if current.directory.exists() and not old.directory.exists():
                old.directory.parent.mkdir(exist_ok=True)
                current.directory.rename(old.directory)

    @contextmanager
    def open_scratch_directory(self) -> Iterator[Path]:
        """Create a temporary directory. If the process is killed, `clean` removes it."""
        self.root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.root, prefix=TEMPORARY_PREFIX, ignore_cleanup_errors=True) as name:
            yield Path(name)

    @contextmanager
    def open_for_command(self) -> Iterator[None]:
        """Write the format marker, hold a lock that excludes `clean`, and log to a file."""
        write_format(self.output)
        self.log_path.parent.mkdir(exist_ok=True)
        handler = logging.FileHandler(self.log_path, encoding="utf-8")
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        logging.raiseExceptions = False  # A full disk is reported once, by the write that matters.
        number = 0
        with self.get_lock("entry"):
            while not (command_lock := self.try_lock(f"command-{number}")):
                number += 1
        console.log.addHandler(handler)
        try:
            yield
        finally:
            console.log.removeHandler(handler)
            command_lock.release()
            with suppress(OSError):
                handler.close()

    def count_running_commands(self) -> int:
        return sum(self.is_locked(path.name) for path in self.locks_directory.glob("command-*"))

    def get_lock(self, name: str) -> BaseFileLock:
        """Return a lock that the operating system releases when its process exits."""
        self.locks_directory.mkdir(parents=True, exist_ok=True)
        return FileLock(self.locks_directory / name, thread_local=False)

    def try_lock(self, name: str) -> BaseFileLock | None:
        lock = self.get_lock(name)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return None
        return lock

    def is_locked(self, name: str) -> bool:
        if lock := self.try_lock(name):
            lock.release()
        return lock is None

    def report_damage(self, path: Path) -> None:
        if path not in self._reported_paths:
            self._reported_paths.add(path)
            console.print_warning(
                f"{path} is damaged. It is made again by the next command that trains it, or by `stackyard repair`."
            )
