"""Parses dates from text and from numbers, and refuses to guess the order of day and month."""

import re
import warnings
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from stackyard.arrays import Array
from stackyard.errors import UserError
from stackyard.io.date_spellings import compute_iso_week_starts, normalise_date_spellings
from stackyard.io.quantities import parse_clock_hours
from stackyard.io.time_zones import ZONE_NAME, convert_to_utc

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"(?:(?:,? +|t)\d{1,2}:\d\d.{0,40})?"
_YEAR_LAST = r"(\d{1,2})([-/.])(\d{1,2})[-/.](?:\d{4}|\d\d)"
_COMMON_DATE = (
    rf"(?:\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}|(?:19|20)\d\d-(?:0\d|1[0-2])|{_YEAR_LAST}"
    rf"|(?:[a-z]{{3,9}},? )?(?:\d{{1,2}}(?:st|nd|rd|th)?[ -])?{_MONTH}[ -](?:\d{{1,2}}(?:st|nd|rd|th)?,? )?\d{{4}}"
    rf"|\d{{1,2}}[ -]{_MONTH}[ -]\d\d){_TIME}"
)
_HAS_YEAR = r"(?:18|19|20|21)\d\d"
_TIME_WORD = (
    r"(year|yr|quarter|month|week|day|hour|date|time|datetime|timestamp|period|season|era|step|ts|dt|epoch|at)s?"
)
_DATE_NAME = r"(?:^| )(?:date|datetime|timestamp|dt)(?: |$)| (?:at|on)$"
_SAMPLE_SIZE = 500

EPOCH_UNITS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}  # per second
_SERIAL_EPOCH_DAYS = 25_569  # the spreadsheet serial number of 1970-01-01
SERIAL_RANGE = 20_000, 60_000  # 1954 to 2064
_PACKED_FORMATS = {"%Y%m": 10**2, "%Y%m%d": 10**4, "%Y%m%d%H": 10**6, "%Y%m%d%H%M%S": 10**10, "%Y%m%d%H%M": 10**8}
_PACKED_FORMATS |= {"%G%V": 10**2}  # Each value is the place value of the year.
PART_RANGES = {"%Y": (1800, 2200), "%G": (1800, 2200), "%q": (1, 4), "%m": (1, 12), "%V": (0, 53), "%j": (1, 366)}
PART_RANGES |= {"%d": (1, 31), "%u": (1, 7), "%w": (0, 6), "%H": (0, 24), "%M": (0, 59)}
_PART_MINUTES = {"%j": 1440, "%d": 1440, "%u": 1440, "%w": 1440, "%H": 60, "%M": 1}
_NAT = np.datetime64("NaT", "us")


class DateSource(Protocol):
    """The columns and the format of a derived date, as in `schema.time.DerivedDate`."""

    @property
    def columns(self) -> Sequence[str]: ...

    @property
    def format(self) -> str: ...


def split_name(name: str) -> list[str]:
    """Return the words of a column name in lower case, such as `order` and `date` for `OrderDate`."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def is_time_name(name: str) -> bool:
    return name.lower() == "t" or any(re.fullmatch(_TIME_WORD, word) for word in split_name(name))


def parse_local_hours(spellings: pd.Series) -> Array:
    """Return the time of day of each of `spellings` in hours, in the zone in which it is written."""
    codes, unique = pd.factorize(spellings)
    clocks = pd.Series(unique).str.extract(r"[ T](\d{1,2}:\d\d.*)")[0].fillna("")
    return np.asarray(parse_clock_hours(clocks.str.replace(r"(?<=\d)[Z+-].*", "", regex=True)))[codes]


def is_date_column(spellings: pd.Series) -> bool:
    """Return whether nearly all of the distinct `spellings` are dates."""

    def is_enough(is_date: pd.Series) -> bool:
        date_count = int(is_date.sum())
        return date_count > 0 and len(is_date) - date_count <= max(len(is_date) // 50, date_count > 4)

    if is_enough(spellings.iloc[:_SAMPLE_SIZE].str.lower().str.fullmatch(_COMMON_DATE)):
        return True
    sample = spellings.iloc[:: len(spellings) // _SAMPLE_SIZE + 1]
    if not is_enough(sample.str.contains(_HAS_YEAR) & (sample.str.len() < 80)):
        return False
    return is_enough(normalise_date_spellings(sample).notna())


def infer_dayfirst(spellings: pd.Series, default: bool | None, where: str) -> bool | None:
    """Return whether dates that end in the year start with the day, or `default` if the values do not show it."""
    year_last = spellings[spellings.str.match(_YEAR_LAST)]
    if year_last.empty:
        return default
    parts = year_last.str.extract(_YEAR_LAST)
    first, second = parts[0].astype(int), parts[2].astype(int)
    if first.max() > 12 and second.max() > 12:
        examples = year_last[first.idxmax()], year_last[second.idxmax()]
        raise UserError(f"{where} mixes orders of day and month, as in {examples}. Write its dates as 2024-12-31.")
    if first.max() > 12 or second.max() > 12:
        return bool(first.max() > 12)
    if default is not None:
        return default
    if (parts[1] != ".").any() and (first != second).any():
        raise UserError(
            f"{where}: '{year_last[first != second].iloc[0]}' may have the day or the month first.\n"
            "Say which with read.dayfirst=true or read.dayfirst=false."
        )
    return True


def parse_dates(spellings: pd.Series, dayfirst: bool | None) -> Array:
    """Parse `spellings` as datetime64[us]. A time with a zone becomes UTC, and a text that is no date becomes NaT."""
    zones = pd.Series(dtype=object)
    if spellings.iloc[:: len(spellings) // _SAMPLE_SIZE + 1].str.extract(ZONE_NAME)[0].count():
        zones = spellings.str.extract(ZONE_NAME)[0].dropna()
        spellings = spellings.str.replace(ZONE_NAME, "", regex=True)
    dates = _parse_common_dates(spellings, bool(dayfirst))
    unparsed = spellings[dates.isna()]
    if unparsed.str.contains(_HAS_YEAR).any():
        dates[unparsed.index] = _parse_common_dates(normalise_date_spellings(unparsed).fillna(""), dayfirst=False)
    for zone_name, index in zones.groupby(zones).groups.items():
        dates[index] = convert_to_utc(dates[index], str(zone_name))
    return np.asarray(dates, "datetime64[us]")


def _parse_common_dates(spellings: pd.Series, dayfirst: bool) -> pd.Series:
    dates = pd.Series(pd.NaT, spellings.index, "datetime64[us]")
    is_date = spellings.str.lower().str.fullmatch(_COMMON_DATE)
    if spellings.iloc[:_SAMPLE_SIZE].str.contains(r"(?:UTC|GMT)[+-]\d").any():  # dateutil would invert the sign.
        spellings = spellings.str.replace(r"(?:UTC|GMT)(?=[+-]\d)", "", regex=True)
    is_year_first = spellings.str.match(r"\d{4}")
    with warnings.catch_warnings(action="ignore"):
        for mask, day_is_first in ((is_date & is_year_first, False), (is_date & ~is_year_first, dayfirst)):
            if not mask.any():
                continue
            first_format = guess_datetime_format(spellings[mask].iloc[0], dayfirst=day_is_first)
            for date_format in (first_format or "mixed", "mixed"):  # One format is far faster than "mixed".
                pending = mask & dates.isna()
                parsed = pd.to_datetime(
                    spellings[pending], format=date_format, dayfirst=day_is_first, errors="coerce", utc=True
                )
                dates[pending] = parsed.dt.tz_localize(None).astype("datetime64[us]")
    return dates


def infer_number_format(
    values: pd.Series, name: str, near: tuple[np.datetime64, np.datetime64] | None = None
) -> str | None:
    """Return the format in which the numbers `values` are dates, or None.

    Amounts and ids can lie in the same ranges, so most formats also need a column `name` that suggests a time, or dates
    that overlap the interval `near`.
    """
    numbers = values.dropna().astype(float)
    if not len(numbers) or numbers.min() < SERIAL_RANGE[0] or numbers.nunique() < 3:
        return None
    low, high, is_named = numbers.min(), numbers.max(), is_time_name(name)
    is_id_name = bool(re.search(r"(?i)(?<!pa)(?<!val)(?<!b)id$|n(o|umber)$|code", name))

    def is_near(date_format: str) -> bool:
        if near is None or is_id_name:
            return False
        first, last = parse_number_dates(pd.Series([low, high]), date_format)
        return bool(first <= near[1] and last >= near[0])

    for date_format, scale in _PACKED_FORMATS.items():
        is_in_range = 1900 * scale < low and high < 2101 * scale and not (numbers % 1).any()
        if date_format == "%G%V":  # Half of all six-digit numbers are valid weeks.
            is_plausible = is_named or (high // scale > low // scale and numbers.nunique() > 26)
        else:
            is_plausible = is_named or numbers.nunique() > 12
        if is_in_range and is_plausible and not np.isnat(parse_number_dates(numbers, date_format)).any():
            return date_format
    for unit, scale in EPOCH_UNITS.items():
        is_recent = low >= 1e9 * scale and high <= 1.9e9 * scale and not is_id_name
        if is_recent or (low >= 3e8 * scale and high <= 2.2e9 * scale and (is_named or is_near(unit))):
            return unit
    if high <= SERIAL_RANGE[1] and (re.search(_DATE_NAME, " ".join(split_name(name))) or is_near("serial")):
        return "serial"
    return None


def parse_number_dates(values: pd.Series, date_format: str) -> Array:
    """Parse the numbers `values` as datetime64[us]. `date_format` is as in `schema.time.DerivedDate`."""
    codes, numbers = pd.factorize(values)
    if date_format == "serial":
        seconds = np.round((numbers.to_numpy(float) - _SERIAL_EPOCH_DAYS) * 86_400)
        dates = pd.to_datetime(np.where(np.abs(seconds) < 9e9, seconds, np.nan), unit="s")
    elif date_format in EPOCH_UNITS:
        dates = pd.to_datetime(numbers, unit=date_format, errors="coerce")
    elif date_format == "%G%V":
        dates = _combine_parts(dict(zip(("%G", "%V"), np.divmod(numbers.to_numpy(float), 100), strict=True)))
    else:
        dates = pd.to_datetime(numbers.astype("int64").astype("str"), format=date_format, errors="coerce")
    return np.append(np.asarray(dates, "datetime64[us]"), _NAT)[codes]


def parse_date_part(values: pd.Series) -> Array:
    """Return the number in each of `values`: 3 for `3`, `Q3`, `W03` and `March`, and hours for `13:30`."""
    if values.dtype.kind in "fiu":
        return np.asarray(values, float)
    codes, unique = pd.factorize(values)
    texts = pd.Series(np.asarray(unique, object), dtype=object).map(str)
    numbers = texts.str.extract(r"^[^\W\d]{0,7} ?(\d{1,4})\D{0,2}$")[0].astype(float)
    if len(texts) and texts.str.contains(":").all():
        numbers = parse_clock_hours(texts)
    elif 0 < len(texts) <= 12 and numbers.isna().all():
        numbers = pd.Series(parse_dates(texts + " 2000", None)).dt.month
    return np.append(numbers.to_numpy(float), np.nan)[codes]


def build_dates(frame: pd.DataFrame, source: DateSource) -> Array:
    """Build the datetime64[us] values of the derived date `source` from the columns of `frame`."""
    codes = source.format.split()
    allowed = {*PART_RANGES, *_PACKED_FORMATS, *EPOCH_UNITS, "serial", "date"}
    if len(codes) != len(source.columns) or not allowed.issuperset(codes):
        raise UserError(
            f"The date format '{source.format}' needs one code for each of the columns {list(source.columns)}. "
            f"The codes are {', '.join(sorted(allowed))}."
        )
    first = frame[source.columns[0]]
    parts = {
        code: parse_date_part(frame[name])
        for code, name in zip(codes, source.columns, strict=True)
        if code in PART_RANGES
    }
    if codes[0] == "date":
        return _combine_parts(parts, np.asarray(first, "datetime64[us]"))
    if codes[0] in ("%Y", "%G"):
        return _combine_parts(parts)
    return _combine_parts(parts, parse_number_dates(first, codes[0]))


def _combine_parts(parts: dict[str, Array], starts: Array | None = None) -> Array:
    """Combine the `parts` of a date, by format code. `starts` is the date to add to if there is no year among them."""
    in_range = [(part >= PART_RANGES[code][0]) & (part <= PART_RANGES[code][1]) for code, part in parts.items()]
    is_valid = np.all(in_range, axis=0)
    parts = {code: np.where(is_valid, part, PART_RANGES[code][0]) for code, part in parts.items()}
    if starts is None:
        years = parts.get("%Y", parts.get("%G"))
        assert years is not None
        months = 12 * (years - 1970) + parts.get("%m", 1) - 1 + 3 * (parts.get("%q", 1) - 1)
        starts = months.astype(np.int64).astype("datetime64[M]")
        if "%V" in parts:
            starts = compute_iso_week_starts(years, parts["%V"])
    dates = starts.astype("datetime64[us]")
    for code, minute_count in _PART_MINUTES.items():
        if code in parts:
            seconds = np.round((parts[code] - PART_RANGES[code][0]) * minute_count * 60)
            dates = dates + seconds.astype(np.int64).astype("timedelta64[s]")
        if code == "%d" and code in parts:  # February 30 does not exist.
            is_valid &= dates.astype("datetime64[M]") == starts.astype("datetime64[M]")
    return np.where(is_valid, dates, _NAT)
