"""Combines matching columns into the keys on which a side table may join a parent."""

import math
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from itertools import combinations, product

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.dataset.related.keys import hash_parent_keys, hash_side_keys
from stackyard.inference.relationships.evidence import MIN_SCORE, ColumnMatch, match_columns
from stackyard.inference.relationships.profiles import MIN_UNIQUE_SHARE, ColumnProfile
from stackyard.schema.relationships import Cardinality, Relationship

MIN_COVERAGE_RATIO = 0.2  # A table that reaches train or test this much less than the other is useless, or a leak.
_MAX_KEY_CANDIDATES = 8
_MIN_ENTITIES = 20  # A column with fewer distinct values, that neither table has unique, may be a mere attribute.
_PANEL_ROWS = 5  # A parent with so many rows per entity follows its entities over time.


class Strength(IntEnum):
    DOUBTFUL = 1  # integers with the same range, and no other evidence
    FALLBACK = 2  # a time or a shared attribute; used only if the table has no other link
    ACCEPTED = 3


@dataclass(eq=False)
class KeyedRows:
    """Rows of a table, with the profiles of the columns that may be keys."""

    frame: pd.DataFrame
    profiles: list[ColumnProfile]
    distinct_row_count: int
    train_count: int = 0  # of the main table, how many of the first rows are train's


@dataclass(eq=False)
class Candidate:
    table: str
    matches: tuple[ColumnMatch, ...]
    side: KeyedRows = field(repr=False)
    parent: KeyedRows = field(repr=False)
    strength: Strength = Strength.ACCEPTED

    @cached_property
    def key_relationship(self) -> Relationship:
        return Relationship(
            self.table,
            self.table,
            {match.column.name: match.parent_column.name for match in self.matches},
            normalized=tuple(match.column.name for match in self.matches if match.is_normalized),
            resolution={match.column.name: match.period for match in self.matches if match.period},
            week_start=max(match.week_start for match in self.matches),
        )

    @cached_property
    def side_keys(self) -> pd.Index:
        return pd.Index(hash_side_keys(self.side.frame, self.key_relationship))

    @cached_property
    def parent_keys(self) -> pd.Index:
        return pd.Index(hash_parent_keys(self.parent.frame, self.key_relationship))

    @cached_property
    def is_parent_matched(self) -> Array:
        return np.asarray(self.parent_keys.isin(self.side_keys) & (self.parent_keys > 0))

    @cached_property
    def side_match_count(self) -> int:
        return int((self.side_keys.isin(self.parent_keys) & (self.side_keys > 0)).sum())

    @cached_property
    def overlap(self) -> float:
        """Return the shared distinct keys as a share of those of the table that has fewer."""
        common_count = self.parent_keys[self.is_parent_matched].nunique()
        return float(common_count / min(self.side_keys.nunique(), self.parent_keys.nunique()))

    @cached_property
    def cardinality(self) -> Cardinality:
        blank_count = int((self.side_keys == 0).sum())
        if self.side_keys.nunique() >= MIN_UNIQUE_SHARE * max(self.side.distinct_row_count - blank_count, 1):
            return Cardinality.LOOKUP
        return Cardinality.ONE_TO_MANY

    @property
    def is_lookup(self) -> bool:
        return self.cardinality == Cardinality.LOOKUP

    @property
    def score(self) -> float:
        return sum(match.score for match in self.matches)

    @property
    def is_time(self) -> bool:
        return all(match.is_time for match in self.matches)

    @property
    def is_conclusive(self) -> bool:
        return all(match.is_conclusive or match.is_time for match in self.matches)

    @property
    def is_balanced(self) -> bool:
        train, test = np.split(self.is_parent_matched, [self.parent.train_count])
        if not len(train) or len(test) < 20:
            return True
        return bool(min(train.mean(), test.mean()) >= MIN_COVERAGE_RATIO * max(train.mean(), test.mean()))

    def with_matches(self, *matches: ColumnMatch) -> "Candidate":
        return Candidate(self.table, matches, self.side, self.parent)

    def repeats(self, other: "Candidate") -> bool:
        """Return whether the rows that `other` pairs nearly always agree on this key too."""
        indices = pd.Series(np.arange(len(other.side_keys)), other.side_keys).groupby(level=0).first()
        is_paired = other.is_parent_matched & (self.parent_keys > 0)
        side_keys = self.side_keys[indices[other.parent_keys[is_paired]].to_numpy()]
        return bool(is_paired.any() and (side_keys == self.parent_keys[is_paired]).mean() > 0.98)


def find_candidates(table: str, side: KeyedRows, parent: KeyedRows) -> list[Candidate]:
    """Return the keys on which the side table may join the parent, the strongest first."""
    matches = (
        match_columns(column, parent_column) for column, parent_column in product(side.profiles, parent.profiles)
    )
    singles = [Candidate(table, (match,), side, parent) for match in matches if match and match.score >= 2]
    composites = [candidate for candidate in _find_composite_keys(singles) if _grade_composite_key(candidate)]
    candidates = list(composites)
    for single in singles:
        is_covered = any(_covers(composite, single) for composite in composites)
        if not is_covered and _grade_single_key(single):
            candidates.append(single)
    return sorted(candidates, key=lambda candidate: (-candidate.strength, -candidate.score))


def _grade_single_key(candidate: Candidate) -> bool:
    """Set the strength of a key of one column. Return False if the evidence is too weak for any."""
    (match,) = candidate.matches
    column, parent_column = match.column, match.parent_column
    has_identifier = column.is_unique or (parent_column.is_unique and not match.is_time)
    if match.is_time and not (has_identifier and match.is_named and column.has_key_name):
        candidate.strength = Strength.FALLBACK
        return match.is_named or parent_column.is_date
    if has_identifier:
        if match.score < MIN_SCORE:
            candidate.strength = Strength.DOUBTFUL
        return match.score >= MIN_SCORE or match.range_score > 0
    value_count = min(len(column.distinct), len(parent_column.distinct))
    is_text = not (column.is_number or parent_column.is_number)
    has_key_name = column.has_key_name or parent_column.has_key_name
    if value_count >= _MIN_ENTITIES and (has_key_name or match.value_score >= 2 * MIN_SCORE):
        return match.is_conclusive
    candidate.strength = Strength.FALLBACK
    return match.is_named and value_count >= 2 and (has_key_name or is_text or match.range_score >= math.log(3))


def _find_composite_keys(singles: list[Candidate]) -> list[Candidate]:
    """Return the shortest combinations of columns that are unique in the side table, or else extend the best key."""
    matches_by_column: dict[str, list[ColumnMatch]] = {}
    for single in sorted(singles, key=lambda candidate: -candidate.score):
        match = single.matches[0]
        matches = matches_by_column.setdefault(match.column.name, [])
        if not single.is_lookup and not match.is_finer and (not matches or match.score > matches[0].score - 3):
            matches.append(match)
    groups = [matches[:3] for matches in matches_by_column.values() if matches][:_MAX_KEY_CANDIDATES]
    for size in sorted({2, 3, max(len(groups), 2)}):
        candidates = []
        for columns in combinations(groups, size):
            alternatives = [singles[0].with_matches(*matches) for matches in product(*columns)]
            if alternatives[0].is_lookup:
                candidates += [candidate for candidate in alternatives if _is_plausible(candidate)]
        if candidates:
            return candidates
    return _extend_key([singles[0].with_matches(matches[0]) for matches in groups])


def _is_plausible(candidate: Candidate) -> bool:
    parent_names = {match.parent_column.name for match in candidate.matches}
    return len(parent_names) == len(candidate.matches) and candidate.overlap >= 0.5


def _extend_key(singles: list[Candidate]) -> list[Candidate]:
    """Return a one-to-many key of several columns, if each tells more parent rows apart and loses few side rows."""
    entities = [single for single in singles if single.is_conclusive and not single.matches[0].is_time]
    if not entities:
        return []
    key = max(entities, key=lambda single: single.side_match_count * single.parent_keys.nunique())
    dates = [single for single in singles if single.matches[0].column.is_date]
    for single in entities + dates:
        longer = key.with_matches(*key.matches, *single.matches)
        is_narrower = longer.parent_keys.nunique() > 1.05 * key.parent_keys.nunique()
        if is_narrower and _is_plausible(longer) and longer.side_match_count >= 0.8 * key.side_match_count:
            key = longer
    return [key] if len(key.matches) > 1 else []


def _grade_composite_key(candidate: Candidate) -> bool:
    """Set the strength of a key of several columns. Return False if its time is a cutoff rather than a key."""
    times = [match for match in candidate.matches if match.is_time]
    entity_matches = [match for match in candidate.matches if not match.is_time]
    if candidate.score < MIN_SCORE:
        candidate.strength = Strength.DOUBTFUL
    elif not entity_matches:
        candidate.strength = Strength.FALLBACK
    if not times or not entity_matches:
        return True
    entity = candidate.with_matches(*entity_matches)
    if not candidate.is_balanced:
        return False
    used_share = candidate.side_match_count / entity.side_match_count
    grid_size = entity.side_keys.nunique() * candidate.with_matches(*times).side_keys.nunique()
    is_grid = candidate.side_keys.nunique() >= 0.3 * grid_size
    is_exact = all(match.period == match.parent_column.resolution for match in times)
    if _is_panel(entity):
        return is_grid or used_share >= 0.5
    return used_share >= 0.9 or (is_grid and is_exact)


def _is_panel(entity: Candidate) -> bool:
    return len(entity.parent_keys) >= _PANEL_ROWS * entity.parent_keys.nunique()


def _covers(composite: Candidate, single: Candidate) -> bool:
    """Return whether `composite` makes `single` redundant. It does not if it skips most of an entity's history."""
    match = single.matches[0]
    if composite.strength == Strength.DOUBTFUL or all(match.column is not part.column for part in composite.matches):
        return False
    is_history = composite.side_match_count < 0.5 * single.side_match_count and not _is_panel(single)
    return match.is_time or not (is_history and match.is_conclusive)
