"""Public holidays, for a table with dates and a column of countries."""

import re
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

_COMMON_COUNTRIES = {"united states", "usa", "us", "united kingdom", "uk", "gb", "germany", "de", "france", "fr"}
_COMMON_COUNTRIES |= {"spain", "italy", "canada", "japan", "china", "india", "brazil", "sweden", "poland", "australia"}
_COMMON_COUNTRIES |= {"mexico"}
_MAX_COUNTRIES = 40  # The calendar of each takes time to load.
_BEFORE, _AFTER = 3, 8  # days around a holiday that get a category each


@cache
def _load_country_codes() -> dict[str, str]:
    from holidays.registry import COUNTRIES

    names = {name.lower(): entry[1] for entry in COUNTRIES.values() for name in entry}
    return names | {"unitedstatesofamerica": "US", "greatbritain": "GB", "czechrepublic": "CZ", "korea": "KR"}


def get_country_code(name: str) -> str | None:
    return _load_country_codes().get(re.sub(r"[\W_]", "", name.lower()))


def is_country_column(name: str, levels: pd.Index) -> bool:
    is_named = bool(re.search(r"(?i)country|nation", name))
    is_known = sum(level.lower() in _COMMON_COUNTRIES for level in levels[: _MAX_COUNTRIES + 1]) >= 2
    if len(levels) > _MAX_COUNTRIES or not (is_named or is_known):
        return False
    return sum(bool(get_country_code(level)) for level in levels) >= 0.8 * len(levels)


def compute_holiday_columns(dates: pd.Series, countries: pd.Series) -> dict[str, Any]:
    """Return the days since the last holiday and to the next, and the name of the nearest with its offset."""
    import holidays

    days, names = dates.to_numpy("datetime64[D]"), np.full(len(dates), None, object)
    since, until = np.full((2, len(dates)), np.nan)
    for country, rows in countries[dates.notna()].groupby(countries, observed=True).groups.items():
        if (code := get_country_code(str(country))) is None:
            continue
        rows = countries.index.get_indexer(rows)
        years = range(dates.iloc[rows].min().year - 1, dates.iloc[rows].max().year + 2)
        calendar = pd.Series(
            dict(holidays.country_holidays(code, years=years, language="en_US")), dtype="str"
        ).sort_index()
        calendar = calendar[calendar != "Sunday"].str.replace(
            r";? ?Sunday;? ?$|^Sunday; ", "", regex=True
        )  # Sweden lists them all.
        if len(calendar) < 2:
            continue
        holiday_dates = np.array(calendar.index, "datetime64[D]")
        last = (np.searchsorted(holiday_dates, days[rows], "right") - 1).clip(0, len(holiday_dates) - 2)
        since[rows] = (days[rows] - holiday_dates[last]).astype(float)
        until[rows] = (holiday_dates[last + 1] - days[rows]).astype(float)
        is_after = (since[rows] <= _AFTER) & ((since[rows] <= 1) | (until[rows] > 1))
        offsets = pd.Series(np.where(is_after, since[rows], -until[rows]).astype(int)).map(" {:+}".format)
        near = calendar.iloc[np.where(is_after, last, last + 1)].reset_index(drop=True) + offsets
        names[rows] = near.where(is_after | (until[rows] <= _BEFORE)).to_numpy(object)
    nearest = pd.Categorical(pd.Series(names, dtype="str"))
    return {"days since holiday": np.minimum(since, 14), "days to holiday": np.minimum(until, 14), "holiday": nearest}
