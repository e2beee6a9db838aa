"""The settings that an output directory remembers from one command to the next."""

from dataclasses import asdict, replace
from pathlib import Path

from stackyard import console
from stackyard.config.folds import FoldSettings
from stackyard.config.reading import ReadSettings
from stackyard.config.settings import Settings
from stackyard.config.specs import Spec
from stackyard.errors import format_values
from stackyard.io.tables import match_name
from stackyard.members.context import Context
from stackyard.schema.conversion import find_differences, to_plain
from stackyard.schema.editing import Statement, apply_edits, find_edits, get_value, remove_value
from stackyard.stages.naming import Overrides
from stackyard.stages.stated_schema import (
    SCHEMA_PATHS,
    TABLE_SETTINGS,
    StatedSchema,
    check_statement,
    read_new_edits,
    read_schema_file,
    write_schema_file,
)
from stackyard.store.store import Store

_SIMPLE_KEYS = ("metric", "target", "id", "weight", "group", "classes", "related", "keep")
_RECORD_KEYS = ("remembered", "remembered.copy")  # The record has a copy, since nothing else could restore it.
_FORGET, _REFRESH = "auto", "refresh"


class PersistedSettings:
    def __init__(self, store: Store, overrides: Overrides, project_directory: Path = Path()) -> None:
        self.store, self.overrides, self.project_directory = store, overrides, project_directory
        self.previous: Spec = next(filter(None, map(store.state.read, _RECORD_KEYS)), {})
        self.stated = StatedSchema()
        self._schema_file: str | None = None
        self._has_stated_metric = False
        self._remembered_drop: list[str] = self.previous.get("drop", [])

    def apply_settings(self, settings: Settings) -> Settings:
        """Return `settings` with the remembered ones filled in, and set `self.stated`."""
        remembered = self._load_stated_schema(settings)
        values = Spec()
        for key in _SIMPLE_KEYS:
            value = getattr(settings, key)
            is_forgotten = value in (_FORGET, [_FORGET]) or (value == [] and self.overrides.has_key(key))
            values[key] = None if is_forgotten else value or remembered.get(key)
        if values["metric"] and not settings.metric:
            values["metric"] = self.previous["found"]["metric"]  # An alias may since have changed its meaning.
        stated_metric = get_value(apply_edits(self.stated.file, self.stated.edits), SCHEMA_PATHS["metric"])
        self._has_stated_metric = bool(stated_metric and not values["metric"])
        values["metric"] = values["metric"] or stated_metric
        if settings.drop == [_FORGET] or (not settings.drop and self.overrides.has_key("drop")):
            values["drop"] = []
        else:
            values["drop"] = list(dict.fromkeys([*self._remembered_drop, *settings.drop]))
        for key, section_type in (("read", ReadSettings), ("cv", FoldSettings)):
            defaults = asdict(section_type())
            changed = {
                name: value
                for name, value in asdict(getattr(settings, key)).items()
                if value != defaults[name] or self.overrides.has_key(f"{key}.{name}")
            }
            is_reset = key == "cv" and (self.overrides.has_key("cv") or "kind" in changed)
            values[key] = section_type(**({} if is_reset else remembered.get(key, {})) | changed)
        return replace(settings, **values)

    def save_settings(self, context: Context, settings: Settings, is_inspection: bool, keeps_drop: bool) -> None:
        """Remember this command's settings, write output/schema.yaml, and print what changed."""
        data, previous = context.data, self.previous
        current = {key: getattr(settings, key) for key in _SIMPLE_KEYS}
        if self._has_stated_metric:
            current["metric"] = None
        current |= {"read": asdict(settings.read), "cv": asdict(settings.cv), "drop": self._remembered_drop}
        if keeps_drop and self.overrides.has_key("drop"):  # A column that a feature step makes is dropped only once.
            names = [*data.columns, *data.train_only_columns]
            current["drop"] = [name for name in data.schema.task.drop if match_name(name, names)]
        schema = replace(data.schema, task=replace(data.schema.task, drop=tuple(current["drop"])))
        current["found"] = {
            "metric": context.metric.name,
            "target": ", ".join(data.task.targets),
            "id": data.layout.id,
            "folds": context.folds.description,
            "weight": data.layout.weight or data.schema.task.weight or "none",
        }
        current["keys"] = {"data": data.key, "folds": context.folds.key}
        current["reading"] = {"schema": remove_value(to_plain(schema), "task.drop"), "files": data.file_hashes}
        stated = current["stated"] = {"path": self._schema_file, "file": self.stated.file, "edits": self.stated.edits}
        self._print_changes(settings, current)
        if is_inspection and current["weight"] != previous.get("weight") and self.overrides.has_key("weight"):
            console.print_message("inspect does not remember weight=. Give it again to the command that trains.")
            unweighted = {"weight": None, "found": current["found"] | {"weight": "none"}, "keys": None}
            current = previous | {"drop": current["drop"]} if previous else current | unweighted
        for key in _RECORD_KEYS:
            self.store.state.write(key, current | {"stated": stated})
        write_schema_file(self.store, schema)

    def _load_stated_schema(self, settings: Settings) -> Spec:
        """Set `self.stated`. Return the remembered settings, without those that a newer statement replaces."""
        if settings.schema == _FORGET:
            return self.previous
        before = self.previous.get("stated", {})
        name, file, edits = before.get("path"), {}, before.get("edits", {})
        new_edits = read_new_edits(self.store)
        is_new_file = settings.schema not in (None, _REFRESH)
        if is_new_file and settings.schema != name:
            name, edits = settings.schema, {}
        if name:
            path = self.project_directory / Path(name).expanduser()
            file = read_schema_file(path)
            check_statement(file, path)
            if path.resolve() == self.store.schema_path.resolve():  # It is about to be rewritten, so keep its content.
                name, file, new_edits = None, {}, file
        edits = apply_edits(edits, new_edits)

        news = apply_edits(file if is_new_file else find_edits(before.get("file", {}), file), new_edits)
        remembered = self.previous
        for key, path_in_schema in SCHEMA_PATHS.items():
            if _has_path(news, path_in_schema):
                remembered = remove_value(remembered, key)
            if self.overrides.has_key(key) and key not in ("related", "keep"):
                edits = remove_value(edits, path_in_schema)
        for key in TABLE_SETTINGS:
            if self.overrides.has_key(f"read.{key}"):
                tables = {name: remove_value(table or {}, key) for name, table in (edits.get("tables") or {}).items()}
                edits = edits | {"tables": tables}
        if _has_path(news, "task.drop"):
            drop = get_value(news, "task.drop") or []
            kept = [] if _has_path(new_edits, "task.drop") else self._remembered_drop
            self._remembered_drop = list(dict.fromkeys([*kept, *(drop if isinstance(drop, list) else [drop])]))

        origins = [name, f"the edits to {self.store.schema_path.name}" if edits else None]
        self._schema_file = name
        self.stated = StatedSchema(file, edits, " and ".join(filter(None, origins)), settings.schema == _REFRESH)
        return remembered

    def _print_changes(self, settings: Settings, current: Spec) -> None:
        previous = self.previous
        for key, value in current["found"].items():
            if previous and previous["found"][key] != value:
                console.print_message(f"Changed {key}: from {previous['found'][key]} to {value}.", "yellow")
        if remembered := [name for name in self._remembered_drop if name in settings.drop]:
            console.print_message(f"Left out by drop=: {format_values(remembered)}. 'drop=[]' forgets that.")
        if forgotten := [name for name in previous.get("drop", []) if name not in settings.drop]:
            console.print_message(f"Changed drop: {format_values(forgotten)} may be used again.", "yellow")
        if previous.get("keys") not in (None, current["keys"]):
            console.print_message(
                f"Changed since the last command: {_describe_changes(previous, current)}. The members that were made "
                "before are kept, and are listed again if you change it back.",
                "yellow",
            )


def _has_path(statement: Statement, path: str) -> bool:
    parent_path, _, key = path.rpartition(".")
    parent = get_value(statement, parent_path) if parent_path else statement
    return isinstance(parent, dict) and key in parent


def _describe_changes(previous: Spec, current: Spec) -> str:
    """Name the input files and settings that differ between two records, or else the keys of the schema that do."""
    after: Spec = current["reading"]
    before: Spec = previous.get("reading", after)
    changes = [f"the content of {name}" for name in find_differences(before["files"], after["files"])]
    for key in (*_SIMPLE_KEYS, "read", "cv"):
        changes += [f"{path}=" for path in find_differences(previous.get(key) or None, current[key] or None, key)]
    if not changes or previous.get("stated") != current.get("stated"):
        changes += [f"{path} in the schema" for path in find_differences(before["schema"], after["schema"])]
    return ", ".join(changes[:8]) + ", …" * (len(changes) > 8) or "the folds"
