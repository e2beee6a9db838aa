"""Loads a format-1 pickle of a dataset as plain attributes, since its classes no longer exist."""

import io
import pickle
from types import SimpleNamespace
from typing import Any

from stackyard.migrations.format_1_classes import is_renamed, resolve_class
from stackyard.store.pickles import decompress_pickle


class Stub(SimpleNamespace):
    """An object of format 1, with its attributes under their names in that format."""

    class_name: str

    def __init__(self, *arguments: object) -> None:
        super().__init__(arguments=arguments)

    def __call__(self, *arguments: object) -> "Stub":
        return Stub(*arguments)

    __hash__ = object.__hash__  # type: ignore[assignment]


class _StubUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if is_renamed(f"{module}.{name}"):
            return resolve_class(f"{module}.{name}")
        # Stubs for cloudpickle's functions keep any bytecode from being loaded.
        if module.startswith(("stackyard.", "cloudpickle.")):
            return type(name, (Stub,), {"class_name": name})
        return super().find_class(module.replace("pathlib._local", "pathlib"), name)


def load_stubs(content: bytes) -> Any:
    """Load the compressed pickle `content`, with a `Stub` in place of each object whose class is gone."""
    return _StubUnpickler(io.BytesIO(decompress_pickle(content))).load()
