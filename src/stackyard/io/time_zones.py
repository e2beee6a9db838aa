"""Time zones that are written by name after a time of day."""

from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import pandas as pd

ZONE_NAME = r"(?<=[\dM]) (?!UTC|GMT|[AP]M$)([A-Z]{3,5}|[A-Z]\w+/[\w/+-]+)$"

_UTC_OFFSET_HOURS = {
    "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8,
    "HST": -10, "AST": -4, "ADT": -3, "NST": -3.5, "NDT": -2.5, "BRT": -3, "ART": -3, "COT": -5, "PET": -5,
    "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3, "MSK": 3, "TRT": 3,
    "WAT": 1, "CAT": 2, "SAST": 2, "EAT": 3, "IDT": 3, "PKT": 5, "IST": 5.5, "NPT": 5.75, "ICT": 7, "WIB": 7,
    "WITA": 8, "SGT": 8, "HKT": 8, "MYT": 8, "PHT": 8, "JST": 9, "KST": 9, "AWST": 8, "ACST": 9.5, "ACDT": 10.5,
    "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13,
}  # fmt: skip
# Several zones use these abbreviations. The other half of the year, in the same column, confirms the table's reading.
_CONFIRMED_BY = {"CST": "CDT", "AST": "ADT", "BST": "GMT", "IST": None}


def has_time_zone(spellings: pd.Series) -> bool:
    """Return whether any of `spellings` is in a zone other than UTC."""
    has_offset = spellings.str.contains(r":\d\d\S*(?: ?[AP]M)? ?(?:UTC|GMT)?[+-](?!00:?00)\d\d?(?::?\d\d)?$").any()
    return bool(has_offset or spellings.str.extract(ZONE_NAME)[0].count())


def find_ambiguous_zone(spellings: pd.Series) -> str | None:
    """Return a zone name in `spellings` whose UTC offset is uncertain, such as IST (India, Ireland or Israel).

    Such times are in the right order among themselves, but cannot be compared with times in another zone.
    """
    suffixes = set(spellings.str.extract(r" (\S+)$")[0].dropna())
    for name in sorted(spellings.str.extract(ZONE_NAME)[0].dropna().unique()):
        is_known = name in _UTC_OFFSET_HOURS or _load_zone(name) is not None
        if not is_known or (name in _CONFIRMED_BY and _CONFIRMED_BY[name] not in suffixes):
            return str(name)
    return None


def convert_to_utc(local_times: pd.Series, zone_name: str) -> pd.Series:
    """Convert `local_times` from the zone `zone_name`. An unknown zone is read as UTC."""
    zone = _load_zone(zone_name)
    if zone is None:
        return local_times - pd.Timedelta(hours=_UTC_OFFSET_HOURS.get(zone_name, 0))
    is_summer_time = [False] * len(local_times)  # The hour that occurs twice is read as the later one.
    zoned = local_times.dt.tz_localize(zone, ambiguous=is_summer_time, nonexistent="shift_forward")
    return zoned.dt.tz_convert(None)


def _load_zone(name: str) -> ZoneInfo | None:
    if "/" not in name:
        return None
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return None
