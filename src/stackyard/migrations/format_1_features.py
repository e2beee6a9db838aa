"""Converts the one feature class of format 1 whose state differs by more than its attribute names."""

from typing import Any

from stackyard.features.terms import TermVectorizer


class Format1TermVectorizer(TermVectorizer):
    """Becomes a `TermVectorizer` when unpickled. Format 1 stored a whole `TfidfTransformer` for its IDF."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        TermVectorizer.__init__(self, state["most"], state["letters"], state["ngrams"])
        self.column_indices, self.idf = state["kept"], state["weights"].idf_
        object.__setattr__(self, "__class__", TermVectorizer)
