"""How files spell a missing value."""

import pandas as pd

MARKERS = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "?")
"""What programs write for a missing value. In a column of text, only these can mean one."""

MISSING = frozenset(
    {"", *(marker.lower() for marker in MARKERS), "-", "--", "–", "—", ".", "n.a.", "nat", "none", "nil", "missing"}
    | {"<na>", "\\n", "#na", "#value!", "#div/0!", "#null!", "#num!", "#ref!", "inf", "-inf", "infinity", "-infinity"}
)
"""In lower case, every spelling of a missing value in a column of numbers or dates."""


def convert_to_strings[Values: (pd.Series, pd.Index, pd.DataFrame)](values: Values) -> Values:
    """Keep missing values missing. On pandas 2, `astype("str")` would turn them into the text "nan"."""
    return values.astype("str").where(values.notna())
