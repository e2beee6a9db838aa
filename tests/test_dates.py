"""Dates in text and in numbers, against the standard library."""

from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from stackyard.errors import UserError
from stackyard.io.dates import build_dates, infer_number_format, is_date_column, parse_dates
from stackyard.io.time_zones import find_ambiguous_zone
from stackyard.schema.time import DerivedDate

DAYS = pd.date_range("2019-11-20", periods=60, freq="11D")
MONDAYS = pd.date_range("2019-12-02", periods=70, freq="7D")
QUARTERS = pd.date_range("2015-01-01", periods=12, freq="QS")
MONTHS = pd.date_range("2019-01-01", periods=20, freq="MS")
SPANISH = "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre"
GERMAN = "Januar Februar März April Mai Juni Juli August September Oktober November Dezember"
RUSSIAN = "января февраля марта апреля мая июня июля августа сентября октября ноября декабря"
SPELLINGS = {
    "Japanese": (DAYS, lambda day: f"{day.year}年{day.month}月{day.day}日"),
    "Korean": (DAYS, lambda day: f"{day.year}년 {day.month}월 {day.day}일"),
    "Spanish": (DAYS, lambda day: f"{day.day} de {SPANISH.split()[day.month - 1]} de {day.year}"),
    "German": (DAYS, lambda day: f"{day.day}. {GERMAN.split()[day.month - 1]} {day.year}"),
    "Russian": (DAYS, lambda day: f"{day.day} {RUSSIAN.split()[day.month - 1]} {day.year}"),
    "Spanish months": (MONTHS, lambda day: f"{SPANISH.split()[day.month - 1]} {day.year}"),
    "month codes": (MONTHS, lambda day: f"{day:%YM%m}"),
    "quarter last": (QUARTERS, lambda day: f"{day.year}Q{day.quarter}"),
    "quarter first": (QUARTERS, lambda day: f"Q{day.quarter} {day.year}"),
    "ISO week": (MONDAYS, lambda day: f"{day:%G-W%V}"),
    "compact ISO week": (MONDAYS, lambda day: f"{day:%GW%V}"),
    "ISO weekday": (DAYS, lambda day: f"{day:%G-W%V-%u}"),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings_parse_to_their_dates(name):
    expected, format_date = SPELLINGS[name]
    spellings = pd.Series(map(format_date, expected), dtype="str")
    assert is_date_column(spellings)
    assert (parse_dates(spellings, None) == expected).all()


@pytest.mark.parametrize("texts", [["Toyota 2015", "Ford 2016", "Kia 2011"], ["2019-A", "2020-B"], ["Q1", "Q2"], []])
def test_other_texts_with_years_are_not_dates(texts):
    assert not is_date_column(pd.Series(texts, dtype="str"))


@pytest.mark.parametrize(
    ("suffix", "zone", "ambiguous"),
    [
        ("America/New_York", "America/New_York", None),
        ("Australia/Adelaide", "Australia/Adelaide", None),
        ("JST", "Asia/Tokyo", None),
        ("UTC+3", "Europe/Moscow", None),
        ("IST", "Asia/Kolkata", "IST"),
        ("XYZ", "UTC", "XYZ"),
    ],
)
def test_named_zones_convert_to_utc(suffix, zone, ambiguous):
    times = [datetime(2023, month, 20, 17, 30, tzinfo=ZoneInfo(zone)) for month in (1, 7)]
    spellings = pd.Series([f"{time:%Y-%m-%d %H:%M:%S} {suffix}" for time in times], dtype="str")
    assert parse_dates(spellings, None).tolist() == [time.astimezone(UTC).replace(tzinfo=None) for time in times]
    assert find_ambiguous_zone(spellings) == ambiguous


@pytest.mark.parametrize(
    ("date_format", "encode"),
    [
        ("serial", lambda day: (day.date() - date(1899, 12, 30)).days),
        ("s", lambda day: day.timestamp()),
        ("ns", lambda day: day.timestamp() * 1e9),
        ("%Y%m%d", lambda day: int(f"{day:%Y%m%d}")),
        ("%G%V", lambda day: int(f"{day:%G%V}")),
    ],
)
def test_numbers_parse_to_their_dates(date_format, encode):
    frame = pd.DataFrame({"date": [*map(encode, MONDAYS), np.nan]}, dtype=float)
    assert infer_number_format(frame["date"], "date") == date_format
    dates = build_dates(frame, DerivedDate(("date",), date_format))
    assert (dates[:-1] == MONDAYS).all()
    assert np.isnat(dates[-1])


def test_a_serial_date_needs_a_name_or_dates_nearby():
    numbers = pd.Series(np.arange(44_000.0, 44_100))
    assert infer_number_format(numbers, "salary") is None
    assert infer_number_format(numbers, "fecha", (np.datetime64("2020-01-01"), np.datetime64("2021-01-01"))) == "serial"
    assert infer_number_format(numbers, "fecha", (np.datetime64("2010-01-01"), np.datetime64("2011-01-01"))) is None


def test_impossible_parts_give_no_date_and_a_wrong_format_is_refused():
    frame = pd.DataFrame({"a": [2021.0, 2021, 2021], "b": [2.0, 13, 2], "c": [30.0, 1, 28]})
    dates = build_dates(frame, DerivedDate(("a", "b", "c"), "%Y %m %d"))
    assert dates.tolist() == [None, None, datetime(2021, 2, 28)]
    with pytest.raises(UserError, match="one code for each"):
        build_dates(frame, DerivedDate(("a", "b"), "%Y"))
