"""Rewrites quarters, ISO weeks and dates in other languages as ISO dates."""

import re
from functools import cache
from importlib import import_module

import numpy as np
import pandas as pd

from stackyard.arrays import Array

_YEAR = r"(?P<year>(?:18|19|20|21)\d\d)"
_SEPARATOR = r"[-/._, ]{0,2}"
_QUARTER = r"(?:q|t|qtr|quarter) ?(?P<quarter>[1-4])"
_WEEK = r"(?:w|wk|kw|cw|week) ?(?P<week>5[0-3]|[0-4]?\d)"
_NUMERIC_SPELLINGS = (
    _YEAR + _SEPARATOR + _QUARTER,
    _QUARTER + _SEPARATOR + _YEAR,
    r"(?P<quarter>[1-4])[qt]" + _SEPARATOR + _YEAR,
    _YEAR + r"[年년] ?第?(?P<quarter>[1-4]) ?(?:季度|四半期|분기)",
    _YEAR + _SEPARATOR + r"[hs](?P<half>[12])",
    _YEAR + _SEPARATOR + _WEEK + r"(?:-?(?P<weekday>[1-7]))??",
    _WEEK + _SEPARATOR + _YEAR,
    _YEAR + r"(?:[-_ ]?m|/)(?P<month>0\d|1[0-2])",
    _YEAR + r"m(?P<month>[1-9])",
    r"(?P<month>0\d|1[0-2])[-/]" + _YEAR,
    _YEAR + r"[年년] ?(?P<month>\d\d?)[月월](?: ?(?P<day>\d\d?)[日일号](?: ?[(（].{1,3}[)）])?)?",
)
_TIME_SUFFIX = r"^(.*?)(?:,? +(?:\D{1,6} )?(\d\d?:\d\d.{0,40}))?$"
_NON_DIGITS = r"[^\d]{0,24}"
_WORDED_DATE = rf"{_NON_DIGITS}(?:\d\d?{_NON_DIGITS})?\d{{4}}\D{{0,6}}|\d{{4}}{_NON_DIGITS}(?:\d\d?\D{{0,14}})?"
_WORD = r"[^\d\s.,/()'-]+"
_MONTHS = ["january", "february", "march", "april", "may", "june", "july", "august", "september", "october"]
_MONTHS += ["november", "december"]
_MAX_WORDS = 40  # more than the months, weekdays and particles of any language


def compute_iso_week_starts(years: Array, weeks: Array) -> Array:
    """Return the Monday of each ISO week. Weeks 0 and 53 run into the adjacent year if their own has none."""
    january_4 = (years.astype(np.int64) - 1970).astype("datetime64[Y]").astype("datetime64[D]") + np.timedelta64(3, "D")
    weekdays = (january_4.astype(np.int64) + 3) % 7  # 1970-01-01 was a Thursday.
    return np.asarray(january_4 + (7 * (weeks.astype(np.int64) - 1) - weekdays).astype("timedelta64[D]"))


def normalise_date_spellings(spellings: pd.Series) -> pd.Series:
    """Return each of `spellings` as `YYYY-MM-DD` followed by its time of day, or as a missing value."""
    parts = spellings.astype(object).str.normalize("NFKC").str.extract(_TIME_SUFFIX)
    codes, unique = pd.factorize(parts[0].fillna("").str.strip().str.lower())
    texts = pd.Series(unique, dtype=object)
    dates = pd.Series(pd.NaT, texts.index, "datetime64[us]")
    for pattern in _NUMERIC_SPELLINGS:
        fields = texts[dates.isna()].str.extract(f"^{pattern}$").dropna(subset="year")
        if len(fields):
            dates[fields.index] = _build_period_starts(fields.astype(float))
    worded = texts[dates.isna() & texts.str.fullmatch(_WORDED_DATE)]
    if len(worded) > len(texts) / 2:
        dates[worded.index] = _parse_worded_dates(worded)
    iso_dates = pd.Series(dates.dt.strftime("%Y-%m-%d").to_numpy(object)[codes], spellings.index, dtype=object)
    return (iso_dates + " " + parts[1].fillna("")).str.rstrip()


def _build_period_starts(fields: pd.DataFrame) -> Array:
    if "week" in fields:
        weekdays = fields.reindex(columns=["weekday"]).fillna(1).to_numpy(np.int64)[:, 0]
        mondays = compute_iso_week_starts(fields["year"].to_numpy(), fields["week"].to_numpy())
        return np.asarray(mondays + (weekdays - 1).astype("timedelta64[D]"), "datetime64[us]")
    for name, month_count in (("quarter", 3), ("half", 6)):
        if name in fields:
            fields = fields.assign(month=(fields[name] - 1) * month_count + 1)
    parts = fields.reindex(columns=["year", "month", "day"]).fillna(1)
    return np.asarray(pd.to_datetime(parts, errors="coerce"), "datetime64[us]")


def _parse_worded_dates(texts: pd.Series) -> Array:
    dates = np.full(len(texts), "NaT", "datetime64[us]")
    words = frozenset(re.findall(_WORD, " ".join(texts)))
    language = _find_language(words) if 2 <= len(words) <= _MAX_WORDS else None
    if language is None:
        return dates
    from dateparser.date import DateDataParser

    settings = {"PARSERS": ["absolute-time"], "REQUIRE_PARTS": ["month", "year"], "PREFER_DAY_OF_MONTH": "first"}
    parser = DateDataParser(languages=[language], settings=settings)
    for index, text in enumerate(texts):
        if date := parser.get_date_data(text).date_obj:
            dates[index] = date.replace(tzinfo=None)
    return dates


@cache
def _find_language(words: frozenset[str]) -> str | None:
    """Return the language in which most of `words` name a month.

    dateparser's own detection takes seconds to reject a text, and may read each cell in another language.
    """
    from dateparser.data.languages_info import language_order

    best_language, best_count = None, 1
    for language in language_order:
        vocabulary = import_module(f"dateparser.data.date_translation_data.{language}").info
        month_names = {name.rstrip(".") for month in _MONTHS for name in vocabulary.get(month, ())}
        count = len(words & month_names)
        if count > best_count:
            best_language, best_count = language, count
        if best_count >= min(12, len(words)):
            break
    return best_language
