"""Maps the classes that format 1 pickled to the current ones, by the tables in format_1_names/."""

import pkgutil
from functools import cache
from importlib import resources
from typing import Any

import yaml


def is_renamed(path: str) -> bool:
    return path in _load_names("classes")


def resolve_class(path: str) -> Any:
    """Return the class, or function, with which to unpickle what format 1 stored as `path`."""
    target = pkgutil.resolve_name(_load_names("classes").get(path, path))
    return _make_renaming_class(target) if isinstance(target, type) else target


@cache
def _load_names(section: str) -> dict[str, Any]:
    files = resources.files("stackyard.migrations").joinpath("format_1_names").iterdir()
    return {old: new for file in files for old, new in yaml.safe_load(file.read_bytes())[section].items()}


@cache
def _make_renaming_class(current: type) -> type:
    """Return a subclass whose instances rename their attributes when unpickled, and then become a `current`."""
    names: dict[str, str] = {}
    for base in reversed(current.__mro__):
        names |= _load_names("attributes").get(f"{base.__module__}.{base.__name__}", {})
    if not names:
        return current

    def set_state(self: Any, state: dict[str, Any]) -> None:
        object.__setattr__(self, "__class__", current)
        restore_state = getattr(self, "__setstate__", vars(self).update)
        restore_state({names.get(name, name): value for name, value in state.items()})

    return type(current.__name__, (current,), {"__setstate__": set_state})
