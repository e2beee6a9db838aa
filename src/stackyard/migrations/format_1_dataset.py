"""Keeps the derived columns and the links on which the members of a format-1 output directory were made."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from stackyard.dataset.competition import Competition
from stackyard.errors import UserError
from stackyard.io.input_files import InputFiles
from stackyard.migrations.format_1_relationships import convert_column_derivers, convert_related
from stackyard.migrations.format_1_stubs import Stub, load_stubs
from stackyard.schema.conversion import from_plain, to_plain
from stackyard.schema.schema import MAIN_TABLES, TRAIN, Schema
from stackyard.schema.tables import TableSchema
from stackyard.store.store import Store

type Reading = tuple[Schema, str, tuple[str, ...]]
"""A schema, the key of its data, and the notes that describe it."""


@dataclass(frozen=True)
class _Format1Columns:
    data_keys: tuple[str, ...]  # of the main table, under each reading that format 1 tried
    derived_key: str
    schema: Schema  # only the derivations of train, the side tables and the relationships
    notes: tuple[str, ...]


def keep_format_1_columns(
    store: Store,
    reading: Reading | None,
    inferred: Competition,
    inputs: InputFiles,
    load: Callable[[Schema], Competition],
    related_setting: object,
) -> Reading | None:
    """Return `reading`, or else the reading of `inferred`, with format 1's derived columns and links.

    Return `reading` unchanged if the main table or `related=` differs from format 1's, or if inference agrees with it.
    """
    schema, data_key, notes = reading or (inferred.schema, inferred.key, ())
    old = _load_columns(store, inputs)
    if old is None or data_key not in old.data_keys or old.derived_key == inferred.derived_key:
        return reading
    if (related_setting or None) != (store.state.read("format_1") or {}).get("related"):
        return reading
    old_train = old.schema.tables[TRAIN]
    tables = {name: table for name, table in schema.tables.items() if name in MAIN_TABLES} | old.schema.side_tables
    tables[TRAIN] = replace(tables[TRAIN], dates=old_train.dates, derived=old_train.derived)
    schema = replace(schema, tables=tables, relationships=old.schema.relationships, excluded_features=())
    try:
        load(schema)
    except UserError:  # A side table is gone, so its members cannot be used anyway.
        return reading
    return schema, data_key, (*old.notes, *(note for note in notes if note.startswith("This output/")))


def _load_columns(store: Store, inputs: InputFiles) -> _Format1Columns | None:
    """Convert format 1's cached dataset once. Return None if there is none that this user can load."""
    if record := store.state.read("format_1_columns"):
        return from_plain(_Format1Columns, record)
    for key in store.format_1_cache.list_keys():
        with suppress(Exception):  # It is another user's, or from newer libraries.
            columns = _convert_columns(load_stubs(store.format_1_cache.read(key) or b""), inputs)
            store.state.write("format_1_columns", to_plain(columns))
            return columns
    return None


def _convert_columns(data: Stub, inputs: InputFiles) -> _Format1Columns:
    dates, derived = convert_column_derivers(data.meanings)
    schema = Schema(tables={TRAIN: TableSchema(dates=dates, derived=derived)}, relationships=())
    if data.related:
        side_tables = convert_related(data.related, inputs)
        schema = Schema(tables=schema.tables | side_tables.tables, relationships=side_tables.relationships)
    data_keys = tuple(filter(None, [data.key, data.swapped_key, *data.earlier_keys]))
    return _Format1Columns(data_keys, data.derived_key, schema, tuple(data.notes))
