"""The file format of a bundle: a zip archive with a JSON manifest, the dataset, and a part of the store."""

import io
import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from stackyard.config.specs import Spec
from stackyard.errors import UserError
from stackyard.store.atomic import write_bytes
from stackyard.store.format import FORMAT
from stackyard.store.repositories import PickleRepository, Repository
from stackyard.store.store import Store

_MANIFEST, _DATASET = "manifest.json", "dataset.bin"
_SECTIONS = ("store", "input")


@dataclass
class Bundle:
    """`store` and `input` map a relative path to a file's content."""

    manifest: Spec
    dataset: bytes = b""  # the competition, its folds and its metric
    store: dict[str, bytes] = field(default_factory=dict)  # Pickles are unsigned: the bundle's checksum covers them.
    input: dict[str, bytes] = field(default_factory=dict)

    def add_stored_file(self, repository: Repository, key: str, content: bytes | None = None) -> None:
        """Add the file `key` of `repository` if it exists, or add `content` in its stead."""
        if content is None and key in repository:
            content = repository.get_path(key).read_bytes()
        if content is not None:
            self.store[f"{repository.name}/{key}{repository.suffix}"] = content

    def serialize(self) -> bytes:
        files = {_MANIFEST: json.dumps({"format": FORMAT} | self.manifest, indent=1).encode(), _DATASET: self.dataset}
        files |= {f"{section}/{name}": data for section in _SECTIONS for name, data in getattr(self, section).items()}
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, content in files.items():
                compression = zipfile.ZIP_STORED if name.endswith(".bin") else zipfile.ZIP_DEFLATED
                archive.writestr(zipfile.ZipInfo(name), content, compression, compresslevel=1)  # with a fixed date
        return buffer.getvalue()

    @classmethod
    def deserialize(cls, content: bytes) -> "Bundle":
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            bundle = cls(json.loads(archive.read(_MANIFEST)), archive.read(_DATASET))
            if bundle.manifest["format"] > FORMAT:
                raise UserError(
                    f"The bundle has format {bundle.manifest['format']}, and this stackyard reads format {FORMAT}. "
                    "Install the version that made it."
                )
            for path in archive.namelist():
                section, _, name = path.partition("/")
                if section in _SECTIONS:
                    getattr(bundle, section)[name] = archive.read(path)
        return bundle

    def extract_store(self, store: Store) -> None:
        """Write the stored files to `store`, and sign the pickles as the current user's."""
        for name, content in self.store.items():
            path = PurePosixPath(name)
            if path.suffix == PickleRepository.suffix:
                PickleRepository(store.root, str(path.parent), store.report_damage).write(path.stem, content)
            else:
                write_bytes(store.root / path, content)

    def extract_input(self, store: Store, name: str) -> Path:
        path = store.archives_directory / name
        write_bytes(path, self.input[name])
        return path


def is_zip(content: bytes) -> bool:
    return content.startswith(b"PK\x03\x04")
