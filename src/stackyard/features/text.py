"""A few dense columns for a text or a name: the SVD of its TF-IDF, and an out-of-fold ridge prediction."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.config.specs import Spec
from stackyard.dataset.columns import TEXT_KINDS, compute_mean_length
from stackyard.dataset.competition import Competition
from stackyard.features.base import FoldTarget, get_used_levels
from stackyard.features.sharing import call_cached
from stackyard.features.step import Columns, Matrix, Step, StepCost
from stackyard.features.terms import TermVectorizer
from stackyard.features.words.texts import count_characters, factorize_texts, resolve_max_length

if TYPE_CHECKING:  # scikit-learn is imported only in workers.
    from sklearn.decomposition import TruncatedSVD
    from sklearn.linear_model import Ridge

type TextModels = tuple[TermVectorizer, TruncatedSVD, Ridge]

# Character n-grams replace words in texts that are shorter on average, unless there are so many that words repeat.
_SHORT_TEXT_LENGTH = 40
_MAX_SHORT_TEXTS = 200_000
_SVD_SAMPLE_ENTRIES = 300_000  # A sample with this many nonzero entries estimates the leading components well enough.


class Text(Step):
    """Uses the `words` most frequent terms, of up to `ngrams` words, in the first `longest` characters of each text."""

    input_kinds = TEXT_KINDS
    max_length: int | None = None

    def __init__(
        self,
        components: int = 16,
        words: int = 30_000,
        ngrams: int = 1,
        columns: list[str] | None = None,
        longest: int | None = None,
    ) -> None:
        self.components, self.columns = components, columns
        self.max_terms, self.max_ngram, self.max_length = words, ngrams, longest

    def is_applicable(self, data: Competition) -> bool:
        return bool(self.columns) or super().is_applicable(data)

    def resolve_params(self, data: Competition, budget: float | None) -> Spec:
        if self.max_length:
            return {}
        return resolve_max_length(data, budget, characters_per_second=2e5)

    def estimate_cost(self, data: Competition) -> StepCost:
        columns = [data.columns[name] for name in data.get_feature_names(*TEXT_KINDS)]
        signal_count = min(len(data.task.outputs), 4)
        character_count = sum(count_characters(column, self.max_length) for column in columns)
        seconds = 0.1 * len(columns) + 40e-9 * (1 + signal_count) * character_count
        return StepCost(len(columns) * (self.components + 2 + signal_count), once=seconds)

    def fit_transform(self, frame: pd.DataFrame, target: FoldTarget) -> Columns:
        self.models: dict[str, TextModels] = {}
        columns: Columns = {}
        for name in self.columns or self.selected_columns:
            codes, texts = factorize_texts(frame[name], self.max_length)
            mean_length = compute_mean_length(get_used_levels(frame[name].astype("category")).astype("str"))
            use_characters = self.max_ngram == 1 and mean_length < _SHORT_TEXT_LENGTH and len(texts) <= _MAX_SHORT_TEXTS
            vectorizer = TermVectorizer(self.max_terms, use_characters, self.max_ngram)
            self.models[name], predictions = call_cached(
                _fit_models, vectorizer, self.components, texts, codes, replace(target, values=None)
            )
            columns |= self._transform_column(name, frame[name])
            columns |= {f"{name}:guess{index}": values for index, values in enumerate(predictions.T)}
        return columns

    def transform(self, frame: pd.DataFrame) -> Columns:
        columns: Columns = {}
        for name in self.models:
            columns |= self._transform_column(name, frame[name])
        return columns

    def _transform_column(self, name: str, column: pd.Series) -> Columns:
        codes, texts = factorize_texts(column, self.max_length)
        features = call_cached(_transform_texts, self.models[name], texts)
        return {f"{name}:{feature}": values[codes] for feature, values in features.items()}


def _fit_models(
    vectorizer: TermVectorizer, components: int, texts: pd.Series, codes: Array, target: FoldTarget
) -> tuple[TextModels, Array]:
    """Fit on the rows whose texts are `texts[codes]`. Return the models and the ridge's out-of-fold predictions."""
    from sklearn.decomposition import TruncatedSVD

    train_indices, codes = np.unique(codes, return_inverse=True)
    terms = vectorizer.fit_transform(texts, train_indices)
    svd = TruncatedSVD(max(min(components, min(terms.shape) - 1), 1), n_iter=2, random_state=0)
    stride = max(min(terms.nnz // _SVD_SAMPLE_ENTRIES, len(train_indices) // (4 * components)), 1)
    svd.fit(terms[::stride])
    svd.components_ = svd.components_.astype(np.float32)
    predictions = np.zeros(target.signals.shape)
    for fold in np.unique(target.inner_folds):
        is_validation = target.inner_folds == fold
        is_train = target.inner_folds < fold if target.ordered else ~is_validation
        if is_train.any():
            ridge = _fit_ridge(terms, codes[is_train], target.select_rows(np.flatnonzero(is_train)))
            predictions[is_validation] = _predict_signals(ridge, terms)[codes[is_validation]]
    return (vectorizer, svd, _fit_ridge(terms, codes, target)), predictions


def _fit_ridge(terms: Matrix, codes: Array, target: FoldTarget) -> "Ridge":
    """Rows with the same text are merged into one, with their total weight and their mean target."""
    from sklearn.linear_model import Ridge

    sample_weight = np.ones(len(codes)) if target.sample_weight is None else target.sample_weight
    weights = np.bincount(codes, sample_weight)
    used = np.flatnonzero(weights)
    totals = np.column_stack([np.bincount(codes, signal * sample_weight)[used] for signal in target.signals.T])
    return Ridge(alpha=3.0, solver="sparse_cg", tol=1e-2).fit(terms[used], totals / weights[used, None], weights[used])


def _predict_signals(ridge: "Ridge", terms: Matrix) -> Array:
    return np.asarray(ridge.predict(terms)).reshape(terms.shape[0], -1)


def _transform_texts(models: TextModels, texts: pd.Series) -> Columns:
    vectorizer, svd, ridge = models
    terms = vectorizer.transform(texts)
    columns = {"length": texts.str.len().to_numpy(float), "words": texts.str.count(" ").to_numpy(float)}
    columns |= {f"svd{index}": values for index, values in enumerate(svd.transform(terms).T)}
    return columns | {f"guess{index}": values for index, values in enumerate(_predict_signals(ridge, terms).T)}
