"""Finds the text columns and the pairs of related texts, and limits the length of texts to a budget."""

import math
import re
from itertools import combinations

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.config.specs import Spec
from stackyard.dataset.columns import TEXT_KINDS, UNSPACED, Column
from stackyard.dataset.competition import Competition
from stackyard.io.missing import convert_to_strings
from stackyard.schema.kinds import ColumnKind

DEFAULT_BUDGET = 600  # seconds, assumed for a command without a budget
CHARACTERS_PER_TOKEN = 4.2  # of a pretrained tokenizer, for estimates of time
_MIN_TRUNCATED_LENGTH = 256  # characters
_MIN_DISTINCT_TEXTS = 50
_CATEGORY_ROWS_PER_LEVEL = 20  # With so many rows, target encoding estimates a level's effect without its words.
_MAX_PAIRS = 3
_MIN_OVERLAP_GAIN = 0.03


def factorize_texts(column: pd.Series, max_length: int | None = None) -> tuple[Array, pd.Series]:
    """Return `codes` and `texts` such that `texts[codes]` is `column`, with "" for a missing value.

    `texts` includes unused levels, so that it is the same in every fold and its features can be cached.
    """
    categorical = column.astype("category").array
    texts = pd.concat([pd.Series(categorical.categories.astype("str")), pd.Series([""])], ignore_index=True)
    if max_length:
        texts = texts.str[:max_length]
    return categorical.codes.astype(np.int32) % len(texts), texts


def count_levels(column: Column) -> int:
    return 0 if column.levels is None else len(column.levels)


def compute_mean_text_length(column: Column) -> float:
    return column.character_count / max(count_levels(column), 1)


def find_free_text_columns(data: Competition) -> list[str]:
    """Return the text columns that need models of their words.

    A column whose values repeat often in train and recur in test, such as an address, is left to category encoding.
    """
    names = []
    for name in data.get_feature_names(ColumnKind.TEXT):
        column = data.columns[name]
        if column.is_aggregate or count_levels(column) < _MIN_DISTINCT_TEXTS:
            continue
        counts = data.train[name].value_counts()
        test_values = data.test[name].dropna()
        is_frequent = test_values.isin(counts.index[counts >= _CATEGORY_ROWS_PER_LEVEL / 4])
        repeats_in_train = counts.sum() >= _CATEGORY_ROWS_PER_LEVEL * count_levels(column)
        if not repeats_in_train or is_frequent.sum() < 0.5 * len(test_values):
            names.append(name)
    return names


def count_characters(column: Column, max_length: int | None) -> float:
    """Estimate the total length of the distinct texts of `column`, each truncated to `max_length`."""
    return min(column.character_count, count_levels(column) * (max_length or np.inf))


def resolve_max_length(data: Competition, budget: float | None, characters_per_second: float) -> Spec:
    """Return the argument `longest` if the texts must be truncated to be processed within `budget`.

    It is a power of two, so that a slightly different budget reuses the stored fits.
    """
    columns = [data.columns[name] for name in data.get_feature_names(*TEXT_KINDS)]

    def count_total(max_length: int | None) -> float:
        return sum(count_characters(column, max_length) for column in columns)

    max_total, max_length = (budget or DEFAULT_BUDGET) * characters_per_second, 2**20
    while max_length > _MIN_TRUNCATED_LENGTH and count_total(max_length) > max_total:
        max_length //= 2
    if count_total(max_length) < count_total(None):
        return {"longest": max_length}
    return {}


def find_text_pairs(data: Competition) -> list[list[str]]:
    """Return the pairs of text columns that share more words within a row than across rows.

    The column with fewer levels, such as a query, is first in its pair.
    """
    names = sorted(data.get_feature_names(*TEXT_KINDS), key=lambda name: count_levels(data.columns[name]))[-6:]
    if len(names) < 2:
        return []
    sample = convert_to_strings(data.train[names].iloc[:: math.ceil(len(data.train) / 300)]).fillna("")
    pattern = re.compile(rf"{UNSPACED}|\w{{3,}}")
    words = {name: [set(pattern.findall(text[:3000].lower())) for text in sample[name]] for name in names}
    shift = len(sample) // 2
    gains = {}
    for first, second in combinations(names, 2):
        baseline = _compute_mean_overlap(words[first], words[second][shift:] + words[second][:shift])
        gains[first, second] = _compute_mean_overlap(words[first], words[second]) - baseline
    pairs = sorted(gains, key=gains.__getitem__, reverse=True)[:_MAX_PAIRS]
    return [list(pair) for pair in pairs if gains[pair] > _MIN_OVERLAP_GAIN]


def _compute_mean_overlap(first_words: list[set[str]], second_words: list[set[str]]) -> float:
    pairs = zip(first_words, second_words, strict=True)
    return float(np.mean([len(first & second) / max(min(len(first), len(second)), 1) for first, second in pairs]))
