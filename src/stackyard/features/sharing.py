"""Caches the expensive parts of feature steps across members and folds."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import joblib

from stackyard.keys import get_code_versions

type ResultCache = Callable[[str, Callable[[], Any]], Any]
"""`cache(key, compute)` returns the value stored under `key`, and calls `compute` if there is none."""

_active_cache: ContextVar[ResultCache | None] = ContextVar("active_cache", default=None)


@contextmanager
def enable_result_sharing(cache: ResultCache) -> Iterator[None]:
    """Make `call_cached` use `cache` within the context."""
    token = _active_cache.set(cache)
    try:
        yield
    finally:
        _active_cache.reset(token)


def get_cache_directory() -> Path | None:
    """Return the directory in which a step may store files for later commands, or None if there is none."""
    step_cache = getattr(_active_cache.get(), "cache", None)
    return step_cache.directory if step_cache else None


def call_cached[T](function: Callable[..., T], *arguments: object) -> T:
    """Call the pure `function`. The cache key covers all `arguments`, so no fold receives another fold's result."""
    cache = _active_cache.get()
    if cache is None:
        return function(*arguments)
    key = joblib.hash((get_code_versions({function.__module__, "scikit-learn"}), function, arguments), "sha1")
    result: T = cache(key, lambda: function(*arguments))
    return result
