"""Results of feature steps, cached on disk between commands."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stackyard.store import pickles
from stackyard.store.atomic import open_atomically


@dataclass(frozen=True)
class StepCache:
    """Signed pickles of at most `megabytes` in total. The least recently used are evicted first."""

    directory: Path
    megabytes: float

    def get(self, key: str) -> Any:
        path = self.directory / f"{key}.bin"
        try:
            content = pickles.verify_bytes(key, path.read_bytes())
            os.utime(path)
            return content and pickles.deserialize_object(content)
        except Exception:  # It is absent, or another version of Python or of a library wrote it.
            return None

    def put(self, key: str, value: object) -> None:
        if content := pickles.serialize_object(value, self.megabytes / 4):
            with open_atomically(self.directory / f"{key}.bin") as file:
                file.write(pickles.sign_bytes(key, content))
            self._evict_entries()

    def _evict_entries(self) -> None:
        with suppress(FileNotFoundError):  # Another worker is evicting too.
            free_bytes = self.megabytes * 2**20
            for path in sorted(self.directory.glob("*.bin"), key=os.path.getmtime, reverse=True):
                free_bytes -= path.stat().st_size
                if free_bytes < 0:
                    path.unlink()
