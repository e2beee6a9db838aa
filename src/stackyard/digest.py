"""Short, stable hashes of settings, files and tables."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy.typing as npt
    import pandas as pd

HASH_LENGTH = 20


def hash_values(*values: object) -> str:
    text = json.dumps(values, sort_keys=True, default=dataclasses.asdict)
    return hashlib.sha256(text.encode()).hexdigest()[:HASH_LENGTH]


def is_hash(text: str) -> bool:
    return len(text) == HASH_LENGTH and not text.strip("0123456789abcdef")


def derive_seed(*values: object) -> int:
    return int(hash_values(*values), 16) % 2**31


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:HASH_LENGTH]


def hash_array(values: "npt.ArrayLike | pd.Series") -> str:
    """Hash an array or a column by its values, independently of the versions of NumPy and pandas."""
    import numpy as np

    if hasattr(values, "cat"):
        return hash_values(list(values.cat.categories), hash_array(values.cat.codes))
    array = np.asarray(values)
    if array.dtype.kind in "OUT":
        return hash_values([str(value) for value in array])
    if array.dtype.kind == "M":
        array = array.astype("datetime64[us]").view("int64")
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()[:HASH_LENGTH]


def hash_frame(frame: "pd.DataFrame") -> str:
    return hash_values([(name, hash_array(frame[name])) for name in frame])
