"""The vectoriser of the `text` feature set. Texts are tokenised once, and each fold only weights the counts."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stackyard.arrays import Array
from stackyard.features.sharing import call_cached
from stackyard.features.step import Matrix
from stackyard.features.tfidf import apply_tfidf, compute_idf, select_frequent_columns


def count_terms(texts: pd.Series, use_characters: bool, max_ngram: int) -> Matrix:
    """Return the hashed counts of character 3- and 4-grams within words, or of word n-grams up to `max_ngram`."""
    from scipy import sparse
    from sklearn.feature_extraction.text import HashingVectorizer

    hasher = HashingVectorizer(alternate_sign=False, norm=None, dtype=np.float32)
    if use_characters:
        hasher.set_params(analyzer="char_wb", ngram_range=(3, 4))
    else:
        hasher.set_params(token_pattern=r"\w+", ngram_range=(1, max_ngram))
    if max_ngram > 1:
        return hasher.transform(texts)
    # No term spans a space, so only the distinct whitespace-separated tokens need the slow Python analyser.
    tokens = pc.utf8_split_whitespace(pa.array(texts.tolist(), pa.large_string()))
    encoded = tokens.flatten().dictionary_encode()
    entries = np.ones(len(encoded), np.float32), encoded.indices.to_numpy(), tokens.offsets.to_numpy()
    token_counts = sparse.csr_matrix(entries, (len(texts), len(encoded.dictionary)))
    return token_counts @ hasher.transform(encoded.dictionary.to_pylist())


class TermVectorizer:
    """TF-IDF of the `max_terms` most frequent terms of `count_terms`."""

    def __init__(self, max_terms: int, use_characters: bool, max_ngram: int) -> None:
        self.max_terms, self.use_characters, self.max_ngram = max_terms, use_characters, max_ngram

    def fit_transform(self, texts: pd.Series, train_indices: Array) -> Matrix:
        """Fit on the `texts` at `train_indices`, and return the rows of those texts only."""
        counts = call_cached(count_terms, texts, self.use_characters, self.max_ngram)[train_indices]
        # SVD needs two columns, even if the texts contain no term.
        self.column_indices = np.union1d(select_frequent_columns(counts, self.max_terms), [0, 1])
        self.idf = compute_idf(counts, self.column_indices)
        return apply_tfidf(counts[:, self.column_indices], self.idf)

    def transform(self, texts: pd.Series) -> Matrix:
        counts = call_cached(count_terms, texts, self.use_characters, self.max_ngram)
        return apply_tfidf(counts[:, self.column_indices], self.idf)
