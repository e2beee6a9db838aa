"""Counts hashed n-grams with array operations, which is many times faster than a tokeniser in Python."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from enum import IntEnum

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.dataset.columns import UNSPACED
from stackyard.features.step import Matrix

_HASH_BITS = 22
_BATCH_CHARACTERS = 1_000_000
_MAX_WORD_LENGTH = 64
_WORD_MULTIPLIER = np.uint64(0x100000001B3)
_NGRAM_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class _CharacterClass(IntEnum):
    SEPARATOR = 0
    WORD_PART = 1
    SINGLE_TOKEN = 2  # punctuation, or a character of a script that has no spaces


def _iter_batches(texts: pd.Series) -> Iterator[tuple[Array, Array, int]]:
    """Yield the code points of a batch of space-padded texts, the text index of each, and the number of texts."""
    ends = (texts.str.len().to_numpy() + 2).cumsum()
    boundaries = np.unique(np.searchsorted(ends, np.arange(_BATCH_CHARACTERS, ends[-1], _BATCH_CHARACTERS)))
    for batch in np.split(texts.to_numpy(object), boundaries[boundaries > 0]):
        code_points = np.frombuffer(f" {'  '.join(batch)} ".encode("utf-32-le", "replace"), np.uint32)
        yield code_points, np.repeat(np.arange(len(batch)), [len(text) + 2 for text in batch]), len(batch)


def _classify_character(character: str, punctuation: bool, separators: str) -> _CharacterClass:
    if character.isspace() and not separators or character in separators:
        return _CharacterClass.SEPARATOR
    is_word_part = character.isalnum() or character == "_" or unicodedata.category(character).startswith("M")
    if separators or (is_word_part and not re.match(UNSPACED, character)):
        return _CharacterClass.WORD_PART
    if punctuation or character.isalnum():
        return _CharacterClass.SINGLE_TOKEN
    return _CharacterClass.SEPARATOR


def _hash_words(
    code_points: Array, text_indices: Array, punctuation: bool, stem_length: int | None, separators: str
) -> tuple[Array, Array]:
    """Return the polynomial hash and the text index of each token."""
    class_table = np.zeros(code_points.max() + 1, np.uint8)
    for code_point in np.flatnonzero(np.bincount(code_points)):
        class_table[code_point] = _classify_character(chr(code_point), punctuation, separators)
    classes = class_table[code_points]
    is_word_part = classes == _CharacterClass.WORD_PART
    continues_word = np.append(False, is_word_part[:-1] & (text_indices[:-1] == text_indices[1:]))
    starts_token = (classes == _CharacterClass.SINGLE_TOKEN) | (is_word_part & ~continues_word)
    is_hashed = (classes != _CharacterClass.SEPARATOR) & (code_points != ord(" "))
    token_indices = np.cumsum(starts_token)[is_hashed]
    starts = np.flatnonzero(np.diff(token_indices, prepend=-1))
    if not len(starts):
        return np.zeros(0, np.uint64), np.zeros(0, int)
    offsets = np.arange(len(token_indices)) - np.repeat(starts, np.diff(starts, append=len(token_indices)))
    powers = np.cumprod(np.full(_MAX_WORD_LENGTH, _WORD_MULTIPLIER))
    powers[stem_length or _MAX_WORD_LENGTH :] = 0
    summands = code_points[is_hashed] * powers[np.minimum(offsets, _MAX_WORD_LENGTH - 1)]
    return np.add.reduceat(summands, starts), text_indices[is_hashed][starts]


def count_ngrams(
    texts: pd.Series,
    sizes: Sequence[int],
    use_characters: bool,
    punctuation: bool = True,
    stem_length: int | None = None,
    separators: str = "",
) -> Matrix:
    """Return a sparse matrix of texts × hashed n-grams of words or characters, for each n in `sizes`.

    With `punctuation`, each punctuation character is a word. `stem_length` truncates words. With `separators`, the
    words are the list items between those characters.
    """
    from scipy import sparse

    matrices = []
    for code_points, text_indices, text_count in _iter_batches(texts):
        if use_characters:
            tokens = code_points.astype(np.uint64)
        else:
            tokens, text_indices = _hash_words(code_points, text_indices, punctuation, stem_length, separators)
        cells = [np.zeros(0, np.int64)]  # the text index in the high bits, and the column index in the low bits
        hashes = np.zeros(len(tokens) + 1, np.uint64)
        for size in range(1, min(max(sizes), len(tokens)) + 1):
            hashes = (hashes[:-1] + tokens[size - 1 :] + np.uint64(size)) * _NGRAM_MULTIPLIER
            hashes ^= hashes >> np.uint64(29)
            if size in sizes:
                row_indices = text_indices[: len(hashes)]
                column_indices = ((hashes * _NGRAM_MULTIPLIER) >> np.uint64(64 - _HASH_BITS)).astype(np.int64)
                is_within_text = row_indices == text_indices[size - 1 :]
                cells.append(((row_indices << _HASH_BITS) + column_indices)[is_within_text])
        unique_cells, counts = np.unique(np.concatenate(cells), return_counts=True)
        row_starts = np.searchsorted(unique_cells, np.arange(text_count + 1) << _HASH_BITS)
        entries = counts.astype(np.float32), (unique_cells & (2**_HASH_BITS - 1)).astype(np.int32), row_starts
        matrices.append(sparse.csr_matrix(entries, (text_count, 2**_HASH_BITS)))
    return sparse.vstack(matrices, "csr")
