"""Sparse counts of word or character n-grams, and simple statistics of style."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stackyard.config.specs import Spec
from stackyard.dataset.columns import TEXT_KINDS
from stackyard.dataset.competition import Competition
from stackyard.features.step import Columns, Step, StepCost, StepScope
from stackyard.features.words.hashing import count_ngrams
from stackyard.features.words.texts import count_characters, count_levels, factorize_texts, resolve_max_length
from stackyard.schema.kinds import ColumnKind

_LIST_SEPARATORS = ",;|"
_STYLE_PATTERNS = {
    "capitals": r"\p{Lu}",
    "digits": r"\d",
    "marks": r"[^\p{L}\d\s]",
    "short words": r"\b\pL{1,3}\b",
    "long words": r"\pL{8,}",
    "shouted words": r"\b\p{Lu}{2,}\b",
    "links": "https?:",
    "other scripts": r"[^\x00-\x7f]",
}
_PUNCTUATION = ".,;:!?\"'-(#@\n"
_MAX_STYLE_LENGTH = 5000


class Ngrams(Step):
    """Counts the n-grams, for each n in `sizes`, of words or `letters` in the first `longest` characters of a text.

    For the columns in `lists`, it also counts whole list items.
    """

    scope = StepScope.ROW
    input_kinds = TEXT_KINDS
    may_be_sparse = True

    def __init__(
        self, letters: bool, sizes: list[int], lowercase: bool, longest: int | None = None, lists: Sequence[str] = ()
    ) -> None:
        self.use_characters, self.sizes, self.lowercase = letters, sizes, lowercase
        self.max_length, self.list_columns = longest, lists

    @property
    def _terms_per_character(self) -> float:
        return len(self.sizes) / (1 if self.use_characters else 5)

    def resolve_params(self, data: Competition, budget: float | None) -> Spec:
        params: Spec = {}
        if not self.max_length:
            params |= resolve_max_length(data, budget, characters_per_second=6e5 / self._terms_per_character)
        if self.use_characters:
            return params
        if names := [name for name in data.get_feature_names(*TEXT_KINDS) if _is_list(data.columns[name].levels)]:
            params["lists"] = names
        return params

    def estimate_cost(self, data: Competition) -> StepCost:
        columns = [data.columns[name] for name in data.get_feature_names(*TEXT_KINDS)]
        row_length = sum(count_characters(column, self.max_length) / count_levels(column) for column in columns)
        term_count = self._terms_per_character * row_length
        row_seconds = 30e-9 * term_count
        return StepCost(0.8 * term_count, once=row_seconds * (len(data.y) + len(data.test)), per_row=row_seconds)

    def transform(self, frame: pd.DataFrame) -> Columns:
        blocks = {}
        unit = "letters" if self.use_characters else "words"
        for name in self.selected_columns:
            codes, texts = factorize_texts(frame[name], self.max_length)
            if self.lowercase:
                texts = texts.str.lower()
            blocks[f"{name}:{unit} {self.sizes}"] = count_ngrams(texts, self.sizes, self.use_characters)[codes]
            if name in self.list_columns:
                blocks[f"{name}:items"] = count_ngrams(texts, [1], False, separators=_LIST_SEPARATORS)[codes]
        return blocks


def _is_list(levels: pd.Index) -> bool:
    """Return whether over 70% of `levels` have several items, and an item has at most three words on average."""
    sample = pd.Series(levels[:: max(len(levels) // 300, 1)], dtype="str")
    item_counts = sample.str.count(f"[{_LIST_SEPARATORS}]") + 1
    return bool((item_counts > 1).mean() > 0.7 and sample.str.count(r"\w+").sum() <= 3 * item_counts.sum())


class Style(Step):
    """Adds the length of a text, and its rates of capitals, digits and punctuation per word."""

    scope = StepScope.ROW
    input_kinds = (ColumnKind.TEXT,)

    def estimate_cost(self, data: Competition) -> StepCost:
        feature_count = len(_STYLE_PATTERNS) + len(_PUNCTUATION) + 3
        return StepCost(feature_count * len(data.get_feature_names(ColumnKind.TEXT)), once=0.1)

    def transform(self, frame: pd.DataFrame) -> Columns:
        columns: Columns = {}
        for name in self.selected_columns:
            codes, texts = factorize_texts(frame[name])
            lengths, prefixes = texts.str.len().to_numpy(float), pa.array(texts.str[:_MAX_STYLE_LENGTH])
            word_counts = pc.count_substring(prefixes, " ").to_numpy() + 1.0
            word_lengths = np.minimum(lengths, _MAX_STYLE_LENGTH) / word_counts
            features = {"letters": lengths, "word count": word_counts, "word length": word_lengths}
            for feature, pattern in _STYLE_PATTERNS.items():
                features[feature] = pc.count_substring_regex(prefixes, pattern).to_numpy() / word_counts
            for character in _PUNCTUATION:
                features[f"{character!r} a word"] = pc.count_substring(prefixes, character).to_numpy() / word_counts
            columns |= {f"{name}:{feature}": values[codes] for feature, values in features.items()}
        return columns
