"""Statistics of writing quality: sentence lengths, punctuation, vocabulary, misspellings and unusual phrases."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stackyard.arrays import Array
from stackyard.dataset.columns import UNSPACED
from stackyard.dataset.competition import Competition
from stackyard.features.base import FoldTarget
from stackyard.features.sharing import call_cached
from stackyard.features.step import Columns, Step, StepCost
from stackyard.features.words.texts import count_characters, factorize_texts
from stackyard.schema.kinds import ColumnKind

_MAX_LENGTH = 8192  # characters
_HASH_BITS = 23
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_TOKEN_PATTERN = re.compile(rf"{UNSPACED}|[^\W{UNSPACED[1:-1]}]+|[^\w\s]")
_COUNT_LIMITS = (0, 2, 10, 50, 300)  # occurrences of an n-gram in the other training texts
_ASSOCIATION_LIMITS = (-3, -2, -1, 0, 1, 2, 3)  # pointwise mutual information of adjacent tokens
_COMMON_WORD_COUNT = 20
_MAX_WORD_LENGTH = 30
_LONG_SENTENCE_WORDS = 40
_PATTERNS = {
    "commas": ",",
    "apostrophes": r"\pL['’]\pL",
    "quotes and brackets": r'["“(]',
    "colons and dashes": r"[:;—]| - ",
    "questions and exclamations": "[?!]",
    "sentence ends": "[.?!]+",
    "lowercase sentence starts": r"([.?!]\s+|\n\s*)\p{Ll}",
    "capitals inside sentences": r"[\p{Ll},] +\p{Lu}\p{Ll}",
    "single lowercase letters": r" [b-z] ",
    "spaces before punctuation": r"\s[,.?!;:]",
    "punctuation without a space": r"[,.?!;:]\pL",
    "commas after an opening word": r"([.?!]\s+|\n)\p{Lu}\pL*( \pL+)?,",
    "paragraphs": r"\n\s*\n",
    "breaks inside sentences": r"[\pL,] *\n",
    "words of 7 letters": r"\pL{7,}",
    "words of 10 letters": r"\pL{10,}",
}


@dataclass(frozen=True)
class _Corpus:
    """Tokenised texts. The arrays have a column per token, and in two dimensions a row per n-gram size from 1 to 3."""

    vocabulary: Array
    word_indices: Array  # into `vocabulary`
    text_indices: Array
    ngram_hashes: Array  # of the n-gram that ends at the token
    repeat_counts: Array  # the occurrences of that n-gram in the same text

    def select_texts(self, text_indices: Array) -> "_Corpus":
        tokens = np.flatnonzero(np.isin(self.text_indices, text_indices))
        arrays = self.word_indices, self.text_indices, self.ngram_hashes, self.repeat_counts
        return _Corpus(self.vocabulary, *(array.take(tokens, axis=-1) for array in arrays))


class _LanguageModel:
    """The n-gram counts of the training texts. No dictionary is needed, so it works in any language: a misspelling is
    a rare word that resembles a common one, and a grammatical error is a rare sequence of common words."""

    def __init__(self, corpus: _Corpus, text_hashes: Array) -> None:
        self.text_hashes, self.token_count = text_hashes, len(corpus.word_indices)
        hashes, counts = np.unique(corpus.ngram_hashes, return_counts=True)
        self.ngram_hashes, self.ngram_counts = hashes, counts.astype(np.int32)
        word_counts = np.bincount(corpus.word_indices, minlength=len(corpus.vocabulary))
        self.common_words = sorted(corpus.vocabulary[word_counts >= _COMMON_WORD_COUNT])

    def compute_features(self, corpus: _Corpus, text_hashes: Array) -> Columns:
        """Return a value for each of `text_hashes`. The values of texts that `corpus` lacks are zero."""
        text_count, text_indices = len(text_hashes), corpus.text_indices.astype(int)
        lengths = np.maximum(np.bincount(text_indices, minlength=text_count), 1)

        def compute_mean(values: Array) -> Array:
            return np.asarray(np.bincount(text_indices, values, text_count) / lengths)

        def compute_shares(name: str, values: Array, limits: tuple[int, ...]) -> Columns:
            cells = text_indices * (len(limits) + 1) + sum((values > limit).view(np.int8) for limit in limits)
            histograms = np.bincount(cells, minlength=text_count * (len(limits) + 1)).reshape(text_count, -1)
            shares = histograms.cumsum(axis=1) / lengths[:, None]
            return {f"{name} up to {limit}": shares[:, index] for index, limit in enumerate(limits)}

        table = np.zeros(2**_HASH_BITS, np.float32)
        table[self.ngram_hashes] = self.ngram_counts
        # A training text is left out of its own counts, so that it gets the features that a new text would.
        is_training_text = np.isin(text_hashes, self.text_hashes)
        counts = table[corpus.ngram_hashes] - corpus.repeat_counts * is_training_text[text_indices]
        features: Columns = {}
        for size, (ngram_counts, repeat_counts) in enumerate(zip(counts, corpus.repeat_counts, strict=True), 1):
            features |= compute_shares(f"{size}-gram count", ngram_counts, _COUNT_LIMITS)
            features[f"{size}-gram log count"] = compute_mean(np.log1p(ngram_counts))
            features[f"{size}-gram distinct share"] = distinct_share = compute_mean(1 / repeat_counts)
            features[f"{size}-gram root type-token ratio"] = distinct_share * np.sqrt(lengths)
        word_counts, pair_counts = counts[:2]
        expected_counts = word_counts * _shift_within_texts(word_counts, text_indices) / max(self.token_count, 1)
        association = np.log((pair_counts + 0.5) / (expected_counts + 0.5))
        features["association"] = compute_mean(association)
        features |= compute_shares("association", association, _ASSOCIATION_LIMITS)
        is_rare = word_counts < _COMMON_WORD_COUNT
        is_misspelt = self._find_misspellings(corpus, is_rare)
        is_long = np.array([len(word) > 6 for word in corpus.vocabulary], bool)[corpus.word_indices]
        word_classes = {
            "misspellings": is_misspelt,
            "unique misspellings": is_misspelt & (word_counts <= 2),
            "rare short words": ~is_long & (word_counts < 5),
            "uncommon long words": is_long & (word_counts > 5) & (word_counts < 300),
        }
        return features | {name: np.sqrt(compute_mean(mask)) for name, mask in word_classes.items()}

    def _find_misspellings(self, corpus: _Corpus, is_rare: Array) -> Array:
        """Mark the rare tokens that are about one edit from a common word, unless they only add a final letter."""
        common_words = set(self.common_words)
        variants = set().union(*map(_list_deletions, common_words))
        is_similar = np.zeros(len(corpus.vocabulary), bool)
        for index in np.unique(corpus.word_indices[is_rare]):
            word = corpus.vocabulary[index]
            if 2 < len(word) <= _MAX_WORD_LENGTH and word[:-1] not in common_words:
                is_similar[index] = not variants.isdisjoint(_list_deletions(word))
        return np.asarray(is_rare & is_similar[corpus.word_indices])


class Quality(Step):
    """Adds about 60 columns for each text. They use the fold's training texts, but not the target."""

    input_kinds = (ColumnKind.TEXT,)

    def estimate_cost(self, data: Competition) -> StepCost:
        columns = [data.columns[name] for name in data.get_feature_names(ColumnKind.TEXT)]
        character_count = sum(count_characters(column, _MAX_LENGTH) for column in columns)
        return StepCost(61 * len(columns), once=5e-7 * character_count, per_fold=0.1 + 8e-8 * character_count)

    def fit(self, frame: pd.DataFrame, target: FoldTarget) -> None:
        self.models: dict[str, _LanguageModel] = {}
        for name in self.selected_columns:
            codes, texts = factorize_texts(frame[name], _MAX_LENGTH)
            self.models[name] = call_cached(_fit_language_model, texts, np.unique(codes))

    def transform(self, frame: pd.DataFrame) -> Columns:
        columns: Columns = {}
        for name, model in self.models.items():
            codes, texts = factorize_texts(frame[name], _MAX_LENGTH)
            features = call_cached(_compute_text_features, model, texts, codes)
            columns |= {f"{name}:{feature}": values for feature, values in features.items()}
        return columns


def _fit_language_model(texts: pd.Series, train_indices: Array) -> _LanguageModel:
    corpus, text_hashes, _ = call_cached(_analyse_texts, texts)
    text_hashes, first_indices = np.unique(text_hashes[train_indices], return_index=True)  # Truncation can merge texts.
    return _LanguageModel(corpus.select_texts(train_indices[first_indices]), text_hashes)


def _compute_text_features(model: _LanguageModel, texts: pd.Series, codes: Array) -> Columns:
    corpus, text_hashes, statistics = call_cached(_analyse_texts, texts)
    features = statistics | model.compute_features(corpus.select_texts(codes), text_hashes)
    return {name: values[codes] for name, values in features.items()}


def _list_deletions(word: str) -> list[str]:
    """Return `word` and its variants without one letter. Two words that are one edit apart share a variant."""
    return [word, *(word[:index] + word[index + 1 :] for index in range(min(len(word), _MAX_WORD_LENGTH)))]


def _shift_within_texts(values: Array, text_indices: Array) -> Array:
    """Return the value of each token's predecessor, or zero for the first token of a text."""
    return np.asarray(np.roll(values, 1) * (np.diff(text_indices, prepend=-1) == 0))


def _analyse_texts(texts: pd.Series) -> tuple[_Corpus, Array, Columns]:
    """Return what is the same in every fold: the tokens, and a hash and the statistics of each text."""
    return _tokenize_texts(texts), pd.util.hash_array(texts.to_numpy(object)), _compute_statistics(texts)


def _tokenize_texts(texts: pd.Series) -> _Corpus:
    tokens = pa.array((_TOKEN_PATTERN.findall(text.lower()) for text in texts), pa.large_list(pa.large_string()))
    encoded = tokens.flatten().dictionary_encode()
    vocabulary, word_indices = np.array(encoded.dictionary.to_pylist(), object), encoded.indices.to_numpy()
    text_indices = pc.list_parent_indices(tokens).to_numpy()
    word_hashes = hashes = pd.util.hash_array(vocabulary)[word_indices]
    ngram_hashes, repeat_counts = np.empty((3, len(hashes)), np.int32), np.empty((3, len(hashes)), np.int16)
    for index in range(3):
        ngram_hashes[index] = (hashes * _HASH_MULTIPLIER) >> np.uint64(64 - _HASH_BITS)
        cells = pd.factorize((text_indices << _HASH_BITS) + ngram_hashes[index])[0]
        repeat_counts[index] = np.bincount(cells)[cells]
        hashes = (_shift_within_texts(hashes, text_indices) + np.uint64(index + 1)) * _HASH_MULTIPLIER + word_hashes
    return _Corpus(vocabulary, word_indices, text_indices.astype(np.int32), ngram_hashes, repeat_counts)


def _compute_statistics(texts: pd.Series) -> Columns:
    array = pa.array(texts.tolist(), pa.large_string())
    word_counts = np.maximum(_count_words(array), 1)
    statistics = {"log word count": np.log(word_counts)}
    for name, pattern in _PATTERNS.items():
        statistics[name] = np.sqrt(pc.count_substring_regex(array, pattern).to_numpy() / word_counts)
    for unit, pattern in (("sentence", r"[.?!。\n]+"), ("clause", r"[.?!。,;:，\n]+")):
        parts = pc.split_pattern_regex(array, pattern)
        lengths = pd.Series(_count_words(parts.flatten()), pc.list_parent_indices(parts).to_numpy())
        lengths = lengths[lengths > 0]
        summary = np.log(lengths).groupby(level=0).agg(["mean", "std", "max"])
        summary["long share"] = lengths.where(lengths > _LONG_SENTENCE_WORDS, 0).groupby(level=0).sum()
        summary = summary.reindex(range(len(texts))).astype(float).fillna(0.0)
        summary["long share"] /= word_counts
        statistics |= {f"{unit} length {name}": values.to_numpy() for name, values in summary.items()}
    return statistics


def _count_words(texts: pa.Array) -> Array:
    return np.asarray(pc.count_substring_regex(texts, r"\S+").to_numpy(), float)
