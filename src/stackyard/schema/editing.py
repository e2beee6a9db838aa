"""Finds and merges partial schemas, held as plain dicts."""

from typing import Any

from stackyard.schema.schema import MAIN_TABLES

type Statement = dict[str, Any]
"""All or part of a schema, as parsed from YAML. A value of None leaves its key to inference."""

_INDIVISIBLE_KEYS = ("answers", "copied", "unpivot")


def find_edits(written: Statement, edited: Statement) -> Statement:
    """Return the part of `edited` that differs from `written`."""
    edits = _find_changed_values(written, edited)
    tables, edited_tables = edits.get("tables") or {}, edited.get("tables") or {}
    if not isinstance(tables, dict):
        return edits
    if "relationships" in edits or tables.keys() - set(MAIN_TABLES):  # Relationships refer to tables as inferred.
        side_tables = {name: table for name, table in edited_tables.items() if name not in MAIN_TABLES}
        edits |= {"relationships": edited.get("relationships"), "tables": tables | side_tables}
    return edits


def apply_edits(base: Statement, edits: Statement) -> Statement:
    """Return `base` with `edits` merged into it. A column that `edits` lists under a kind moves to that kind."""
    merged = dict(base)
    for key, value in edits.items():
        if not _are_divisible(key, base.get(key), value):
            merged[key] = value
        elif key == "columns":
            merged[key] = _group_columns(_get_kinds(base[key]) | _get_kinds(value))
        else:
            merged[key] = apply_edits(base[key], value)
    return merged


def get_value(statement: Statement, path: str) -> Any:
    """Return the value at the dotted `path`, or None."""
    value: Any = statement
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def set_value(statement: Statement, path: str, value: object) -> Statement:
    """Return a copy of `statement` with `value` at the dotted `path`."""
    key, _, rest = path.partition(".")
    return statement | {key: set_value(statement.get(key) or {}, rest, value) if rest else value}


def remove_value(statement: Statement, path: str) -> Statement:
    key, _, rest = path.partition(".")
    if not rest:
        return {name: value for name, value in statement.items() if name != key}
    if isinstance(statement.get(key), dict):
        return statement | {key: remove_value(statement[key], rest)}
    return statement


def _find_changed_values(before: Statement, after: Statement) -> Statement:
    edits = {}
    for key in before | after:
        old, new = before.get(key), after.get(key)
        if old == new:
            continue
        if not _are_divisible(key, old, new):
            edits[key] = new
        elif key == "columns":
            old_kinds = _get_kinds(old)
            moves = {
                name: kind for kind in after[key] for name in _as_list(after[key][kind]) if old_kinds.get(name) != kind
            }
            edits[key] = _group_columns(moves)
        else:
            edits[key] = _find_changed_values(before[key], after[key])
    return edits


def _are_divisible(key: str, first: object, second: object) -> bool:
    return isinstance(first, dict) and isinstance(second, dict) and key not in _INDIVISIBLE_KEYS


def _as_list(value: object) -> list[str]:
    if value is None:
        return []
    return list(map(str, value)) if isinstance(value, list) else [str(value)]


def _get_kinds(columns: Any) -> dict[str, str]:
    return {name: kind for kind, names in columns.items() for name in _as_list(names)}


def _group_columns(kinds: dict[str, str]) -> dict[str, list[str]]:
    return {kind: [name for name in kinds if kinds[name] == kind] for kind in dict.fromkeys(kinds.values())}
