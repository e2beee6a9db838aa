"""Resolves the file names of a schema, which are relative to the input directory."""

from dataclasses import dataclass
from pathlib import Path

from stackyard.errors import UserError
from stackyard.io.archives import extract_member, is_archive, list_members

MAX_ARCHIVE_DEPTH = 4


@dataclass(frozen=True)
class InputFiles:
    """A name such as `download.zip/train.csv` is an archive member. It is extracted when it is first located."""

    directory: Path
    extraction_directory: Path  # The input directory is never written.

    def locate(self, name: str) -> Path:
        path = self.get_container(name)
        member = name.removeprefix(self.get_name(path)).lstrip("/")
        while member and path != self.directory / name:
            members = list_members(path) if is_archive(path) else []
            matches = [candidate for candidate in members if f"{member}/".startswith(f"{candidate}/")]
            if not matches:
                raise UserError(f"There is no file '{member}' in {path}.")
            path = extract_member(path, matches[0], self.extraction_directory)
            member = member.removeprefix(matches[0]).lstrip("/")
        return path

    def get_container(self, name: str) -> Path:
        """Return the file on disk that is, or contains, the file `name`."""
        for part in (Path(name), *Path(name).parents):
            if (self.directory / part).is_file():
                return self.directory / part
        raise UserError(f"There is no file '{name}' in {self.directory}. Put it there, or give its full path.")

    def get_name(self, path: Path) -> str:
        if path.is_relative_to(self.directory):
            return path.relative_to(self.directory).as_posix()
        return path.resolve().relative_to(self.directory.resolve(), walk_up=True).as_posix()

    def expand_archive(self, name: str, depth: int = 1) -> list[str]:
        """Return the names of the files in `name` and in its nested archives, or `[name]` if it is no archive."""
        if not name.lower().endswith(".zip") or not is_archive(path := self.locate(name)):
            return [name]
        if depth > MAX_ARCHIVE_DEPTH:
            raise UserError(f"{name} nests archives more than {MAX_ARCHIVE_DEPTH} deep. Unzip it into input/.")
        return [inner for member in list_members(path) for inner in self.expand_archive(f"{name}/{member}", depth + 1)]
