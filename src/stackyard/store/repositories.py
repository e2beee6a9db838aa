"""Directories of files of one type, addressed by key. Files are written atomically and verified when read."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from stackyard.digest import hash_values
from stackyard.store import pickles
from stackyard.store.atomic import open_atomically, write_bytes


@dataclass(frozen=True)
class Repository:
    root: Path
    name: str  # the directory, relative to `root`
    report_damage: Callable[[Path], None]
    suffix: ClassVar[str]

    @property
    def directory(self) -> Path:
        return self.root / self.name

    def get_path(self, key: str) -> Path:
        return self.directory / f"{key}{self.suffix}"

    def __contains__(self, key: str) -> bool:
        return self.get_path(key).exists()

    def list_keys(self, prefix: str = "") -> list[str]:
        return sorted(path.stem for path in self.directory.glob(f"{prefix}*{self.suffix}"))

    def remove(self, key: str) -> None:
        self.get_path(key).unlink(missing_ok=True)


class RecordRepository(Repository):
    """JSON values, each stored with a checksum."""

    suffix = ".json"

    def write(self, key: str, record: object) -> None:
        text = json.dumps({"check": hash_values(record), "record": record}, indent=1)
        write_bytes(self.get_path(key), text.encode())

    def read(self, key: str) -> Any:
        """Return the record, or None if it is absent or damaged."""
        try:
            stored = json.loads(self.get_path(key).read_bytes())
            if stored["check"] == hash_values(stored["record"]):
                return stored["record"]
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError):
            pass
        self.report_damage(self.get_path(key))
        return None

    def get_or_compute(self, key: str, compute: Callable[[], object]) -> Any:
        if (record := self.read(key)) is None:
            self.write(key, record := compute())
        return record


class ArrayRepository(Repository):
    """NumPy archives, each with one JSON record."""

    suffix = ".npz"

    def write(self, key: str, record: object, **arrays: Any) -> None:
        with open_atomically(self.get_path(key)) as file:
            np.savez(file, record=np.frombuffer(json.dumps(record).encode(), np.uint8), **arrays)

    def read(self, key: str) -> dict[str, Any] | None:
        """Return the arrays and their `record`, or None if the file is absent or fails the archive's checksums."""
        try:
            with self.get_path(key).open("rb") as file, np.load(file, allow_pickle=False) as archive:
                return {**archive, "record": json.loads(archive["record"].tobytes())}
        except FileNotFoundError:
            return None
        except MemoryError:
            raise
        except Exception:  # Corrupt bytes can raise from the zip, npy or JSON parser.
            self.report_damage(self.get_path(key))
            return None


class PickleRepository(Repository):
    """Serialized objects, each signed with the current user's secret."""

    suffix = ".bin"

    def write(self, key: str, content: bytes) -> None:
        with open_atomically(self.get_path(key)) as file:
            file.write(pickles.sign_bytes(f"{self.name}/{key}{self.suffix}", content))

    def read(self, key: str) -> bytes | None:
        """Return the content, or None if the file is absent or was not signed by the current user."""
        try:
            return pickles.verify_bytes(f"{self.name}/{key}{self.suffix}", self.get_path(key).read_bytes())
        except FileNotFoundError:
            return None
