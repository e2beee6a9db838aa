"""Reconciles a column that train and test spell differently."""

import unicodedata
from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stackyard.arrays import Array

_BOOLEANS = dict.fromkeys(["1", "true", "t", "yes", "y"], 1.0) | dict.fromkeys(["0", "false", "f", "no", "n"], 0.0)


def fold_spelling[Texts: (pd.Series, pd.Index)](spellings: Texts) -> Texts:
    """Return `spellings` in lower case, with 1 for 1.0."""
    lowered = spellings.str.lower().str.replace("\N{NO-BREAK SPACE}", " ")
    return lowered.str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True)


def compose_unicode(levels: pd.Index) -> pd.Index:
    """Return `levels` in Unicode's composed form (NFC). macOS and some exports store accents as separate marks."""
    if not len(levels) or pc.all(pc.string_is_ascii(pa.array(levels))).as_py():
        return levels
    return pd.Index([unicodedata.normalize("NFC", level) for level in levels], dtype=levels.dtype)


def parse_booleans(spellings: pd.Series | pd.Index) -> Array:
    """Return 1 or 0 for each spelling of yes or no, and NaN for any other text."""
    return np.asarray(fold_spelling(spellings).map(_BOOLEANS), dtype=float)


def respell_levels(levels: pd.Index, known: pd.Index, loosely: bool) -> pd.Index:
    """Give each new level the spelling of the one `known` level that differs from it only in case, or as 1 from 1.0.

    With `loosely`, levels may also differ in spacing, as yes from 1, or as M from Male.
    """
    normalizers: list[Callable[[pd.Index], pd.Index]] = [fold_spelling]
    if loosely:
        normalizers.append(lambda texts: fold_spelling(texts).str.replace(r"(?<=[a-z])[\s_.-]+|[\s_]+", "", regex=True))
    if loosely and len(known) <= 10 and not levels.isin(known).any():
        if not np.isnan(parse_booleans(known)).any():
            normalizers.append(lambda texts: pd.Index(parse_booleans(texts)))
        if 1 in (known.str.len().max(), levels.str.len().max()) and known.append(levels).str.isalpha().all():
            normalizers.append(lambda texts: texts.str[0].str.lower())
    for normalize in normalizers:
        if (is_known := levels.isin(known)).all():
            break
        by_key = pd.Series(known, normalize(known))
        if len(known) > 20 and by_key.index.duplicated().mean() > 0.15:
            continue  # The difference is meaningful in this column, as in keys such as a5x and a5X.
        matches = by_key[~by_key.index.duplicated(keep=False)].reindex(normalize(levels))
        levels = pd.Index(np.where(is_known | matches.isna().to_numpy(), levels, matches), dtype="str")
    return levels


def is_percent(cells: pd.Series) -> bool:
    return bool(cells[cells != ""].str.endswith("%").mean() > 0.5)


def compute_typical_size(values: Array) -> float:
    sizes = np.abs(values[:10_000])
    return float(np.median(sizes[sizes > 0])) if (sizes > 0).any() else 0.0


def is_nearer_when_scaled(values: Array, factor: float, expected_size: float) -> bool:
    """Return whether multiplying `values` by `factor` brings their typical size nearer to `expected_size`."""
    size = compute_typical_size(values)
    return bool(
        size and expected_size and abs(np.log(size * factor / expected_size)) < abs(np.log(size / expected_size))
    )
