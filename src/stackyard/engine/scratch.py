"""Scratch files that workers map into memory, so that they share large arrays instead of copying them."""

import mmap
import pickle
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle
from filelock import FileLock

from stackyard.store.atomic import open_atomically

_ALIGNMENT = 64


class ScratchCache:
    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def put(self, key: str, value: Any) -> None:
        buffers: list[pickle.PickleBuffer] = []
        metadata = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        spans = []
        with open_atomically(self.directory / key) as file:
            for buffer in buffers:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                spans.append((file.tell(), file.write(buffer.raw())))
            index = file.tell()
            file.write(pickle.dumps((metadata, spans)) + index.to_bytes(8))

    def get(self, key: str) -> Any:
        with (self.directory / key).open("rb") as file:
            # Copy on write: a library that alters its input changes no other process's view.
            view = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        metadata, spans = pickle.loads(view[int.from_bytes(view[-8:]) : -8])
        return pickle.loads(metadata, buffers=[view[start : start + size] for start, size in spans])

    def map_rows(self, values: Any, rows: Any) -> Any:
        """Return `values[rows]`, mapped from a temporary file so that the system may page it out."""
        import numpy as np

        with tempfile.TemporaryFile(dir=self.directory) as file:
            values[rows].tofile(file)
            file.flush()
            return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), values.dtype)

    def get_or_compute[T](self, key: str, compute: Callable[[], T]) -> T:
        """Return the value under `key`. The first worker that needs it computes it, and the others wait."""
        self.directory.mkdir(parents=True, exist_ok=True)
        with FileLock(self.directory / f"{key}.lock"):
            if not (self.directory / key).exists():
                self.put(key, compute())
        value: T = self.get(key)
        return value
