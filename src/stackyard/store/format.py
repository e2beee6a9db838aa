"""The version of an output directory's layout."""

import json
from pathlib import Path

from stackyard import console
from stackyard.errors import UserError
from stackyard.store.atomic import write_bytes

FORMAT = 2
_FILE_NAME = "format.json"


def read_format(output: Path) -> int | None:
    """Return the format of `output`, or None if it has no readable marker. Raise UserError for a newer format."""
    path = output / _FILE_NAME
    try:
        marker = json.loads(path.read_bytes())
        version = int(marker["format"])
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, KeyError, TypeError):
        console.print_warning(f"{path} is damaged, and is written again.")
        return None
    if version > FORMAT:
        raise UserError(
            f"{output} has format {version}, from a newer stackyard; this one reads format {FORMAT}. "
            "Nothing was touched.\n"
            "Upgrade stackyard, or use another directory: output=DIR."
        )
    return version - 1 if marker.get("migrating") else version


def write_format(output: Path, is_migrating: bool = False) -> None:
    marker = {"format": FORMAT}
    if is_migrating:
        marker["migrating"] = True
    write_bytes(output / _FILE_NAME, json.dumps(marker).encode())
