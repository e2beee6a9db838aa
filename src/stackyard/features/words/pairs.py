"""The similarity of two texts in a row, such as a query and a title."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.config.specs import Spec
from stackyard.dataset.competition import Competition
from stackyard.features.step import Columns, Matrix, Step, StepCost, StepScope
from stackyard.features.tfidf import apply_tfidf, compute_idf
from stackyard.features.words.hashing import count_ngrams
from stackyard.features.words.texts import count_characters, factorize_texts, find_text_pairs

_MAX_LENGTH = 2000
_BATCH_ROWS = 20_000
_count_words = partial(count_ngrams, use_characters=False, punctuation=False)
_TERM_COUNTERS = {
    "words": partial(_count_words, sizes=[1]),
    "stems": partial(_count_words, sizes=[1], stem_length=4),
    "word pairs": partial(_count_words, sizes=[2], stem_length=4),
    "letters": partial(count_ngrams, sizes=[3], use_characters=True),
    "long runs": partial(count_ngrams, sizes=[5], use_characters=True),
}


@dataclass(frozen=True)
class TextVectors:
    """The vectors of a column's distinct texts. Row i of the column has the vector `matrix[codes[i]]`."""

    matrix: Matrix
    codes: Array


class PairStep(Step):
    """A step on `pairs` of text columns, which are inferred if they are not specified."""

    def __init__(self, pairs: list[list[str]] | None = None) -> None:
        self.pairs = pairs or []

    def resolve_params(self, data: Competition, budget: float | None) -> Spec:
        return {"pairs": self.pairs or find_text_pairs(data)}

    def is_applicable(self, data: Competition) -> bool:
        return bool(self.pairs)

    def select_columns(self, kinds: Mapping[str, str]) -> None:
        self.pairs = [pair for pair in self.pairs if set(pair) <= set(kinds)]

    def estimate_cost(self, data: Competition) -> StepCost:
        character_count = sum(count_characters(data.columns[name], _MAX_LENGTH) for pair in self.pairs for name in pair)
        return StepCost(25 * len(self.pairs), once=0.1 + 2e-7 * character_count)


def _normalise_texts(column: pd.Series) -> tuple[Array, pd.Series]:
    """Return `factorize_texts(column)` in lower case, with a space between a number and its unit."""
    codes, texts = factorize_texts(column, _MAX_LENGTH)
    texts = texts.str.lower().str.replace(r"(\d)([a-z])", r"\1 \2", regex=True)
    return codes, texts.str.replace(r"([a-z])(\d)", r"\1 \2", regex=True)


def _compute_dot_products(first: TextVectors, second: TextVectors) -> Array:
    """Return the dot product of the two vectors of each row."""
    products = []
    for start in range(0, len(first.codes), _BATCH_ROWS):
        left = first.matrix[first.codes[start : start + _BATCH_ROWS]]
        right = second.matrix[second.codes[start : start + _BATCH_ROWS]]
        elementwise = left * right if isinstance(left, np.ndarray) else left.multiply(right)
        products.append(np.asarray(elementwise.sum(axis=1)).ravel())
    return np.concatenate(products).astype(float)


class SharedTerms(PairStep):
    """Adds the share of terms that the two texts have in common, for several kinds of term."""

    scope = StepScope.ROW

    def transform(self, frame: pd.DataFrame) -> Columns:
        columns: Columns = {}
        for first_name, second_name in self.pairs:
            features = _compute_overlaps(frame[first_name], frame[second_name])
            columns |= {
                f"{first_name} & {second_name}:{name}": values.astype(float) for name, values in features.items()
            }
        return columns


def _compute_overlaps(first_column: pd.Series, second_column: pd.Series) -> Columns:
    first_codes, first_texts = _normalise_texts(first_column)
    second_codes, second_texts = _normalise_texts(second_column)
    features: Columns = {}
    for kind, count_terms in _TERM_COUNTERS.items():
        first = TextVectors(count_terms(first_texts).sign(), first_codes)
        second = TextVectors(count_terms(second_texts).sign(), second_codes)
        common_counts = _compute_dot_products(first, second)
        first_counts = np.diff(first.matrix.indptr)[first_codes]
        second_counts = np.diff(second.matrix.indptr)[second_codes]
        features[f"{kind} of first"] = common_counts / np.maximum(first_counts, 1)
        features[f"{kind} of second"] = common_counts / np.maximum(second_counts, 1)
        features[f"{kind} of both"] = common_counts / np.maximum(first_counts + second_counts - common_counts, 1)
        if kind == "stems":
            features["shared"] = common_counts
            features["only in first"] = first_counts - common_counts
            features["only in second"] = second_counts - common_counts
            features |= _match_head_words(first_texts, first, second_texts, second)
    return features


def _match_head_words(
    first_texts: pd.Series, first: TextVectors, second_texts: pd.Series, second: TextVectors
) -> Columns:
    """Compare the stems at the ends of the texts, because the last word of a noun phrase usually names its subject."""

    def extract_stems(texts: pd.Series, pattern: str, codes: Array) -> TextVectors:
        return TextVectors(_TERM_COUNTERS["stems"](texts.str.extract(pattern)[0].fillna("")), codes)

    first_start = extract_stems(first_texts, r"(\w+)", first.codes)
    first_end = extract_stems(first_texts, r"(\w+)\W*$", first.codes)
    second_end = extract_stems(second_texts, r"(\w+)\W*$", second.codes)
    main_phrases = second_texts.str.replace(r" (with|for|in|\().*", "", regex=True)
    second_subject = extract_stems(main_phrases, r"((?:\w+\W+)?\w+)\W*$", second.codes)
    return {
        "first's last word": _compute_dot_products(first_end, second),
        "first's first word": _compute_dot_products(first_start, second),
        "second's last word": _compute_dot_products(first, second_end),
        "same last word": _compute_dot_products(first_end, second_end),
        "second's subject": _compute_dot_products(first, second_subject),
        "same subject": _compute_dot_products(first_end, second_subject),
    }


def compute_peer_similarities(first: TextVectors, second: TextVectors) -> Columns:
    """Return the cosine similarity of each row's two unit vectors, and compare it with those of the row's peers.

    A row's peers are the other distinct pairs with the same first text.
    """
    from scipy import sparse

    pairs, pair_indices = np.unique(np.column_stack([first.codes, second.codes]), axis=0, return_inverse=True)
    groups, second_codes = pairs.T
    first, second = TextVectors(first.matrix, groups), TextVectors(second.matrix, second_codes)
    cosine = pd.Series(_compute_dot_products(first, second))
    group_sizes = np.bincount(groups)[groups]
    shape = first.matrix.shape[0], second.matrix.shape[0]
    group_sums = sparse.csr_matrix((np.ones(len(pairs), np.float32), (groups, second_codes)), shape) @ second.matrix
    if sparse.issparse(group_sums):
        group_sums.sort_indices()
    peer_sums = _compute_dot_products(TextVectors(group_sums, groups), second) - _compute_dot_products(second, second)
    peer_cosine = pd.Series(peer_sums / np.where(group_sizes > 1, group_sizes - 1, np.nan))
    features = {"cosine": cosine, "mean cosine": cosine.groupby(groups).transform("mean"), "like peers": peer_cosine}
    for name, values in (("cosine", cosine), ("like peers", peer_cosine)):
        grouped = values.round(5).groupby(groups)
        features[f"{name} above mean"] = values - grouped.transform("mean")
        features[f"{name} below best"] = grouped.transform("max") - values
        features[f"{name} rank"] = grouped.rank(pct=True)
    features["cosine above second's mean"] = cosine - cosine.groupby(second_codes).transform("mean")
    features["peers"] = pd.Series(group_sizes)
    features["second's rows"] = pd.Series(np.bincount(second_codes)[second_codes])
    return {name: values.to_numpy(float)[pair_indices.ravel()] for name, values in features.items()}


class Peers(PairStep):
    """Adds `compute_peer_similarities` of the TF-IDF of stems and of character trigrams."""

    scope = StepScope.TABLE

    def transform(self, frame: pd.DataFrame) -> Columns:
        columns: Columns = {}
        for first_name, second_name in self.pairs:
            first_codes, first_texts = _normalise_texts(frame[first_name])
            second_codes, second_texts = _normalise_texts(frame[second_name])
            for kind in ("stems", "letters"):
                first_counts, second_counts = _TERM_COUNTERS[kind](first_texts), _TERM_COUNTERS[kind](second_texts)
                idf = compute_idf(second_counts)
                features = compute_peer_similarities(
                    TextVectors(apply_tfidf(first_counts, idf), first_codes),
                    TextVectors(apply_tfidf(second_counts, idf), second_codes),
                )
                columns |= {f"{first_name} & {second_name}:{kind} {name}": values for name, values in features.items()}
        return columns
