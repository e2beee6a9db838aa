"""Finds side tables that should be read as one, and repeated columns that should be read as rows."""

import os
import re
from itertools import combinations

import numpy as np
import pandas as pd

from stackyard.inference.relationships.evidence import match_columns
from stackyard.inference.relationships.profiles import ColumnProfile, count_common_values
from stackyard.inference.relationships.samples import SideSample
from stackyard.schema.tables import Unpivot

_MAX_OTHER_COLUMNS = 4  # beside the repeated ones, with the key
_MONTHS = r"jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(tember)?|oct(ober)?|nov(ember)?"
_PART_NUMBER = re.compile(rf"(?i)(part|batch|chunk|q)?_?\d+|(?<![a-z])({_MONTHS}|dec(ember)?)(?![a-z])")


def infer_unpivot(sample: SideSample, others: list[SideSample]) -> Unpivot | None:
    """Return the unpivot for a table that is mostly a list in numbered columns, such as `part_1` to `part_8`."""
    slots_by_pattern: dict[tuple[str, str], dict[int, str]] = {}
    for name in sample.table.kinds:
        if match := re.fullmatch(r"([^\d*]+)(\d+)([^\d*]*)", name):
            slots_by_pattern.setdefault((match[1], match[3]), {})[int(match[2])] = name
    longest = max(slots_by_pattern.values(), key=len, default={})
    groups = {pattern: slots for pattern, slots in slots_by_pattern.items() if slots.keys() == longest.keys()}
    repeated = {name for slots in groups.values() for name in slots.values()}
    remaining = [name for name in sample.table.kinds if name not in repeated]
    if len(repeated) < 3 or len(longest) < 2 or len(remaining) > _MAX_OTHER_COLUMNS:
        return None
    lists = ([slots[number] for number in sorted(slots)] for slots in groups.values())
    if not any(_is_list(sample, names, others) for names in lists):
        return None
    columns = {f"{prefix.rstrip(' _.-')}{suffix}": f"{prefix}*{suffix}" for prefix, suffix in groups}
    if columns.keys() & set(remaining):
        return None
    keep = [
        name for name in remaining for prefix, suffix in groups if name.startswith(prefix) and name.endswith(suffix)
    ]
    return Unpivot(columns, keep=tuple(dict.fromkeys(keep)))


def _is_list(sample: SideSample, names: list[str], others: list[SideSample]) -> bool:
    """Return whether the columns `names` hold one kind of item, and fill from the left or refer to another table."""
    profiles = {profile.name: profile for profile in sample.rows.profiles}
    first, second = profiles.get(names[0]), profiles.get(names[1])
    if first is None or second is None or (first.is_number and not first.has_key_name):
        return False
    if count_common_values(first.exact_hashes, second.exact_hashes) < 0.2 * len(second.distinct):
        return False
    is_filled = sample.rows.frame[names].notna().to_numpy()
    has_hole = (is_filled[:, 1:] & ~is_filled[:, :-1]).any(axis=1)
    if has_hole.mean() < 0.02 and is_filled[:, -1].mean() < 0.9 * is_filled[:, 0].mean():
        return True
    keys = (profile for other in others for profile in other.rows.profiles if profile.is_unique)
    return len(first.distinct) >= 10 and any(_is_referenced(key, first) for key in keys)


def _is_referenced(key: ColumnProfile, column: ColumnProfile) -> bool:
    match = match_columns(key, column)
    return match is not None and match.is_conclusive and not match.is_time


def find_numbered_parts(samples: list[SideSample]) -> dict[str, list[SideSample]]:
    """Return, by the name of their union, tables with equal columns whose names differ only by a number or a month."""
    groups: dict[tuple[str, frozenset[str]], list[SideSample]] = {}
    for sample in samples:
        name = re.sub("_+", "_", _PART_NUMBER.sub("", sample.name)).strip("_")
        groups.setdefault((name, frozenset(sample.table.kinds)), []).append(sample)
    return {name or parts[0].name: parts for (name, _), parts in groups.items() if len(parts) > 1}


def find_partitions(samples: list[SideSample], main_columns: list[ColumnProfile]) -> dict[str, list[SideSample]]:
    """Return, by the name of their union, look-ups that divide the keys of one referring column among them."""
    keys_by_name: dict[str, list[tuple[SideSample, ColumnProfile]]] = {}
    for sample in sorted(samples, key=lambda sample: (len(sample.rows.frame), sample.name)):
        for profile in sample.rows.profiles:
            if profile.is_unique and not profile.is_time:
                keys_by_name.setdefault(profile.name, []).append((sample, profile))
    unions: dict[str, list[SideSample]] = {}
    for keys in (keys for keys in keys_by_name.values() if len(keys) > 1):
        used = {sample for parts in unions.values() for sample in parts}
        owners = {sample for sample, _ in keys}
        referring = main_columns + [
            profile for sample in samples if sample not in owners for profile in sample.rows.profiles
        ]
        available = [(sample, key) for sample, key in keys if sample not in used]
        parts = max((_select_disjoint_parts(available, column) for column in referring), key=len, default=[])
        if len(parts) > 1 and any(
            len(a.table.kinds.keys() & b.table.kinds.keys()) > 1 for a, b in combinations(parts, 2)
        ):
            parts.sort(key=lambda sample: sample.name)
            prefix = os.path.commonprefix([f"{sample.name}_".split("_") for sample in parts])
            unions["_".join(prefix) or f"{parts[0].name}_and_others"] = parts
    return unions


def _select_disjoint_parts(keys: list[tuple[SideSample, ColumnProfile]], column: ColumnProfile) -> list[SideSample]:
    parts = []
    taken = pd.Index(np.zeros(0, np.uint64))
    for sample, key in keys:
        if not taken.isin(key.exact_hashes).any() and _is_referenced(key, column):
            parts.append(sample)
            taken = taken.append(pd.Index(key.exact_hashes))
    return parts
