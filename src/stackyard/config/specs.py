"""Untyped settings, and their conversion to the typed ones."""

from dataclasses import fields
from typing import Any

from stackyard.errors import UserError, require_choice

Spec = dict[str, Any]


def build_settings[T](settings_type: type[T], values: Spec, section: str) -> T:
    """Return the dataclass `settings_type` with `values`. An unknown key raises an error that names `section`."""
    for key in values:
        require_choice(f"{section} key", key, [field.name for field in fields(settings_type)])  # type: ignore[arg-type]
    return settings_type(**values)


def require_setting(condition: bool, message: str) -> None:
    if not condition:
        raise UserError(message)


def merge_specs(base: Spec, overlay: Spec) -> Spec:
    """Return `base` with the values of `overlay`. Nested mappings are merged."""
    merged = dict(base)
    for key, value in overlay.items():
        is_nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge_specs(base[key], value) if is_nested else value
    return merged
