"""`clean`: lists the files that nothing refers to, and removes them once confirmed."""

import shutil
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from stackyard import console
from stackyard.errors import UserError
from stackyard.io.archives import get_extraction_path, is_archive, list_members
from stackyard.members.registry import MemberRegistry, collect_dependency_keys
from stackyard.reporting.submissions import Submissions
from stackyard.stages.session import Session
from stackyard.store import garbage
from stackyard.store.store import Store


def run_clean(session: Session) -> list[Path]:
    store, is_confirmed = session.store, session.settings.confirm
    with store.get_lock("entry"):  # No command starts meanwhile.
        if store.count_running_commands() > 1:
            raise UserError(f"Another command is using {store.output}. Clean when it has ended.")
        paths = _find_unused_paths(store, session.resolve_path(session.settings.input))
        if paths:
            _print_sizes(session, paths)
            is_confirmed = is_confirmed or (sys.stdin.isatty() and input("Remove them? [y/N] ").lower() in ("y", "yes"))
        if is_confirmed:
            for path in paths:
                _remove_path(path)
            garbage.remove_free_locks(store)
    if not paths:
        console.print_message("Nothing to remove: a member, study or submission uses everything in the store.")
    elif is_confirmed:
        console.print_message(f"Removed {len(paths)} files.")
    else:
        console.print_message("Nothing was removed. Add confirm=true to remove them.")
    return paths


def _find_unused_paths(store: Store, input_directory: Path) -> list[Path]:
    """Return the unused paths, with the records of members first, so that an interruption leaves none dangling."""
    references, record_paths = garbage.References(models=garbage.read_study_keys(store)), []
    submissions = Submissions(store).list_records()
    for context_key in store.list_context_keys():
        registry = MemberRegistry(store, context_key)
        submitted_keys = [record["key"] for record in submissions if record["context"] == context_key]
        record_paths += _add_references(registry, submitted_keys, references)
    other_paths = {
        *garbage.find_unreferenced_files(store, references),
        *garbage.find_temporary_files(store),
        *garbage.find_unused_extractions(store, _iter_extracted_files(store, input_directory.rglob("*"))),
    }
    return [*record_paths, *sorted(other_paths)]


def _iter_extracted_files(store: Store, paths: Iterable[Path]) -> Iterator[Path]:
    """Yield the extracted members of the archives among `paths`, and of the archives among those members."""
    for path in filter(is_archive, paths):
        members = [get_extraction_path(path, name, store.archives_directory) for name in list_members(path)]
        yield from members
        yield from _iter_extracted_files(store, members)


def _add_references(registry: MemberRegistry, submitted_keys: list[str], references: garbage.References) -> list[Path]:
    """Add what the members of `registry` use to `references`, and return the paths of the records that nothing needs.

    Every listed version keeps its fits, and so does every member of a submission. A removed member that is only the
    input of a listed stacker keeps its predictions.
    """
    members, by_key = registry.list_stored(), registry.index_by_key()
    listed_keys = {member.key for member in members if member.is_listed}
    fitted_keys = listed_keys | collect_dependency_keys(submitted_keys, by_key)
    needed_keys = collect_dependency_keys(fitted_keys, by_key)
    references.members |= needed_keys
    for member in members:
        if member.key in fitted_keys:
            references.models.update(member.model_keys)
        if member.key in needed_keys and member.recipe:
            references.objects.update(member.recipe.object_keys)
            if member.recipe.pseudo:
                references.pseudo_labels.add(member.recipe.pseudo["key"])
    return [registry.records.get_path(member.record_key) for member in members if member.key not in needed_keys]


def _print_sizes(session: Session, paths: list[Path]) -> None:
    sizes = defaultdict(list)
    for path in paths:
        files = path.rglob("*") if path.is_dir() else [path]
        sizes[session.get_display_path(path.parent)].append(sum(file.lstat().st_size for file in files))
    console.print_message("No member, study or submission uses:")
    rows = [[directory, len(values), round(sum(values) / 2**20, 2)] for directory, values in sizes.items()]
    console.print_table(["directory", "files", "MB"], rows)


def _remove_path(path: Path) -> None:
    with suppress(FileNotFoundError):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
