"""What the user has stated about relationships, in a schema file and in the `related.*` overrides."""

import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import yaml

from stackyard.errors import UserError, make_unknown_error, require_choice
from stackyard.schema.conversion import from_plain
from stackyard.schema.relationships import Relationship

type Entry = dict[str, object]
"""The fields of a `Relationship` that are stated, as plain values. With `evidence`, the others take their defaults."""

_DISABLED = ("none", False)


@dataclass
class Statements:
    entries: list[Entry]
    overrides: dict[str, Entry | None]  # by pattern; None leaves a table out
    is_closed: bool  # whether the entries are the only relationships, as in a schema that a run wrote
    used_patterns: set[str] = field(default_factory=set)

    def is_disabled(self, *names: str) -> bool:
        return any(override is None for override in self._match_overrides(names))

    def get_entries(self, table: str) -> list[Entry]:
        """Return the entries for `table` with the overrides applied. If there is none, return the overrides alone."""
        entries = [entry for entry in self.entries if entry["table"] == table]
        if not entries and (not self.is_closed or any(self._match_overrides([table]))):
            entries = [{"table": table}]
        return [self.apply_overrides(entry, str(entry.get("name", table))) for entry in entries]

    def apply_overrides(self, entry: Entry, name: str) -> Entry:
        for override in filter(None, self._match_overrides([name, str(entry["table"])])):
            changed = {key for key, value in override.items() if entry.get(key) != value}
            if changed & {"key", "parent"} and "evidence" in entry:  # The rest was inferred for another key.
                entry = {key: entry[key] for key in ("name", "table") if key in entry}
            elif changed & {"time", "cutoff"} and "evidence" in entry:
                entry = {key: entry[key] for key in ("name", "table", "key", "parent") if key in entry}
            entry = entry | override
        return entry

    def require_patterns_used(self, names: Iterable[str]) -> None:
        for pattern in self.overrides.keys() - self.used_patterns:
            raise make_unknown_error("side table for related=", pattern, names)

    def _match_overrides(self, names: Iterable[str]) -> list[Entry | None]:
        names = list(names)
        patterns = [pattern for pattern in self.overrides if any(fnmatchcase(name, pattern) for name in names)]
        self.used_patterns.update(patterns)
        return [self.overrides[pattern] for pattern in patterns]


def parse_statements(stated: list[Entry] | None, related: object, tables: Iterable[str]) -> Statements:
    if related is not None and not isinstance(related, Mapping):
        raise UserError(
            f"related= takes none, auto, or changes to a table, as in 'related.visits.key=[patient]'; got {related!r}."
        )
    entries = []
    for entry in stated or ():
        entry = dict(entry)
        if "key" in entry:
            entry["key"] = _parse_key(entry["key"])
        if entry.get("time") == "none":
            entry["time"] = None
        require_choice("side table for a relationship named", convert_entry(entry).table, tables)
        entries.append(entry)
    overrides = {str(pattern): _parse_override(str(pattern), value) for pattern, value in (related or {}).items()}
    return Statements(entries, overrides, stated == [] or any("evidence" in entry for entry in entries))


def convert_entry(entry: Entry) -> Relationship:
    return from_plain(Relationship, {"name": entry.get("table", ""), "key": {}} | entry, "relationships")


def _parse_override(pattern: str, value: object) -> Entry | None:
    if value in _DISABLED:
        return None
    if not isinstance(value, Mapping):
        raise UserError(
            f"related.{pattern}= takes none; got {value!r}. To name a key: 'related.{pattern}.key=[COLUMN]'"
        )
    override = dict(value)
    for key in override:
        require_choice(f"key of related.{pattern}", key, ["key", "time", "parent", "known_in_advance"])
    if "key" in override:
        override["key"] = _parse_key(override["key"])
    if override.get("time", "") in (None, *_DISABLED):
        override |= {"time": None, "cutoff": None}
    elif isinstance(override.get("time"), list):
        override |= dict(zip(("time", "cutoff"), override["time"], strict=False))
    return override


def _parse_key(key: object) -> dict[str, str]:
    if isinstance(key, Mapping):
        return {str(name): str(parent_name) for name, parent_name in key.items()}
    return {str(name): str(name) for name in (key if isinstance(key, list) else [key])}


def format_choice(relationship: Relationship) -> str:
    """Return the entry of a schema file that states the key of `relationship`, and the equivalent override."""
    entry: Entry = {"table": relationship.table, "key": relationship.key}
    if relationship.parent:
        entry["parent"] = relationship.parent
    text = "- " + yaml.safe_dump(entry, default_flow_style=True, sort_keys=False, allow_unicode=True, width=999).strip()
    if all(re.fullmatch(r"[A-Za-z_][\w. ]*", name, re.ASCII) for pair in relationship.key.items() for name in pair):
        pairs = ",".join(f"{name}:{parent_name}" for name, parent_name in relationship.key.items())
        text += f"  # or {shlex.quote(f'related.{relationship.table}.key={{{pairs}}}')}"
    return text
