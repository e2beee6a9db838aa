"""A pretrained text encoder on ONNX Runtime. Each distinct text is embedded once, on this machine."""

import hashlib
import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from stackyard.arrays import Array
from stackyard.digest import hash_file, hash_values
from stackyard.errors import UserError
from stackyard.features.pretrained import fetch_file
from stackyard.features.words.texts import CHARACTERS_PER_TOKEN
from stackyard.store.atomic import open_atomically

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

LIBRARIES = ("onnxruntime", "tokenizers", "huggingface_hub")
_SECONDS_PER_WINDOW, _SECONDS_PER_TOKEN = 0.5e-3, 0.17e-3  # for the default model, on one core
_MAX_CHARACTERS_PER_TOKEN = 20
_JOB_SECONDS = 2.0


@cache
def locate_network(model: str, file: str) -> tuple[Path, Path]:
    """Return the paths of the ONNX `file` and the tokenizer of `model`, a directory or a hub repository."""
    directory = Path(model).expanduser()
    if not directory.is_dir():
        return fetch_file(model, file), fetch_file(model, "tokenizer.json")
    candidates = [directory / file, directory / Path(file).name, *sorted(directory.rglob("*.onnx"))]
    network = next(filter(Path.is_file, candidates), None)
    if not network or not (directory / "tokenizer.json").is_file():
        raise UserError(f"The model directory {model} needs an .onnx file and tokenizer.json.")
    return network, directory / "tokenizer.json"


@cache
def hash_network(model: str, file: str) -> str:
    return hash_values([hash_file(path) for path in locate_network(model, file)])


@cache
def _load_session(path: Path) -> "InferenceSession":
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])


@cache
def _load_tokenizer(path: Path) -> Callable[[str], list[int]]:
    """Return a function from a text to all its token ids, including the special tokens at both ends."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(path))
    if hasattr(tokenizer, "compile"):  # Version 1 has another API, but Transformers still requires version 0.
        compiled = tokenizer.compile()
        return lambda text: list(compiled.encode(text, padding=None, truncation=None).ids)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return lambda text: list(tokenizer.encode(text).ids)


def split_windows(token_ids: list[int], window_size: int, max_windows: int) -> list[list[int]]:
    """Split `token_ids` into windows of equal length. If more than `max_windows` are needed, space them evenly."""
    count = max(math.ceil(len(token_ids) / window_size), 1)
    if count <= max_windows:
        return [window.tolist() for window in np.array_split(np.array(token_ids, int), count)]
    starts = np.linspace(0, len(token_ids) - window_size, max_windows).astype(int)
    return [token_ids[start : start + window_size] for start in starts]


@dataclass(frozen=True)
class TextEncoder:
    """Embeds up to `max_tokens` tokens of a text as the mean over windows of `window_tokens` tokens."""

    model: str
    file: str
    max_tokens: int
    window_tokens: int
    cache_directory: Path | None = None

    def estimate_seconds(self, lengths: Array) -> Array:
        """Return the nominal core-seconds to embed each text, from their `lengths` in characters."""
        token_counts = np.minimum(2 + lengths / CHARACTERS_PER_TOKEN, self.max_tokens)
        window_counts = np.ceil(token_counts / self.window_tokens)
        return np.asarray(_SECONDS_PER_WINDOW * window_counts + _SECONDS_PER_TOKEN * token_counts)

    def embed_text(self, text: str) -> Array:
        """Return the unit vector of `text`. There are no batches, because a quantised network's output for one text
        depends on the others in its batch."""
        network_path, tokenizer_path = locate_network(self.model, self.file)
        session, tokenize_text = _load_session(network_path), _load_tokenizer(tokenizer_path)
        special_ids = tokenize_text("")
        prefix, suffix = special_ids[: len(special_ids) // 2], special_ids[len(special_ids) // 2 :]
        token_ids = tokenize_text(text[: _MAX_CHARACTERS_PER_TOKEN * self.max_tokens])
        token_ids = token_ids[len(prefix) : len(token_ids) - len(suffix)]
        window_size = min(self.window_tokens, self.max_tokens) - len(special_ids)
        vectors = []
        for window in split_windows(token_ids, window_size, math.ceil(self.max_tokens / self.window_tokens)):
            ids = np.array([prefix + window + suffix], np.int64)
            inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            output = session.run(None, {node.name: inputs[node.name] for node in session.get_inputs()})[0][0]
            vectors.append(np.atleast_2d(output).mean(axis=0))  # A network returns token vectors, or their pooling.
        vector = np.mean(vectors, axis=0)
        return np.asarray(vector / max(np.linalg.norm(vector), 1e-9), np.float16)

    def embed_texts(self, texts: Sequence[str]) -> Array:
        """Return a row for each of `texts`. Those that are not in the cache are embedded on all cores."""
        from concurrent.futures import ThreadPoolExecutor

        import loky

        keys = list(map(_hash_text, texts))
        vectors = self._read_vectors(set(keys))
        batches = self._split_batches(dict(zip(keys, texts, strict=True)), vectors)
        with ThreadPoolExecutor(loky.cpu_count()) as pool:
            for batch_vectors in pool.map(self._embed_batch, batches):
                vectors |= batch_vectors
        return np.array([vectors[key] for key in keys], np.float32)

    def list_jobs(self, texts: Sequence[str]) -> list[Callable[[], None]]:
        """Return jobs of equal size that add the missing vectors of `texts` to the cache."""
        texts_by_key = {_hash_text(text): text for text in texts}
        batches = self._split_batches(texts_by_key, self._read_vectors(set(texts_by_key)))
        return [partial(self._store_batch, batch) for batch in batches]

    def _split_batches(self, texts_by_key: dict[str, str], vectors: dict[str, Array]) -> Iterator[dict[str, str]]:
        missing = [(key, text) for key, text in texts_by_key.items() if key not in vectors]
        seconds = self.estimate_seconds(np.array([len(text) for _, text in missing])).sum()
        batch_count = math.ceil(seconds / _JOB_SECONDS)
        return (dict(missing[index::batch_count]) for index in range(min(batch_count, len(missing))))

    def _store_batch(self, texts_by_key: dict[str, str]) -> None:
        self._embed_batch(texts_by_key)

    def _embed_batch(self, texts_by_key: dict[str, str]) -> dict[str, Array]:
        vectors = {key: self.embed_text(text) for key, text in texts_by_key.items()}
        if self.cache_directory:
            with open_atomically(
                self.cache_directory / f"{self._file_prefix}-{hash_values(list(vectors))}.bin"
            ) as file:
                np.savez(file, keys=np.array(list(vectors), "S"), vectors=np.array(list(vectors.values())))
        return vectors

    @property
    def _file_prefix(self) -> str:
        return f"embedded-{hash_values(hash_network(self.model, self.file), self.max_tokens, self.window_tokens)}"

    def _read_vectors(self, keys: set[str]) -> dict[str, Array]:
        vectors: dict[str, Array] = {}
        for path in self.cache_directory.glob(f"{self._file_prefix}-*.bin") if self.cache_directory else ():
            try:
                with np.load(path, allow_pickle=False) as archive:
                    stored_keys = archive["keys"].astype(str).tolist()
                    if not keys.isdisjoint(stored_keys):
                        vectors |= zip(stored_keys, archive["vectors"], strict=True)
                        os.utime(path)  # The cache evicts the least recently used files.
            except Exception:  # The file is damaged or has just been evicted, so its texts are embedded again.
                continue
        return vectors


def _hash_text(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=16).hexdigest()
