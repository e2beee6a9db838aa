"""The part of the schema that the user states: in schema=FILE, in overrides, and by editing output/schema.yaml."""

from dataclasses import dataclass, field
from pathlib import Path

from stackyard import console
from stackyard.config.reading import ReadSettings
from stackyard.config.settings import Settings
from stackyard.digest import hash_values
from stackyard.errors import UserError, format_values
from stackyard.schema.conversion import find_differences, format_yaml, from_plain, parse_yaml
from stackyard.schema.editing import Statement, apply_edits, find_edits, get_value, remove_value, set_value
from stackyard.schema.schema import SAMPLE, TEST, TRAIN, Schema
from stackyard.store.atomic import write_bytes
from stackyard.store.store import Store

SCHEMA_PATHS = {
    "metric": "task.metric",
    "target": "task.targets",
    "classes": "task.classes",
    "weight": "task.weight",
    "group": "task.group",
    "id": "submission.test_id",
    "related": "relationships",
    "keep": "excluded_features",
    **{f"read.{role}": f"tables.{role}.files" for role in (TRAIN, TEST, SAMPLE)},
    "cv.time": "time.columns",
    **{f"cv.{key}": f"time.{key}" for key in ("series", "horizon", "gap")},
}
"""The part of the schema that each setting edits."""

TABLE_SETTINGS = ("encoding", "decimal", "dayfirst")
"""The settings under `read` that apply to every table."""

_DEPENDENT_PATHS = {  # What a schema file says here holds only for its own value of the setting.
    "target": ("task.classes", "task.train_only", "submission.answers"),
    "classes": ("submission.answers",),
    "metric": ("submission.answers",),
    "weight": (),
    "group": (),
    "id": ("submission", "task.train_only"),
}
_WRITTEN_KEY = "written_schema"
_HEADER = """\
# How the competition is read. Edit this file to correct it: the next command adopts and remembers your changes.
# A key that you remove is inferred again, and schema=auto forgets all changes. A copy is valid as schema=FILE.
"""


@dataclass(frozen=True)
class StatedSchema:
    file: Statement = field(default_factory=dict)
    edits: Statement = field(default_factory=dict)  # made to output/schema.yaml
    origin: str = ""  # names the file and the edits in messages
    refresh: bool = False  # whether a stored reading is replaced by a newly inferred one

    def apply_overrides(self, settings: Settings) -> Statement:
        """Return `file`, changed by `settings` and then by `edits`."""
        statement = self.file
        for key, dependent_paths in _DEPENDENT_PATHS.items():
            value, stated_value = getattr(settings, key), get_value(statement, SCHEMA_PATHS[key])
            if value and value not in (stated_value, [stated_value]):
                for path in dependent_paths if stated_value or key == "id" else dependent_paths[-1:]:
                    statement = remove_value(statement, path)
                statement = set_value(statement, SCHEMA_PATHS[key], value)
        tables = dict(statement.get("tables") or {})
        for role in (TRAIN, TEST, SAMPLE):
            name = getattr(settings.read, role)
            if name and get_value(tables, f"{role}.files") not in (name, [name]):
                tables[role] = {"files": [name]}
        overridden = [key for key in TABLE_SETTINGS if getattr(settings.read, key) != getattr(ReadSettings(), key)]
        for name, table in tables.items():
            tables[name] = {key: value for key, value in (table or {}).items() if key not in overridden}
        statement = apply_edits(statement | {"tables": tables}, self.edits)
        return set_value(statement, "task.drop", list(settings.drop))


def read_schema_file(path: Path) -> Statement:
    """Parse all or part of a schema."""
    try:
        return parse_yaml(path.read_text(encoding="utf-8-sig"), str(path))
    except (OSError, UnicodeError) as error:
        raise UserError(f"The schema {path} cannot be read: {error}. schema=auto forgets it.") from None


def check_statement(statement: Statement, source: object) -> None:
    """Raise a UserError for an unknown key or a value of the wrong type. Relationships are checked with the data."""
    try:
        from_plain(Schema, remove_value(statement, "relationships"))
    except UserError as error:
        raise UserError(f"{source}: {error}\nCorrect the file, or forget it with schema=auto.") from None


def read_new_edits(store: Store) -> Statement:
    """Return the changes that were made to output/schema.yaml since it was written."""
    with store.get_lock(_WRITTEN_KEY):
        if not store.schema_path.is_file():
            return {}
        written_texts = store.state.read(_WRITTEN_KEY) or [""]
        if store.schema_path.read_bytes() in (text.encode() for text in written_texts):
            return {}
        edited = read_schema_file(store.schema_path)
        if written_texts == [""] and hash_values(edited).encode() in store.schema_path.read_bytes():
            return {}  # The store was deleted, and the checksum shows that the file is as it was written.
    written = parse_yaml(written_texts[0], "The written schema")
    edits = find_edits(written, edited)
    check_statement(edits, store.schema_path)
    if edits:
        paths = format_values(find_differences(written, edited))
        console.print_message(f"Using the edits to {store.schema_path.name}: {paths}. schema=auto forgets them.")
    return edits


def write_schema_file(store: Store, schema: Schema) -> None:
    body = format_yaml(schema)
    text = f"{_HEADER}# Checksum as written: {hash_values(parse_yaml(body, 'The schema'))}\n{body}"
    with store.get_lock(_WRITTEN_KEY):
        written_texts = store.state.read(_WRITTEN_KEY) or []
        if written_texts != [text]:  # If the command is killed before the file is replaced, both texts are its own.
            store.state.write(_WRITTEN_KEY, [*written_texts[:1], text])
        write_bytes(store.schema_path, text.encode())
        store.state.write(_WRITTEN_KEY, [text])
