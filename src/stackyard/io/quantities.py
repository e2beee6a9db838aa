"""Parses numbers inside text: with units, with a prefix, in ranges, and as durations or times of day."""

import re

import pandas as pd

NUMBER = r"(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?|\.\d+"
RANGE_SEPARATOR = r"[a-z]* ?(?:-|–|to) ?\D?"
_DAY = 24.0
_MONTH, _YEARS = 30.4375 * _DAY, "y|yrs?|years?"
_LONG_PERIODS = {"d|days?": _DAY, "w|wks?|weeks?": 7 * _DAY, "mos?|mons?|months?": _MONTH, _YEARS: 365.25 * _DAY}
UNITS: dict[str, dict[str, float]] = {
    "time": {"ms": 1 / 3.6e6, "s|secs?|seconds?": 1 / 3600, "m|mins?|minutes?": 1 / 60, "h|hrs?|hours?": 1}
    | _LONG_PERIODS,
    "mass": {"mg": 1e-3, "g|gr|grams?": 1, "kgs?": 1e3, "t|tons?|tonnes?": 1e6, "oz": 28.3495, "lbs?": 453.592},
    "length": {"mm": 1e-3, "cm": 0.01, "m": 1, "kms?": 1e3}
    | {'in|inch(es)?|"': 0.0254, "ft|feet|'": 0.3048, "mi|miles?": 1609.34},
    "bytes": {"b|bytes?": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12},
    "volume": {"ml|cc": 1e-3, "cl": 0.01, "l|lit(re|er)s?": 1},
    "count": {"": 1, "k": 1e3, "lakhs?|lacs?": 1e5, "m|mn|million": 1e6, "cr|crores?": 1e7, "b|bn|billion": 1e9},
    "calendar": _LONG_PERIODS | {"m": _MONTH},
}
"""By family, the size of each unit in the family's base unit. Times are in hours."""
_CLOCK = r"^(?:(-?\d+) days?,? \+?)?(\d{1,3}):([0-5]\d)(?::([0-5]\d))?(\.\d+)? ?([ap])?\.?m?\b"
_TERM = rf"({NUMBER}) ?([a-z]+|['\"]|)"


def compute_shapes(spellings: pd.Series) -> pd.Series:
    """Return each text in lower case, with # for each number."""
    return spellings.str.lower().str.replace(NUMBER, "#", regex=True).str.replace(r"^[-−]#", "#", regex=True)


def parse_clock_hours(spellings: pd.Series) -> pd.Series:
    """Return the hours in texts such as `9:35 PM`, `22:10:05` or `5 days 22:10:22`."""
    parts = spellings.str.lower().str.extract(_CLOCK)
    days, hours, minutes, seconds = (parts[index].astype(float) for index in range(4))
    hours = hours.where(parts[5].isna(), hours % 12 + 12 * (parts[5] == "p"))
    return _DAY * days.fillna(0) + hours + minutes / 60 + seconds.fillna(0) / 3600


def find_unit_family(spellings: pd.Series) -> str | None:
    """Return the key of `UNITS` that covers 90% of the units in `spellings`, if they use more than one unit."""
    units = spellings.str.lower().str.extractall(_TERM)[1].fillna("")
    if units.empty:
        return None
    is_known = {family: units.str.fullmatch("|".join(sizes)) for family, sizes in UNITS.items()}
    family = max(is_known, key=lambda name: is_known[name].mean())
    has_years_and_m = units.str.fullmatch(_YEARS).any() and (units == "m").any()
    if family == "time" and has_years_and_m and is_known["calendar"].mean() >= 0.9:
        family = "calendar"  # Beside years and no hours, as in `1y 6m`, m means months.
    if is_known[family].mean() >= 0.9 and units[is_known[family]].nunique() > 1:
        return family
    return None


def parse_amounts(spellings: pd.Series, family: str | None) -> pd.Series:
    """Return the sum of `2h 50m`, the middle of `100 - 120`, and otherwise the first number."""
    lowered = spellings.str.lower()
    parts = lowered.str.extract(rf"((?:^|(?<=[\s(\[<>=~]))[-−])?({NUMBER})(?:{RANGE_SEPARATOR}({NUMBER}))?")
    first, second = (parts[index].str.replace(",", "").astype(float) for index in (1, 2))
    first = first.where(parts[0].isna(), -first)
    is_range = second >= first
    numbers = first.where(~is_range, (first + second) / 2)
    if family is None or not len(terms := lowered.str.extractall(_TERM)):
        return numbers
    units = terms[1].fillna("")
    sizes = {
        unit: size for unit in units.unique() for pattern, size in UNITS[family].items() if re.fullmatch(pattern, unit)
    }
    factors = units.map(sizes).astype(float)
    totals = (terms[0].str.replace(",", "").astype(float) * factors).groupby(level=0).sum(min_count=1)
    totals = totals.reindex(lowered.index)
    midpoints = numbers * factors.groupby(level=0).last().reindex(lowered.index)
    return totals.where(parts[0].isna(), -totals).where(~is_range, midpoints)
