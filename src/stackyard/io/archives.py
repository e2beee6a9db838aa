"""Lists and extracts the members of zip archives, within size limits."""

import shutil
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import IO

from stackyard.digest import hash_values
from stackyard.errors import UserError
from stackyard.store.atomic import open_atomically

MAX_EXPANSION = 100
"""The largest ratio of extracted to compressed size, for members larger than `UNCHECKED_BYTES`."""
UNCHECKED_BYTES = 256 * 2**20
_DEFLATE64 = 9


def list_members(path: Path) -> list[str]:
    """Return the names of the archive's files, without hidden files."""
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
    return sorted(name for name in names if not PurePosixPath(name).name.startswith("."))


def is_archive(path: Path) -> bool:
    """Return False for a zip of one delimited file, which is read without extraction."""
    if path.suffix.lower() != ".zip" or not zipfile.is_zipfile(path):
        return False
    names = list_members(path)
    return len(names) != 1 or not names[0].lower().endswith((".csv", ".tsv", ".txt"))


def open_member(path: Path, name: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        member = archive.getinfo(name)
        if member.file_size > max(UNCHECKED_BYTES, MAX_EXPANSION * member.compress_size):
            raise UserError(
                f"'{name}' in {path} expands to {member.file_size >> 20:,} MB, more than {MAX_EXPANSION} times its "
                "compressed size. If that is expected, unzip it into input/."
            )
        try:
            return archive.open(member)
        except RuntimeError as error:  # an unsupported compression method, or encryption
            cause = "it uses Deflate64 compression" if member.compress_type == _DEFLATE64 else error
            raise UserError(f"'{name}' in {path} cannot be extracted: {cause}. Unzip it into input/.") from None


def get_extraction_path(path: Path, name: str, directory: Path) -> Path:
    member = _get_member_info(path, name)
    return directory / hash_values(name, member.CRC, member.file_size) / PurePosixPath(name).name


def extract_member(path: Path, name: str, directory: Path) -> Path:
    """Extract one member below `directory`, unless it is there already, and return its path."""
    destination = get_extraction_path(path, name, directory)
    if destination.exists():
        return destination
    member = _get_member_info(path, name)
    try:
        with open_member(path, name) as source, open_atomically(destination) as file:
            free_bytes = shutil.disk_usage(directory).free
            if member.file_size > 0.9 * free_bytes:
                raise UserError(
                    f"'{name}' in {path} expands to {member.file_size >> 20:,} MB, and {free_bytes >> 20:,} MB are "
                    "free. Free some disk space."
                )
            shutil.copyfileobj(source, file)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UserError(f"{path} cannot be unzipped: {error}. Download it again.") from None
    return destination


def _get_member_info(path: Path, name: str) -> zipfile.ZipInfo:
    with zipfile.ZipFile(path) as archive:
        return archive.getinfo(name)
