"""Scores how strongly the values and the names of two columns show that one refers to the other.

A score is roughly the negative natural logarithm of the chance that two unrelated columns would agree as well.
"""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stackyard.dataset.related.keys import number_periods
from stackyard.inference.relationships.profiles import ColumnProfile, count_common_values, split_into_stems
from stackyard.schema.relationships import Period

MIN_SCORE = float(np.log(100))
_MAX_VALUE_SCORE = 20.0
_SAME_NAME_SCORE, _PART_OF_NAME_SCORE, _GENERIC_NAME_SCORE, _KEY_NAME_SCORE = 8.0, 6.0, 3.0, 1.0
_DATE_SCORE = 2.5  # Any two columns of dates from one competition overlap.
_MIN_INTEGERS = 10


@dataclass(frozen=True)
class ColumnMatch:
    """A side table's column, and a column of its parent that shares values with it."""

    column: ColumnProfile
    parent_column: ColumnProfile
    name_score: float
    value_score: float = 0.0  # for shared values that chance would not give
    range_score: float = 0.0  # for integers that start and end at nearly the same values
    is_normalized: bool = False
    period: Period | None = None

    @property
    def score(self) -> float:
        return self.name_score + self.value_score + self.range_score

    @property
    def is_time(self) -> bool:
        return self.column.is_time or self.parent_column.is_time

    @property
    def is_named(self) -> bool:
        return self.name_score >= _PART_OF_NAME_SCORE

    @property
    def is_conclusive(self) -> bool:
        """Return whether the evidence suffices without the range, which two unrelated counters may share."""
        return self.name_score + self.value_score >= MIN_SCORE

    @property
    def is_finer(self) -> bool:
        """Return whether the side column has several times within the `period` on which it is matched."""
        return self.column.is_date and self.period != self.column.resolution

    @property
    def week_start(self) -> int:
        if self.period == Period.WEEK:
            return int(self.column.distinct.iloc[0].day_of_week)
        return 0

    @property
    def evidence(self) -> str:
        reasons = []
        if self.name_score >= _GENERIC_NAME_SCORE:
            reasons.append("the names match")
        if self.parent_column.is_date:
            reasons.append("the dates overlap")
        elif self.value_score >= MIN_SCORE:
            reasons.append("the values overlap far beyond chance")
        elif self.range_score > 1:
            reasons.append("the integers span the same range")
        return f"{self.column.name}: {' and '.join(reasons) or 'the values overlap'}"


def match_columns(column: ColumnProfile, parent_column: ColumnProfile, is_stated: bool = False) -> ColumnMatch | None:
    """Return the evidence that the two columns are one key, or None if they share too few values."""
    if column.distinct.empty or parent_column.distinct.empty:
        return None
    name_score = _SAME_NAME_SCORE if is_stated else score_names(column, parent_column)
    if column.is_date or parent_column.is_date:
        return _match_dates(column, parent_column, name_score)
    is_named = name_score >= _PART_OF_NAME_SCORE
    are_numbers = column.is_number and parent_column.is_number
    smaller_count = min(len(column.distinct), len(parent_column.distinct))
    if not is_named and smaller_count < (_MIN_INTEGERS if are_numbers else 3):
        return None
    common_count = count_common_values(column.exact_hashes, parent_column.exact_hashes)
    normalized_count = _count_normalized_matches(column, parent_column) if common_count < smaller_count else 0
    is_normalized = normalized_count > common_count
    common_count = max(common_count, normalized_count)
    min_share = 0.5
    if name_score >= _GENERIC_NAME_SCORE:  # The first rows of two large tables may share few of their keys.
        min_share = 0.02 if common_count >= 20 and is_named else 0.2
    if common_count < min_share * smaller_count:
        return None
    if are_numbers:
        value_score = _score_shared_integers(column, parent_column)
        return ColumnMatch(column, parent_column, name_score, value_score, _score_range(column, parent_column))
    lengths = column.distinct.iloc[:200].astype("str").str.removesuffix(".0").str.len()
    value_score = min((common_count - 1) * min(float(lengths.mean()), 4.0), _MAX_VALUE_SCORE)
    if (column.is_number or parent_column.is_number) and not is_named and lengths.mean() < 5:
        value_score = min(value_score, _KEY_NAME_SCORE)  # Short digit strings are small integers too.
    return ColumnMatch(column, parent_column, name_score, value_score, is_normalized=is_normalized)


def score_names(column: ColumnProfile, parent_column: ColumnProfile) -> float:
    """Score the names. A bare `id` is named by its table, so that `jockey_id` matches `jockeys.id`."""
    if not column.stem and not parent_column.stem and not (column.is_unique and parent_column.table):
        return _GENERIC_NAME_SCORE if column.is_unique else _SAME_NAME_SCORE  # Any table may number its rows `id`.
    best = _KEY_NAME_SCORE * (column.has_key_name and parent_column.has_key_name)
    if not parent_column.stem and not parent_column.table and not column.is_unique:
        best += _KEY_NAME_SCORE  # The main table's id is what most one-to-many tables refer to.
    for name in _list_names(column):
        for parent_name in _list_names(parent_column):
            shorter, longer = sorted((name, parent_name), key=len)
            if _join_stems(name) == _join_stems(parent_name):
                best = max(best, _SAME_NAME_SCORE)
            elif set(shorter) <= set(longer) and _may_be_role(column, parent_column, name == shorter):
                best = max(best, _PART_OF_NAME_SCORE)
    return best


def _join_stems(words: tuple[str, ...]) -> str:
    """Return one spelling for names such as `customerid` and `CustomerID`, or `storetype` and `store_type`."""
    return re.sub("[esy]", "", "".join(words).removesuffix("id")) or "".join(words)


def _list_names(column: ColumnProfile) -> list[tuple[str, ...]]:
    """Return the words of the column's name and, if it is an id with no name of its own, of its table's."""
    if column.stem:
        return [split_into_stems(column.base_name)]
    if column.table and column.is_unique:
        words = split_into_stems(column.table)
        return [words, words[-1:], words[:1]] if words else []
    return []


def _may_be_role(column: ColumnProfile, parent_column: ColumnProfile, is_parent_longer: bool) -> bool:
    """Return whether the longer name may be a role of the shorter, as `home_team` is and `team_size` is not."""
    shorter, longer = (column, parent_column) if is_parent_longer else (parent_column, column)
    if not (column.is_number and parent_column.is_number) or longer.has_key_name:
        return True
    words = tuple(word for word in split_into_stems(longer.base_name) if not word.isdigit())
    return shorter.is_unique and any(words[-1:] == name[-1:] for name in _list_names(shorter))


def _count_normalized_matches(column: ColumnProfile, parent_column: ColumnProfile) -> int:
    """Return how many normalized values are shared, or 0 if normalizing would merge two keys."""
    referenced = [profile for profile in (column, parent_column) if profile.is_unique] or [column, parent_column]
    if any(len(profile.normalized_hashes) < len(profile.exact_hashes) for profile in referenced):
        return 0
    if len(referenced) == 2:
        return count_common_values(column.normalized_hashes, parent_column.normalized_hashes)
    (referring,) = (profile for profile in (column, parent_column) if profile is not referenced[0])
    spelling_count = len(referring.exact_hashes) / len(referring.normalized_hashes)
    return round(count_common_values(column.normalized_hashes, parent_column.normalized_hashes) * spelling_count)


def _score_shared_integers(column: ColumnProfile, parent_column: ColumnProfile) -> float:
    """Compare the overlap with what remains when one column is shifted by a step or two, as chance would have it."""
    probes, others = sorted((column.integers, parent_column.integers), key=len)
    step = max(int(np.gcd.reduce(np.concatenate([np.diff(probes[:1000]), np.diff(others[:1000])]), initial=0)), 1)
    probes = probes[probes // step % 5 != 0]  # Measurements share their round numbers.
    probes = probes[:: max(len(probes) // 2000, 1)]
    if len(probes) < 5:
        return 0.0
    observed, *shifted = (count_common_values(probes + shift * step, others) for shift in (0, -2, -1, 1, 2))
    share, chance = (observed + 0.5) / (len(probes) + 1), (max(shifted) + 2) / (len(probes) + 2)
    if share < 1.5 * chance:
        return 0.0
    divergence = share * np.log(share / chance) + (1 - share) * np.log((1 - share) / (1 - chance))
    return min(float(len(probes) * divergence), _MAX_VALUE_SCORE)


def _score_range(column: ColumnProfile, parent_column: ColumnProfile) -> float:
    """Score how closely the least and the greatest values agree, relative to the span between them."""
    first, second = column.integers.astype(float), parent_column.integers.astype(float)
    span = max(first[-1], second[-1]) - min(first[0], second[0]) + 1
    score = np.log(span / (1 + abs(first[0] - second[0]) + abs(first[-1] - second[-1])))
    if min(first[0], second[0]) > 3000 + span:  # Counters, ages and years start lower.
        score += _GENERIC_NAME_SCORE
    return max(float(score), 0.0)


def _match_dates(column: ColumnProfile, parent_column: ColumnProfile, name_score: float) -> ColumnMatch | None:
    """Match each of the parent's times to the side table's period that contains it."""
    if not parent_column.is_date:
        return None
    if column.is_date:
        period = column.resolution
        if period in (None, Period.HOUR) and parent_column.resolution not in (None, Period.HOUR):
            period = Period.DAY
    elif column.is_number and column.integers[0] >= 1900 and column.integers[-1] <= 2100 and column.is_time:
        period = Period.YEAR
    else:
        return None
    match = ColumnMatch(column, parent_column, name_score, _DATE_SCORE, period=period)
    periods = []
    for values in (column.distinct, parent_column.distinct):
        if period and values.dtype.kind == "M":
            values = pd.Series(number_periods(values, period, match.week_start))
        periods.append(np.unique(values.to_numpy()))
    if count_common_values(*periods) >= 0.2 * min(map(len, periods)):
        return match
    return None
