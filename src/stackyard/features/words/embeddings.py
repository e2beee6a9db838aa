"""Pretrained embeddings of texts, and the similarity of two texts' embeddings. They need the extra `embeddings`."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from stackyard.config.specs import Spec
from stackyard.dataset.competition import Competition
from stackyard.errors import UserError
from stackyard.features.sharing import get_cache_directory
from stackyard.features.step import Columns, StepCost, StepScope
from stackyard.features.words.encoder import LIBRARIES, TextEncoder, hash_network
from stackyard.features.words.pairs import PairStep, TextVectors, compute_peer_similarities
from stackyard.features.words.texts import DEFAULT_BUDGET, factorize_texts, find_text_pairs
from stackyard.keys import get_library_version
from stackyard.schema.kinds import ColumnKind

_DEFAULT_WINDOW_TOKENS = 128
_MIN_TOKENS, _MAX_TOKENS = 8, 2048
_CORE_SECONDS_PER_BUDGET_SECOND = 0.6  # More than one window of a text is embedded only within this cost.
_SAMPLE_SECONDS = 0.3


def has_libraries() -> bool:
    return all(map(get_library_version, LIBRARIES))


class Embeddings(PairStep):
    """Adds a block for each of `columns`, and the elementwise product of the blocks of each of `pairs`.

    Up to `tokens` tokens of a text are embedded, in windows of `window` tokens. `revision` is the model's hash.
    """

    scope = StepScope.ROW
    window: int | None = None

    def __init__(
        self,
        model: str,
        file: str,
        tokens: int | None,
        window: int | None = None,
        columns: list[str] | None = None,
        pairs: list[list[str]] | None = None,
        revision: str = "",
    ) -> None:
        super().__init__(pairs)
        self.model, self.file, self.revision = model, file, revision
        self.tokens, self.window, self.columns = tokens, window, columns or []
        for name, value in (("tokens", tokens), ("window", window)):
            if value is not None and (not isinstance(value, int) or value < _MIN_TOKENS):
                raise UserError(f"features.embeddings.{name} must be null or at least {_MIN_TOKENS}; got {value!r}.")

    def _create_encoder(self, cache_directory: Path | None = None) -> TextEncoder:
        window = self.window or self.tokens or _DEFAULT_WINDOW_TOKENS
        return TextEncoder(self.model, self.file, self.tokens or window, window, cache_directory)

    def resolve_params(self, data: Competition, budget: float | None) -> Spec:
        if not has_libraries():
            raise UserError("features=embeddings needs the extra of that name: run `make install EXTRAS=embeddings`.")
        params = super().resolve_params(data, budget)
        paired = [name for pair in self.pairs or find_text_pairs(data) for name in pair]
        columns = self.columns or sorted({*data.get_feature_names(ColumnKind.TEXT), *paired})
        params |= {"columns": columns, "revision": hash_network(self.model, self.file) if columns else ""}
        if self.tokens is None:
            encoder = self._extend_encoder(_list_texts(data, columns), budget or DEFAULT_BUDGET)
            params |= {"tokens": encoder.max_tokens, "window": encoder.window_tokens}
        return params

    def _extend_encoder(self, texts: list[str], budget: float) -> TextEncoder:
        """Double the tokens per text while that reads noticeably more text and fits `budget`.

        This uses the nominal speed, so that the same `budget` gives the same recipe on every machine.
        """
        encoder, lengths = self._create_encoder(), np.array(list(map(len, texts)))
        while encoder.max_tokens < _MAX_TOKENS:
            longer = replace(encoder, max_tokens=2 * encoder.max_tokens)
            seconds = longer.estimate_seconds(lengths).sum()
            if not 1.01 * encoder.estimate_seconds(lengths).sum() < seconds <= _CORE_SECONDS_PER_BUDGET_SECOND * budget:
                break
            encoder = longer
        return encoder

    def is_applicable(self, data: Competition) -> bool:
        return bool(self.columns)

    def select_columns(self, kinds: Mapping[str, str]) -> None:
        super().select_columns(kinds)
        self.columns = [name for name in self.columns if name in kinds]

    def measure_core_seconds(self, data: Competition) -> float:
        """Time the embedding of a sample of the texts, and return the extrapolated core-seconds for all of them."""
        encoder, texts = self._create_encoder(), _list_texts(data, self.columns)
        nominal_seconds = encoder.estimate_seconds(np.array(list(map(len, texts))))
        stride = math.ceil(nominal_seconds.sum() / _SAMPLE_SECONDS)
        encoder.embed_text("")  # This loads the network.
        started = time.process_time()
        for text in texts[stride // 2 :: stride]:
            encoder.embed_text(text)
        sample_share = nominal_seconds[stride // 2 :: stride].sum() / nominal_seconds.sum()
        return float((time.process_time() - started) / sample_share)

    def estimate_cost(self, data: Competition) -> StepCost:
        return StepCost(384 * (len(self.columns) + len(self.pairs)), once=0.2)

    def list_precompute_jobs(self, data: Competition, cache_directory: Path) -> list[Callable[[], None]]:
        return self._create_encoder(cache_directory).list_jobs(_list_texts(data, self.columns))

    def embed_column(self, column: pd.Series) -> TextVectors:
        if hash_network(self.model, self.file) != self.revision:
            raise UserError(
                f"The embedding model '{self.model}' has changed since this member was trained. Train it again."
            )
        codes, texts = factorize_texts(column)
        return TextVectors(self._create_encoder(get_cache_directory()).embed_texts(texts.tolist()), codes)

    def transform(self, frame: pd.DataFrame) -> Columns:
        blocks = {}
        for name in self.columns:
            vectors = self.embed_column(frame[name])
            # The elements of a unit vector are scaled to a variance of about one, like other columns.
            blocks[name] = vectors.matrix[vectors.codes] * np.float32(vectors.matrix.shape[1] ** 0.5)
        blocks |= {f"{first} & {second}": blocks[first] * blocks[second] for first, second in self.pairs}
        return {f"{name}:embedding": block for name, block in blocks.items()}


class EmbeddedPeers(Embeddings):
    """Adds `compute_peer_similarities` of the embeddings of each of `pairs`."""

    scope = StepScope.TABLE

    def is_applicable(self, data: Competition) -> bool:
        return bool(self.pairs)

    def estimate_cost(self, data: Competition) -> StepCost:
        return StepCost(12 * len(self.pairs), once=0.2)

    def transform(self, frame: pd.DataFrame) -> Columns:
        columns: Columns = {}
        for first, second in self.pairs:
            features = compute_peer_similarities(self.embed_column(frame[first]), self.embed_column(frame[second]))
            columns |= {f"{first} & {second}:meaning {name}": values for name, values in features.items()}
        return columns


def _list_texts(data: Competition, columns: list[str]) -> list[str]:
    """Return the distinct texts of `columns` in train and test."""
    names = [name for name in columns if name in data.train]  # The others are made by the user's steps.
    parts = [factorize_texts(frame[name])[1].tolist() for name in names for frame in (data.train, data.test)]
    return list(dict.fromkeys(text for part in parts for text in part))
