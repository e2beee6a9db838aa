"""Tracks the files that the user's code reads, so that editing one of them refits the members that used it.

A trace maps each file to its hash. The trace's name is part of the keys of the fits that ran under it, and those fits
add the files that they open. Once a file differs, the trace no longer applies and a new one is created.
"""

import glob
import os
import re
import secrets
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from typing import Any

from stackyard.digest import HASH_LENGTH, hash_file, hash_values
from stackyard.errors import UserError
from stackyard.keys import find_values
from stackyard.store.store import Store
from stackyard.usercode.loading import Sources, enable_imports, find_external_source, is_installed

TRACE = "_trace_"
FileDependencies = dict[str, str | None]
"""Hashes by glob pattern, relative to the competition directory if possible. None marks a file that the code writes."""

_SYSTEM_DIRECTORIES = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/share/", "/usr/lib/")
_FILE_EVENTS = ("open", "os.listdir", "os.scandir", "sqlite3.connect")
# Native libraries such as Polars and DuckDB raise no audit event, so file names in the code's strings count too.
_FILE_NAME = re.compile(r"[^\s'\"(),=]*\.(?:csv|tsv|jsonl?|parquet|pq|feather|arrow|ipc|h5|db|duckdb|xlsx|onnx|gz)\b")
_EDITED = "edited while in use"  # It equals no hash.
_access_logs: list[dict[str, bool]] = []  # Each maps a path to whether it was written.


def _record_access(event: str, arguments: tuple[Any, ...]) -> None:
    if _access_logs and event in _FILE_EVENTS and isinstance(arguments[0], str | bytes | os.PathLike):
        is_write = event == "open" and bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
        path = os.path.abspath(os.fsdecode(arguments[0]))
        for access_log in _access_logs:
            access_log[path] = access_log.get(path, False) or is_write


@cache
def _install_audit_hook() -> None:
    sys.addaudithook(_record_access)


@contextmanager
def run_user_code(sources: Sources, directory: Path, ignored: Sequence[Path] = ()) -> Iterator[FileDependencies]:
    """Import from `sources` and track file access. On exit, the mapping holds the files outside `ignored`."""
    if not sources:
        yield FileDependencies()
        return
    with enable_imports(sources, directory), track_file_access(directory, ignored) as dependencies:
        yield dependencies


@contextmanager
def track_file_access(directory: Path, ignored: Sequence[Path]) -> Iterator[FileDependencies]:
    dependencies, access_log, earlier_modules = FileDependencies(), dict[str, bool](), set(sys.modules)
    _install_audit_hook()
    _access_logs.append(access_log)
    try:
        yield dependencies
    finally:
        _access_logs.pop()
    access_log |= dict.fromkeys(filter(None, map(find_external_source, set(sys.modules) - earlier_modules)), False)
    import_directories = {os.path.abspath(path) for path in sys.path}  # An import lists these.
    for name, is_written in access_log.items():
        path = Path(name)
        if is_installed(name) or name.startswith(_SYSTEM_DIRECTORIES) or name in import_directories:
            continue
        if "__pycache__" in name or any(map(path.is_relative_to, ignored)):
            continue
        if path.is_relative_to(directory) or (path.exists() and not is_written):
            pattern = _make_pattern(path, directory)
            dependencies[pattern] = None if is_written else _hash_pattern(pattern, directory)


def is_unchanged(dependencies: FileDependencies, directory: Path) -> bool:
    return all(
        expected is None or expected == _hash_pattern(pattern, directory) for pattern, expected in dependencies.items()
    )


def _make_pattern(path: Path, directory: Path) -> str:
    return glob.escape(str(path.relative_to(directory) if path.is_relative_to(directory) else path))


def _hash_pattern(pattern: str, directory: Path) -> str:
    """Hash the environment variable `$NAME`, or the files and directory listings that `pattern` matches."""
    if pattern.startswith("$"):
        return hash_values(os.environ.get(pattern[1:]))
    paths = [directory / name for name in sorted(glob.glob(pattern, root_dir=directory))]
    return hash_values([hash_file(path) if path.is_file() else sorted(map(str, path.glob("*"))) for path in paths])


@dataclass
class FileDependencyTracker:
    store: Store
    directory: Path
    input_directory: Path
    _hashes: dict[str, str] = field(default_factory=dict)  # by pattern

    def get_current_trace(self, code_hash: str, strings: list[str]) -> str:
        """Return the name of the trace of `code_hash` that still applies, or create one from the code's `strings`."""
        hash_pattern = cache(lambda pattern: _hash_pattern(pattern, self.directory))
        with self.store.get_lock(f"trace-{code_hash}"):
            for name in self.store.traces.list_keys(f"{code_hash}-"):
                trace = self.store.traces.read(name)
                if trace is not None and all(value in (None, hash_pattern(key)) for key, value in trace.items()):
                    return name
            # The name is random, so that a trace that was lost cannot be recreated and serve stale fits.
            name = f"{code_hash}-{secrets.token_hex(HASH_LENGTH // 2)}"
            self.store.traces.write(name, {pattern: hash_pattern(pattern) for pattern in self._iter_patterns(strings)})
            return name

    def _iter_patterns(self, strings: list[str]) -> Iterator[str]:
        """Yield a pattern for each environment variable and each file that `strings` may name."""
        input_pattern = _make_pattern(self.input_directory, self.directory)
        for text in strings:
            if re.fullmatch(r"[A-Z][A-Z0-9_]+", text):
                yield f"${text}"
            for name in _FILE_NAME.findall(text[:2000]):
                pattern = re.sub(r"\{.*?\}|\*+|^/?(?=\.\w+$)", "*", name)  # A part of the name may be interpolated.
                yield from (pattern, os.path.join(input_pattern, os.path.basename(pattern)))

    def record_dependencies(self, spec: object, dependencies: FileDependencies) -> None:
        """Add `dependencies` to the trace of each piece of the user's code in `spec`."""
        if not dependencies:
            return
        for name in find_values(TRACE, spec):
            with self.store.get_lock(f"trace-{name.partition('-')[0]}"):
                if (trace := self.store.traces.read(name)) is not None:
                    self.store.traces.write(name, _merge_dependencies(trace, dependencies))

    @contextmanager
    def run_user_code(self, spec: object, sources: Sources) -> Iterator[None]:
        with run_user_code(sources, self.directory) as dependencies:
            yield
        self.record_dependencies(spec, dependencies)

    def require_unchanged(self, spec: object, member_name: str) -> None:
        for pattern, expected in self._iter_files(spec):
            if self._has_changed(pattern, expected):
                raise UserError(f"{pattern} has changed since {member_name} was trained. Put it back, or train again.")

    def find_changed_inputs(self, spec: object) -> list[str]:
        """Return the files of the input directory that the user's code in `spec` read, and that have changed since."""
        return [
            pattern
            for pattern, expected in self._iter_files(spec)
            if (self.directory / pattern).is_relative_to(self.input_directory) and self._has_changed(pattern, expected)
        ]

    def _iter_files(self, spec: object) -> Iterator[tuple[str, str]]:
        """Yield the files in the traces of `spec`, without the wildcards and variables that it may never have read."""
        for name in find_values(TRACE, spec):
            for pattern, expected in (self.store.traces.read(name) or {}).items():
                if expected is not None and "*" not in pattern and not pattern.startswith("$"):
                    yield pattern, expected

    def _has_changed(self, pattern: str, expected: str) -> bool:
        if pattern not in self._hashes:
            self._hashes[pattern] = _hash_pattern(pattern, self.directory)
        return self._hashes[pattern] != expected


def _merge_dependencies(trace: FileDependencies, dependencies: FileDependencies) -> FileDependencies:
    for pattern, file_hash in dependencies.items():
        if file_hash is None:  # The code writes this file, so no pattern that matches it would ever be unchanged.
            trace |= dict.fromkeys([pattern, *(other for other in trace if fnmatch(pattern, other))])
        elif trace.setdefault(pattern, file_hash) not in (None, file_hash):
            trace[pattern] = _EDITED
    return trace
