"""Tells train, test, the sample and the labels apart, by their names and their columns."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from stackyard.errors import UserError, format_override, format_values
from stackyard.io.formats import SUFFIX
from stackyard.schema.schema import LABELS, SAMPLE, TEST, TRAIN

LABELS_NAME = re.compile(r".*(label|target|outcome).*|y([ _-].*)?|.*[ _-]y", re.IGNORECASE)
_ROLE_NAMES = {  # For each role, its usual name and its other names.
    SAMPLE: (r"sample[ _-]?submissions?", r".*submi(ssion|t).*|sample([ _-]?(solution|sub))?([ _-].*)?|ss"),
    TRAIN: (r"train", r"(.*[^a-z]|.*data)?train.*|.*[a-z](?-i:Train).*"),
    TEST: (r"test", r"(.*[^a-z]|.*data)?test.*|.*[a-z](?-i:Test).*"),
}


@dataclass(frozen=True)
class Source:
    """A file, or some sheets of a workbook."""

    file: str
    stem: str  # of the file, or the name of the first sheet
    sheets: tuple[str, ...] | None = None


def find_role(stem: str) -> str | None:
    matches = (role for role, patterns in _ROLE_NAMES.items() if re.fullmatch("|".join(patterns), stem, re.IGNORECASE))
    return next(matches, None)


def match_role(sources: Sequence[Source], role: str) -> list[Source]:
    """Return the tables that have the usual name of `role`, or else those that have one of its other names."""
    tables = [source for source in sources if SUFFIX.search(source.file)]
    usual, other = (
        [source for source in tables if re.fullmatch(pattern, source.stem, re.IGNORECASE)]
        for pattern in _ROLE_NAMES[role]
    )
    return usual or other


def select_source(sources: Sequence[Source], role: str) -> Source | None:
    if len(sources) <= 1:
        return next(iter(sources), None)
    if len({source.file for source in sources}) == 1:
        raise UserError(
            f"{sources[0].file} holds several {role} sheets: {format_values(source.stem for source in sources)}.\n"
            f"State the `files` and `sheets` of tables.{role} in schema=FILE."
        )
    raise UserError(
        f"There are several {role} files: {format_values(source.file for source in sources)}.\n"
        f"Choose one, as in {format_override(f'read.{role}', sources[0].file)}. "
        "A pattern with * reads several as one table."
    )


def find_main_sources(
    trains: list[Source],
    tests: list[Source],
    labelled: list[Source],
    answers: set[str],
    get_header: Callable[[Source], set[str]],
) -> dict[str, Source | None]:
    """Of several `trains`, choose the one that has a target in `answers`, or the key of the file that has it."""

    def find_matching_tests(train: Source) -> list[Source]:
        header = get_header(train)
        similarities = {test: len(get_header(test) & header) / len(get_header(test) | header) for test in tests}
        closest = [test for test in tests if similarities[test] == max(similarities.values())]
        return [test for test in closest if len(get_header(test) & header) > len(get_header(test)) / 2]

    def find_train_only_columns(train: Source) -> set[str]:
        return get_header(train).difference(*map(get_header, find_matching_tests(train)))

    def select_best(sources: list[Source], columns: set[str]) -> list[Source]:
        counts = {source: len(get_header(source) & columns) for source in sources}
        return [source for source in sources if counts[source] == max(counts.values())]

    paired = [train for train in trains if find_matching_tests(train) and (train not in labelled or len(trains) == 1)]
    with_target = [train for train in paired if find_train_only_columns(train) & answers]
    unpaired = [source for source in dict.fromkeys([*labelled, *trains]) if source not in paired]
    label_files = [source for source in unpaired if source in labelled or get_header(source) & answers]
    if not with_target and paired and label_files:
        labels = select_best(label_files, answers)[0]
        with_key = select_best(paired, get_header(labels))
        # A train file with a column that test lacks has its own target, unless the sample names another.
        is_named = get_header(labels).difference(*map(get_header, paired)) & answers
        if is_named or not any(map(find_train_only_columns, with_key)):
            if len(with_key) > 1:  # All of them are side tables of the labels.
                return {TRAIN: labels}
            return {TRAIN: with_key[0], TEST: select_source(find_matching_tests(with_key[0]), TEST), LABELS: labels}
    if not paired and answers:
        with_target = select_best(trains, answers)
    train = select_source(with_target or list(filter(find_train_only_columns, paired)) or paired or trains, TRAIN)
    assert train is not None
    return {TRAIN: train, TEST: select_source(find_matching_tests(train), TEST)}
