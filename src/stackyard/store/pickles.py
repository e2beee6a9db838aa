"""Compressed pickles, and the signatures that keep one user from loading another's."""

import hmac
import os
import pickle
import secrets
from collections.abc import Buffer
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any

import cloudpickle
import platformdirs
import pyarrow as pa
from filelock import FileLock

from stackyard.store.bytecode import reduce_code

_SIGNATURE_BYTES = 32
_SIZE_BYTES = 8


class VersionedPickler(cloudpickle.Pickler):
    """Stores each code object with its source and its Python version, so that it is safe to load on any version."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            return reduce_code(value)
        return super().reducer_override(value)


class _SizeLimitError(Exception):
    pass


@dataclass
class _LimitedWriter:
    stream: pa.NativeFile
    max_bytes: float
    byte_count: int = 0

    def write(self, data: Buffer) -> None:
        view = pickle.PickleBuffer(data).raw()
        self.byte_count += view.nbytes
        if self.byte_count > self.max_bytes:
            raise _SizeLimitError
        self.stream.write(view)


def serialize_object(
    value: object, megabytes: float, pickler: type[VersionedPickler] = VersionedPickler
) -> bytes | None:
    """Return a compressed pickle, or None if `value` cannot be pickled or exceeds `megabytes` before compression."""
    compressed = pa.BufferOutputStream()
    with pa.CompressedOutputStream(compressed, "zstd") as stream:  # The uncompressed pickle is never held in memory.
        writer = _LimitedWriter(stream, megabytes * 2**20)
        try:
            pickler(writer).dump(value)
        except (_SizeLimitError, pickle.PicklingError, TypeError):
            return None
    return writer.byte_count.to_bytes(_SIZE_BYTES) + bytes(compressed.getvalue())


def decompress_pickle(content: bytes) -> bytes:
    return bytes(pa.decompress(content[_SIZE_BYTES:], int.from_bytes(content[:_SIZE_BYTES]), "zstd", asbytes=True))


def deserialize_object(content: bytes) -> Any:
    return pickle.loads(decompress_pickle(content))


def sign_bytes(name: str, content: bytes) -> bytes:
    return _compute_signature(name, content) + content


def verify_bytes(name: str, signed: bytes) -> bytes | None:
    """Return the content, or None unless the current user signed it under `name`."""
    signature, content = signed[:_SIGNATURE_BYTES], signed[_SIGNATURE_BYTES:]
    if hmac.compare_digest(signature, _compute_signature(name, content)):
        return content
    return None


def _compute_signature(name: str, content: bytes) -> bytes:
    return hmac.digest(_load_secret() + name.encode(), content, "sha256")


def get_secret_directory() -> Path:
    return Path(platformdirs.user_data_dir("stackyard"))


@cache
def _load_secret() -> bytes:
    if secret := os.environ.get("STACKYARD_SECRET"):
        return secret.encode()
    path = get_secret_directory() / "secret"
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not path.exists() or path.stat().st_size != 64:
                path.write_text(secrets.token_hex(32))
            return path.read_bytes()
    except OSError:
        return secrets.token_bytes(32)  # Without a writable home directory, `predict` refits the models.
