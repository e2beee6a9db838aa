"""Converts the records of an output directory from format 1 to format 2.

Every step leaves a converted file unchanged, so an interrupted migration is completed by the next command. The dataset
is adopted when the input is next read (`format_1_dataset`), and a member's models are converted when they are first
needed (`format_1_models`), since loading a model can run the user's code.
"""

import base64
import json
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

from stackyard import console
from stackyard.config.specs import Spec
from stackyard.migrations.format_1_bytecode import detect_python_version
from stackyard.migrations.format_1_stubs import load_stubs
from stackyard.store.bytecode import load_pickle_of_version
from stackyard.store.format import read_format, write_format
from stackyard.store.store import Store

_MEMBER_KEYS = {"label": "info", "labelled": "registered"}
_INFO_KEYS = {"marks": "flags"}
_RECIPE_KEYS = {"reach": "cascade_thresholds", "blind": "stop_on_inner_fold", "derived": "derived_key"}
_FIT_KEYS = {"stages": "best_iterations", "trained": "last_iteration", "rows": "row_count"}
_FIT_ARRAYS = {"held": "validation"}


def migrate_output(output: Path) -> None:
    """Convert `output` if it has format 1. Raise UserError if it has a newer format than this version reads."""
    store = Store(output)
    if not _needs_migration(store):
        return
    with store.get_lock("entry"):
        if not _needs_migration(store):  # Another command has just converted it.
            return
        console.print_message(f"Converting {output} from format 1 to format 2.")
        write_format(output, is_migrating=True)  # From here on, earlier versions refuse the directory.
        store.set_aside_format_1_pickles()
        store.state.write("format_1", {"related": (store.state.read("remembered") or {}).get("related") or None})
        convert_records(store)
        _record_derived_columns(store)
        write_format(output)


def _needs_migration(store: Store) -> bool:
    version = read_format(store.output)
    if version is not None:
        return version == 1
    # Without a readable marker, the records show the format.
    members = map(store.get_members, store.list_context_keys())
    with suppress(ValueError, KeyError, TypeError):
        paths = (repository.get_path(key) for repository in members for key in repository.list_keys())
        return any("label" in json.loads(path.read_bytes())["record"] for path in paths)
    return False


def convert_records(store: Store) -> None:
    """Convert the members, predictions, fits, plans and notebook objects. Submissions and studies need no change."""
    for members in map(store.get_members, store.list_context_keys()):
        for key in members.list_keys():
            if record := members.read(key):
                members.write(key, _convert_member(record))
    for plans in map(store.get_plans, store.list_plan_keys()):
        for key in plans.list_keys():
            if isinstance(record := plans.read(key), dict):
                plans.write(key, _convert_plan(record))
    for key in store.predictions.list_keys():
        if (arrays := store.predictions.read(key)) and "label" in arrays["record"]:
            store.predictions.write(key, _convert_member(arrays.pop("record")), **arrays)
    for key in store.fits.list_keys():
        if (arrays := store.fits.read(key)) and "held" in arrays:
            record = _rename_keys(arrays.pop("record"), _FIT_KEYS)
            store.fits.write(key, record, **_rename_keys(arrays, _FIT_ARRAYS))
    for key in store.objects.list_keys():
        if content := store.objects.read(key):
            store.objects.write(key, _convert_object(content))


def _record_derived_columns(store: Store) -> None:
    """Hash the derived columns of the cached dataset one by one, which format 1 did only for all of them together."""
    from stackyard.members.dataset_version import describe_columns

    for key in store.format_1_cache.list_keys():
        # Without this record, a member is eligible only while the hash of all derived columns is unchanged.
        with suppress(Exception):
            data = load_stubs(store.format_1_cache.read(key) or b"")
            if data.derived_key:
                record = describe_columns(data.train, data.test, data.schema, data.unusable)
                store.dataset_versions.write(data.derived_key, record)


def _rename_keys(record: Spec, names: dict[str, str]) -> Spec:
    return {names.get(key, key): value for key, value in record.items()}


def _convert_member(record: Spec) -> Spec:
    record = _rename_keys(record, _MEMBER_KEYS)
    recipe = record["recipe"] and _convert_recipe(record["recipe"])
    return record | {"info": _rename_keys(record["info"], _INFO_KEYS), "recipe": recipe}


def _convert_plan(record: Spec) -> Spec:
    return record | {
        part: [[_rename_keys(info, _INFO_KEYS), _convert_recipe(recipe)] for info, recipe in record[part]]
        for part in ("members", "started")
        if part in record
    }


def _convert_recipe(record: Spec) -> Spec:
    # The first releases kept an estimator's fixed seed in every bag, and did not record that.
    record = {"reseeds": False} | _rename_keys(record, _RECIPE_KEYS)
    return record | {"model": _convert_model(record["model"])}


def _convert_model(model: Spec) -> Spec:
    cost = dict(model["cost"])
    if "travel" in cost:
        cost |= {"boosted": True, "relative_rounds": cost.pop("travel")}
    return model | {"cost": cost, "margin": model["margin"] and _convert_model(model["margin"])}


class _VersionedPickle:
    def __init__(self, python_version: str, content: bytes) -> None:
        self.arguments = python_version, content

    def __reduce__(self) -> tuple[Any, ...]:
        return load_pickle_of_version, self.arguments


def _convert_object(encoded: bytes) -> bytes:
    """Wrap a pickle that holds bytecode so that only the Python version that wrote it loads it."""
    content = base64.b64decode(encoded)
    if load_pickle_of_version.__name__.encode() in content or not (version := detect_python_version(content)):
        return encoded
    return base64.b64encode(pickle.dumps(_VersionedPickle(version, content)))
