"""Parses numbers with either decimal mark, thousands separators, currency signs and percent signs."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stackyard.arrays import Array
from stackyard.errors import UserError
from stackyard.io.missing import MISSING
from stackyard.io.tables import is_text

_NO_COUNTS = pd.Series([], dtype="int64")
_BOOLEANS = {"true": "1", "false": "0"}
_SIGNS = "[$€£¥₹%]|^\\+|^'"
_SPACE_GROUPED = "^-?\\d{1,3}(?:[ '’\u00a0\u202f]\\d{3})+(?:[.,]\\d+)?$"
_PATTERNS = {  # by decimal mark; the other mark may group thousands
    "point": r"-?(?:\d{1,3}(?:,\d{2,3})*,\d{3}|\d*)(?:\.\d*)?(?:[eE][+-]?\d+)?",
    "comma": r"-?(?:\d{1,3}(?:\.\d{3})+|\d*)(?:,\d*)?(?:[eE][+-]?\d+)?",
}


def detect_decimal_mark(columns: Iterable[pa.ChunkedArray]) -> str | None:
    """Return "point" or "comma", as the unambiguous numbers in the first rows of `columns` show, or else None."""
    chunks = [chunk for cells in columns if pa.types.is_string(cells.type) for chunk in cells.slice(0, 300).chunks]
    if not chunks:
        return None
    return _vote_on_mark(_strip_number_formatting(pc.unique(pa.chunked_array(chunks, pa.string())).to_pandas()))


def parse_numbers(cells: pa.ChunkedArray, mark: str | None, source: str) -> tuple[Array, pd.Series]:
    """Return floats, with NaN for missing and unreadable cells, and the count of each unreadable spelling.

    `mark` decides cells such as 1.250, unless the column's other cells show its decimal mark.
    """
    if not is_text(cells):
        return _convert_to_finite(cells.cast(pa.float64(), safe=False)), _NO_COUNTS
    if mark != "comma":
        try:
            for part in (cells.slice(0, 20), cells):  # A failing cast is slow, so a few cells go first.
                is_missing = pc.or_(pc.equal(part, ""), pc.equal(part, "NA"))
                values = (pc.if_else(is_missing, None, part) if pc.any(is_missing).as_py() else part).cast(pa.float64())
            return _convert_to_finite(values), _NO_COUNTS
        except pa.ArrowInvalid:
            pass
    codes, spellings = pd.factorize(cells.to_pandas())
    values = _parse_spellings(pd.Series(spellings), mark, source)
    is_unreadable = np.isnan(values) & ~spellings.str.lower().isin(MISSING)
    return values[codes], pd.Series(np.bincount(codes, minlength=len(spellings)), spellings)[is_unreadable]


def _convert_to_finite(values: pa.Array | pa.ChunkedArray) -> Array:
    array = values.to_numpy(zero_copy_only=False)
    is_finite = np.isfinite(array)
    if is_finite.all():
        return np.require(array, requirements="W")
    return np.where(is_finite, array, np.nan)


def _strip_number_formatting(spellings: pd.Series) -> pd.Series:
    digits = spellings.str.normalize("NFKC").str.replace("−", "-").str.replace(_SIGNS, "", regex=True).str.strip()
    digits = digits.str.replace(r"^\((.*)\)$|^([\d.,]+)-$", r"-\1\2", regex=True)
    has_spaces = digits.str.contains(_SPACE_GROUPED)
    if has_spaces.any():
        return digits.mask(has_spaces, digits.str.replace(r"[^\d.,-]", "", regex=True))
    return digits


def _vote_on_mark(digits: pd.Series) -> str | None:
    fits_point, fits_comma = (
        digits.str.fullmatch(pattern) & digits.str.contains(r"\d") for pattern in _PATTERNS.values()
    )
    point_count, comma_count = (fits_point & ~fits_comma).sum(), (fits_comma & ~fits_point).sum()
    if point_count == comma_count:
        return None
    return "point" if point_count > comma_count else "comma"


def _parse_spellings(spellings: pd.Series, mark: str | None, source: str) -> Array:
    lowered = spellings.str.normalize("NFKC").str.lower()
    if not lowered.str.contains(r"^\W*\d|^true$|^false$").any():
        return np.full(len(spellings), np.nan)
    digits = _strip_number_formatting(spellings.mask(lowered.isin(_BOOLEANS), lowered.map(_BOOLEANS)))
    mark = _vote_on_mark(digits) or mark
    is_ambiguous = digits.str.fullmatch(r"-?\d{1,3},\d{3}")
    if mark is None and is_ambiguous.any() and digits.str.fullmatch(_PATTERNS["point"]).mean() > 0.5:
        raise UserError(
            f"{source}: '{spellings[is_ambiguous].iloc[0]}' may hold a decimal comma or a thousands separator.\n"
            "Say which mark is the decimal one: read.decimal=comma or read.decimal=point."
        )
    digits = digits.where(digits.str.fullmatch(_PATTERNS[mark or "point"]) & digits.str.contains(r"^-?[.,]?\d"))
    digits = digits.str.replace(".", "").str.replace(",", ".") if mark == "comma" else digits.str.replace(",", "")
    values = _convert_to_finite(pa.array(digits, pa.string()).cast(pa.float64()))
    return np.where(spellings.str.endswith("%"), values / 100, values)
