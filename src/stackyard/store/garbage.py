"""Finds the files of the store that nothing refers to."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from stackyard.digest import is_hash
from stackyard.store.atomic import PARTIAL
from stackyard.store.store import TEMPORARY_PREFIX, Store


@dataclass
class References:
    """The keys that are in use."""

    members: set[str] = field(default_factory=set)  # of members: their predictions and scores
    models: set[str] = field(default_factory=set)  # fit and matrix keys: fits, models and pipelines
    objects: set[str] = field(default_factory=set)
    pseudo_labels: set[str] = field(default_factory=set)


def find_unreferenced_files(store: Store, references: References) -> Iterator[Path]:
    for repository, keys in (
        (store.fits, references.models),
        (store.models, references.models),
        (store.format_1_models, references.models),
        (store.predictions, references.members),
        (store.scores, references.members),
        (store.objects, references.objects),
        (store.pseudo_labels, references.pseudo_labels),
    ):
        if not repository.directory.is_symlink():  # Another output directory may share it.
            yield from (repository.get_path(key) for key in repository.list_keys() if _is_unreferenced(key, keys))


def _is_unreferenced(key: str, keys: set[str]) -> bool:
    """A file's key starts with the hash of its owner. Any other file is the user's."""
    owner = key.partition("-")[0]
    return is_hash(owner) and owner not in keys


def read_study_keys(store: Store) -> set[str]:
    """Return the fit and matrix keys that the trials of all studies recorded, without importing Optuna."""
    keys: set[str] = set()
    for path in store.list_study_paths():
        for line in path.read_bytes().splitlines():
            with suppress(ValueError, KeyError, TypeError):  # Most lines set no keys, and the last may be cut off.
                keys.update(json.loads(line)["user_attr"]["keys"])
    return keys


def find_temporary_files(store: Store) -> Iterator[Path]:
    """Yield the caches, and what killed commands left. No other command may be running."""
    yield from _list_entries(store.step_cache_directory, "*.bin")
    yield from _list_entries(store.bundles_directory, "*/")
    if "format_1_columns" in store.state:  # It has been converted.
        yield from _list_entries(store.format_1_cache.directory, "*.bin")
    yield from store.root.glob(f"{TEMPORARY_PREFIX}*")
    yield from store.root.rglob(f".*{PARTIAL}")
    # The workers of an idle notebook still hold the lock of their scratch directory.
    for path in _list_entries(store.scratch_directory, "*"):
        lock_path = path.with_suffix(".lock")
        if (path.is_dir() or path == lock_path) and not _is_locked(lock_path):
            yield path


def _is_locked(path: Path) -> bool:
    if not path.exists():
        return False
    with suppress(Timeout), FileLock(path, blocking=False):
        return False
    return True


def find_unused_extractions(store: Store, used_files: Iterable[Path]) -> set[Path]:
    """Return the directories of the extracted archive members other than `used_files`."""
    return set(_list_entries(store.archives_directory, "*/")) - {path.parent for path in used_files}


def remove_free_locks(store: Store) -> None:
    """Remove the lock files that no process holds. No other command may be running."""
    for path in _list_entries(store.locks_directory, "*"):
        if path.is_file() and not _is_locked(path):
            path.unlink(missing_ok=True)


def _list_entries(directory: Path, pattern: str) -> Iterable[Path]:
    if directory.is_symlink():  # Another output directory may share it.
        return []
    return list(directory.glob(pattern))
