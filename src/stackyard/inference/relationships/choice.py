"""Decides which of a table's candidate keys are links, and when the user must choose."""

import numpy as np

from stackyard.inference.relationships.candidates import Candidate, Strength


def select_candidates(candidates: list[Candidate]) -> list[Candidate]:
    """Return each of `candidates`, which are equally strong, that is a link of its own.

    A candidate is dropped if it repeats a better one, if it reaches far fewer rows, or if it rests on the range of its
    integers while another has better evidence.
    """
    is_row_id = {candidate: _is_row_id(candidate) for candidate in candidates}
    conclusive = [candidate for candidate in candidates if candidate.is_conclusive]
    ordered = sorted(
        candidates, key=lambda candidate: (not candidate.is_balanced, candidate.is_time, not candidate.is_lookup)
    )
    selected: list[Candidate] = []
    for candidate in ordered:
        rivals = [other for other in candidates if other is not candidate]
        if is_row_id[candidate] and not all(other.repeats(candidate) for other in rivals):
            continue
        has_key_name = all(
            match.parent_column.has_key_name and match.column.has_key_name for match in candidate.matches
        )
        is_role = has_key_name and any(_uses_same_columns(candidate, other) for other in conclusive)
        if conclusive and not candidate.is_conclusive and not is_row_id[candidate] and not is_role:
            continue
        is_history = len(candidate.matches) == 1 and any(candidate.matches[0] in other.matches for other in selected)
        if not is_history and any(candidate.repeats(other) for other in selected):
            continue
        if selected and not _is_further_link(candidate, selected[0]):
            continue
        selected.append(candidate)
    return selected


def _is_row_id(candidate: Candidate) -> bool:
    """Return whether both columns may just number the rows of their tables."""
    match = candidate.matches[0]
    return not candidate.is_conclusive and match.column.is_unique and match.parent_column.is_unique


def _uses_same_columns(first: Candidate, second: Candidate) -> bool:
    return first.key_relationship.key.keys() == second.key_relationship.key.keys()


def _is_further_link(candidate: Candidate, first: Candidate) -> bool:
    if not candidate.is_balanced or candidate.is_parent_matched.mean() < 0.1 * first.is_parent_matched.mean():
        return False
    return candidate.strength == Strength.ACCEPTED or (
        _uses_same_columns(candidate, first) and candidate.score > first.score - 1 and candidate.is_lookup
    )


def find_rivals(selected: list[Candidate]) -> list[Candidate]:
    """Return the look-ups that read one parent column as different keys, with nothing to choose between them."""
    for candidate in selected:
        parent_names = set(candidate.key_relationship.key.values())
        rivals = [
            other for other in selected if other.is_lookup and set(other.key_relationship.key.values()) == parent_names
        ]
        if len(rivals) > 1:
            return rivals
    return []


def is_undecided(candidate: Candidate) -> bool:
    """Return whether the only evidence for `candidate` is that short runs of integers start and end together."""
    if candidate.strength != Strength.DOUBTFUL or not candidate.is_balanced or candidate.overlap < 0.9:
        return False
    spans = [float(np.ptp(match.column.integers)) + 1 for match in candidate.matches if match.column.is_number]
    range_score = sum(match.range_score for match in candidate.matches)
    return bool(spans and range_score >= sum(np.log(span / (1 + span / 20)) for span in spans))
