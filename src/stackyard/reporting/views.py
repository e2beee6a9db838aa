"""The files in output/ that people read. They are rebuilt from the store, and never read back."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

import pandas as pd

from stackyard import console
from stackyard.digest import hash_values
from stackyard.errors import UserError
from stackyard.members.context import Context
from stackyard.members.registry import DamagedError, Member
from stackyard.reporting.configs import format_experiment
from stackyard.reporting.differences import build_annotated_leaderboard
from stackyard.store.atomic import write_bytes
from stackyard.usercode.loading import OBJECT

_INDEX_KEY = "views"


class _View(TypedDict):
    """The entry of one member's directory in the index of the views."""

    key: str  # changes whenever the content of the files does
    files: dict[str, int]  # the CRC-32 of each file that was written


def build_prediction_frames(context: Context, member: Member) -> dict[str, pd.DataFrame]:
    """Return the `oof` and `test` predictions that `member` has, on the target's scale and with the id first."""
    data, predictions = context.data, context.members.get_predictions(member)
    arrays = {}
    if member.scored:
        arrays["oof"] = data.train_ids, predictions.mean_oof
    if data.has_test:
        arrays["test"] = data.test_ids, predictions.test
    frames = {}
    for kind, (ids, values) in arrays.items():
        frames[kind] = pd.DataFrame(data.task.to_user_scale(values), columns=data.task.outputs)
        frames[kind].insert(0, data.layout.id, ids)
    return frames


def join_predictions(context: Context, kind: str, names: Sequence[str]) -> pd.DataFrame:
    """Return the `oof` or `test` predictions of the members `names`, or of all, side by side and indexed by id."""
    members = {name: context.members.get_by_name(name) for name in names} or context.members.get_current()
    frames = {
        name: frame.set_index(context.data.layout.id)
        for name, member in members.items()
        if (frame := build_prediction_frames(context, member).get(kind)) is not None
    }
    if not frames:
        raise UserError(f"There are no {kind} predictions to show. Train some members first.")
    if len(names) == 1:
        return frames[names[0]]
    joined = pd.concat(frames, axis=1)
    if len(context.data.task.outputs) == 1:
        return joined.droplevel(1, axis=1)
    return joined


def write_experiment(context: Context, member: Member, name: str) -> None:
    """Write the file with which `experiment=NAME` reproduces `member`."""
    write_bytes(context.store.get_experiment_path(name), format_experiment(member))


def refresh_views(context: Context) -> pd.DataFrame:
    """Update leaderboard.csv and predictions/ to the current members, and return the leaderboard."""
    store = context.store
    with store.get_lock("views"):
        leaderboard = build_annotated_leaderboard(context)
        write_bytes(store.leaderboard_path, leaderboard.to_csv(index=False, lineterminator="\n").encode())
        old_views: dict[str, _View] = store.state.read(_INDEX_KEY) or {}
        current = context.members.get_current()
        new_views = {name: _write_view(context, member, old_views.get(name)) for name, member in current.items()}
        for name, view in old_views.items():
            for file in view["files"]:
                if name not in new_views or file not in new_views[name]["files"]:
                    _remove_file(store.get_view_directory(name) / file, store.views_directory)
        store.state.write(_INDEX_KEY, new_views)
    return leaderboard


def _write_view(context: Context, member: Member, old_view: _View | None) -> _View:
    directory = context.store.get_view_directory(member.name)
    # `rename` changes the names in a config, and leaves the member's key.
    key = hash_values(member.key, member.info.inputs, member.recipe and member.recipe.pseudo)
    view = _View(key="", files={})
    if old_view and old_view["key"] == key:
        view = old_view
        changed = [file for file, checksum in view["files"].items() if _compute_checksum(directory / file) != checksum]
        if not changed:
            return view
        if (directory / changed[0]).exists():
            context.store.report_damage(directory / changed[0])
    try:
        frames = build_prediction_frames(context, member)
    except DamagedError as error:
        console.print_warning(str(error))
        return view
    files = {"config.yaml": format_experiment(member)}
    for kind, frame in frames.items():
        files[f"{kind}.parquet"] = frame.to_parquet(index=False, compression=None, use_dictionary=False)
    for file, text in member.recipe.sources.items() if member.recipe else ():
        if not file.startswith(OBJECT) and ".." not in file:
            files[f"source/{file}"] = text.encode()
    for file, content in files.items():
        write_bytes(directory / file, content)
    return _View(key=key, files={file: zlib.crc32(content) for file, content in files.items()})


def _compute_checksum(path: Path) -> int | None:
    return zlib.crc32(path.read_bytes()) if path.exists() else None


def _remove_file(path: Path, root: Path) -> None:
    """Remove `path` if it is below `root`, and the directories that this empties. The user's own files stay."""
    if path.resolve().is_relative_to(root.resolve()):
        path.unlink(missing_ok=True)
        for directory in path.parents:
            if directory == root or not directory.is_dir() or any(directory.iterdir()):
                break
            directory.rmdir()
