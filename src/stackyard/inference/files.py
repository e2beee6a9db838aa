"""Infers which files and sheets are train, test, the sample, the labels and the side tables."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from stackyard.dataset.tables import get_dialect, get_stem
from stackyard.errors import UserError, format_override, format_values, make_unknown_error
from stackyard.inference.roles import LABELS_NAME, Source, find_main_sources, find_role, match_role, select_source
from stackyard.io.dialect import Dialect
from stackyard.io.formats import SUFFIX, explain_read_errors, read_header
from stackyard.io.input_files import InputFiles
from stackyard.io.tables import normalise_name
from stackyard.io.workbooks import WORKBOOK_SUFFIXES, group_sheets, load_sheets
from stackyard.schema.schema import LABELS, MAIN_TABLES, SAMPLE, TEST, TRAIN, Schema
from stackyard.schema.tables import TableSchema

_ROLE_WORD = r"(?i:train(?:ing)?|test(?:ing)?)"
_SEPARATE_ROLE_WORD = re.compile(rf"(?:(?<![A-Za-z])|(?<=[a-z])(?=T)){_ROLE_WORD}(?![a-z])")
_ATTACHED_ROLE_WORD = re.compile(rf"^{_ROLE_WORD}|{_ROLE_WORD}$")


@dataclass(frozen=True)
class Listing:
    files: list[str]
    unused_directories: list[str]


def list_input_files(inputs: InputFiles, has_stated_train: bool) -> Listing:
    """List the input directory or, if that has no train file, the one directory below it that has."""
    root = inputs.directory
    directories = [root, *sorted(root.glob("[!._]*/"))]

    @cache
    def list_sources(directory: Path) -> list[Source]:
        return [_make_source(inputs.get_name(path)) for path in sorted(directory.glob("[!.~]*")) if path.is_file()]

    homes = [root]
    if not (has_stated_train or match_role(list_sources(root), TRAIN)):
        homes = [directory for directory in directories if match_role(list_sources(directory), TRAIN)] or homes
    if len(homes) > 1:
        raise UserError(
            f"Several directories hold a train file: {format_values(homes)}.\nChoose one, as in "
            f"{format_override('input', str(homes[0]))}"
        )
    sources = list(list_sources(homes[0]))
    if match_role(sources, TRAIN) and not match_role(sources, TEST):  # Each file may have come in a zip of its own.
        others = [source for directory in directories if directory != homes[0] for source in list_sources(directory)]
        if tests := match_role(others, TEST):
            sources += tests if match_role(sources, SAMPLE) else [*tests, *match_role(others, SAMPLE)]
    files = [source.file for source in sources]
    unused = [f"{inputs.get_name(path)}/" for path in dict.fromkeys([*directories, *homes[0].glob("[!._]*/")])]
    unused = [name for name in unused[1:] if not any(file.startswith(name) for file in files)]
    if homes[0] != root:
        unused += [source.file for source in list_sources(root) if source.file not in files]
    return Listing(files, sorted(unused))


def find_input_file(directory: Path, name: str) -> Path:
    """Return the file `name` in the input directory, one directory below it, or beside it."""
    for path in (directory / name, *sorted(below / name for below in directory.glob("*/")), directory.parent / name):
        if path.is_file():
            return path
    raise UserError(f"There is no file '{name}' in {directory}. Put it there, or give its full path.")


def resolve_file_names(names: Sequence[str], inputs: InputFiles, listed: Sequence[str]) -> tuple[str, ...]:
    """Return the files that `names` select: paths, base names of `listed` files, or patterns with wildcards."""
    files = []
    for name in names:
        matches = [file for file in listed if name == file] or [file for file in listed if name == Path(file).name][:1]
        matches = matches or [file for file in listed if fnmatchcase(file, name) or fnmatchcase(Path(file).name, name)]
        if not matches and "*" in name and not Path(name).is_absolute():
            matches = [inputs.get_name(path) for path in sorted(inputs.directory.glob(name))]
        if not matches:
            matches = [name if ".zip/" in name.lower() else inputs.get_name(find_input_file(inputs.directory, name))]
        files += matches
    return tuple(dict.fromkeys(files))


def infer_files(stated: Schema, inputs: InputFiles, listing: Listing, encoding: str | None, notes: list[str]) -> Schema:
    """Return `stated` with the files of each table, and with every other table file as a candidate side table."""
    files = _expand_archives(listing.files, inputs, notes)
    if other_files := [name for name in files if not SUFFIX.search(name)]:
        notes.append(f"Not used, since they are not tables ({len(other_files):,}): {format_values(other_files)}.")
    if listing.unused_directories:
        notes.append(
            f"Not used, since they are not beside the train file: {format_values(listing.unused_directories)}."
        )
    tables = {
        name: replace(table, files=resolve_file_names(table.files, inputs, files))
        for name, table in stated.tables.items()
    }
    sources = [source for name in files if SUFFIX.search(name) for source in _list_sheets(name, inputs, notes)]
    claimed = {name: _claim_sources(table, sources) for name, table in tables.items() if table.files}
    sources = [source for source in sources if not any(source in group for group in claimed.values())]

    @cache
    def get_header(source: Source) -> set[str]:
        table = next((tables[name] for name in claimed if source in claimed[name]), TableSchema())
        dialect = replace(get_dialect(table), sheets=source.sheets, encoding=table.encoding or encoding)
        return set(map(normalise_name, read_header(inputs.locate(source.file), dialect)))

    stated_files = {role: claimed[role][0] for role in MAIN_TABLES if role in claimed}
    main = _assign_roles(sources, stated_files, stated, get_header, inputs.directory, files)
    for role, source in main.items():
        table = tables.get(role, TableSchema())
        sheets = table.sheets or (source.sheets if len(table.files) <= 1 else None)
        tables[role] = replace(table, files=table.files or (source.file,), sheets=sheets)
    tables = add_side_sources(tables, [source for source in sources if source not in main.values()])
    for name, table in tables.items():
        if not table.files:
            with_files = [other for other in tables if tables[other].files]
            raise make_unknown_error("table", name, with_files, "To add a table to the schema, list its `files`.")
    return replace(stated, tables={name: tables[name] for name in (*MAIN_TABLES, *tables) if name in tables})


def add_side_sources(tables: dict[str, TableSchema], sources: Sequence[Source]) -> dict[str, TableSchema]:
    """Return `tables` with `sources` as side tables. Files such as x_train and x_test are one table, named x."""
    stems = [source.stem for source in sources]
    groups: dict[str, list[Source]] = {}
    for source in sorted(sources, key=lambda source: ("test" in source.stem.lower(), Path(source.file).name)):
        name = get_table_name(source.stem, stems)
        while (
            name in MAIN_TABLES
            or tables.get(name, TableSchema()).files
            or (name in groups and groups[name][0].sheets != source.sheets)
        ):
            name += "_table"
        groups.setdefault(name, []).append(source)
    for name, group in groups.items():
        table = tables.get(name, TableSchema())
        files = tuple(source.file for source in group)
        tables = tables | {name: replace(table, files=files, sheets=table.sheets or group[0].sheets)}
    return tables


def get_table_name(stem: str, all_stems: Sequence[str] = ()) -> str:
    """Remove the word train or test from `stem`. In `trainloans` it is a word only if `testloans` exists too."""
    name = _SEPARATE_ROLE_WORD.sub("", stem)
    bare = _ATTACHED_ROLE_WORD.sub("", stem)
    if (
        name == stem
        and sum(other != bare and _ATTACHED_ROLE_WORD.sub("", other) == bare for other in set(all_stems)) > 1
    ):
        name = bare
    return re.sub(r"\W+", "_", name).strip("_") or stem


def _make_source(file: str) -> Source:
    return Source(file, get_stem(Path(file)))


def _expand_archives(files: list[str], inputs: InputFiles, notes: list[str]) -> list[str]:
    """Replace each archive by its members. An archive is often left beside the files that were extracted from it."""
    compressed = [name for name in files if name.lower().endswith((".zip", ".gz"))]
    expanded = [name for name in files if name not in compressed]
    stems = {get_stem(Path(name)).lower() for name in expanded if SUFFIX.search(name)}
    duplicates: list[str] = []
    for name in compressed:
        try:
            members = inputs.expand_archive(name)
        except UserError as error:
            if not match_role([_make_source(file) for file in expanded], TRAIN):
                raise
            notes.append(f"Not used: {error}")
            continue
        for member in members:
            (duplicates if get_stem(Path(member)).lower() in stems else expanded).append(member)
    if duplicates:
        notes.append(f"Not used, since they are also present uncompressed: {format_values(duplicates)}.")
    return expanded


def _list_sheets(file: str, inputs: InputFiles, notes: list[str]) -> Iterator[Source]:
    """Yield the tables in `file`. Sheets with one header are one table, unless they are named train and test."""
    source = _make_source(file)
    sheets = []
    if Path(file).suffix.lower() in WORKBOOK_SUFFIXES:
        try:
            with explain_read_errors(path := inputs.locate(file), Dialect()):
                sheets = load_sheets(path)
        except UserError:
            pass  # It is raised again if the file is used.
    visible = [sheet for sheet in sheets if not sheet.is_hidden]
    if len(sheets) < 2 or not visible:
        yield source
        return
    if hidden := [sheet.name for sheet in sheets if sheet.is_hidden]:
        notes.append(f"Not used, since they are hidden sheets of {file}: {format_values(hidden)}.")
    roles = {sheet.name: find_role(sheet.name) for sheet in visible}
    if TRAIN not in roles.values() or not {TEST, SAMPLE} & set(roles.values()):
        roles = dict.fromkeys(roles)
    for role in dict.fromkeys(roles.values()):
        for index, group in enumerate(group_sheets([sheet for sheet in visible if roles[sheet.name] == role])):
            is_main_group = index == 0 and not any(roles.values())
            yield Source(file, source.stem if is_main_group else group[0].name, tuple(sheet.name for sheet in group))


def _claim_sources(table: TableSchema, sources: list[Source]) -> list[Source]:
    """Return the source of each of the table's files: the sheets that it states, or else the file's first source."""
    claimed = []
    for file in table.files:
        in_file = [source for source in sources if source.file == file]
        if table.sheets:
            overlapping = [source for source in in_file if set(source.sheets or table.sheets) & set(table.sheets)]
            claimed += [replace(_make_source(file), sheets=table.sheets), *overlapping]
        else:
            claimed += in_file[:1] or [_make_source(file)]
    return claimed


def _assign_roles(
    sources: list[Source],
    stated_files: dict[str, Source],
    stated: Schema,
    get_header: Callable[[Source], set[str]],
    directory: Path,
    files: list[str],
) -> dict[str, Source]:
    candidates: dict[str, list[Source]] = {}
    remaining = sources
    for role in (SAMPLE, TRAIN, TEST):
        unpacked = [source for source in remaining if ".zip/" not in source.file.lower()]
        candidates[role] = (
            [stated_files[role]] if role in stated_files else match_role(unpacked, role) or match_role(remaining, role)
        )
        remaining = [source for source in remaining if source not in candidates[role]]
    sample = select_source(candidates[SAMPLE], SAMPLE)
    trains, tests = candidates[TRAIN], candidates[TEST]
    if not trains:  # A lone table is train, whatever its name. Further sheets of its workbook are side tables.
        trains = remaining[:1] if len({source.file for source in remaining}) == 1 else []
    if not trains:
        raise UserError(
            f"There is no train file in {directory}, which holds {format_values(files) or 'nothing'}.\n"
            "Put the competition's files there, point to them with input=DIR, or name the file: read.train=FILE."
        )
    labelled = [source for source in dict.fromkeys([*trains, *sources]) if LABELS_NAME.fullmatch(source.stem)]
    labelled = [source for source in labelled if source not in (sample, *tests) and not match_role([source], TEST)]
    if LABELS in stated_files or (len(trains) == 1 and len(tests) <= 1 and set(labelled) <= set(trains)):
        main = {TRAIN: select_source(trains, TRAIN), TEST: select_source(tests, TEST)}
    else:
        answers = set(map(normalise_name, stated.task.targets or ())) or (get_header(sample) if sample else set())
        main = find_main_sources(trains, tests, labelled, answers, get_header)
    return {role: source for role, source in (main | {SAMPLE: sample} | stated_files).items() if source}
