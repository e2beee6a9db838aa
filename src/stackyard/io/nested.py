"""Flattens lists and records in a cell, written as JSON or as Python literals."""

import ast
import json
import re
from collections import Counter
from itertools import accumulate

import numpy as np
import pandas as pd

MAX_DEPTH = 32
_MAX_LIST_DEPTH = 3  # Each level of lists multiplies the number of fields by five. Deeper lists give only a count.
_MAX_FIELDS, _MAX_FLAGS, _MAX_VECTOR_LENGTH = 60, 20, 1024
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""")
_VECTOR_ITEM = re.compile(r"(^| )at \d+$")


def is_too_deep(text: str) -> bool:
    """Return whether `text` is a list or record that nests more than `MAX_DEPTH` levels."""
    if not text.startswith(("[", "{")) or text.count("[") + text.count("{") <= MAX_DEPTH:
        return False
    brackets = re.findall(r"[\[\]{}]", _QUOTED.sub("", text))
    return any(depth > MAX_DEPTH for depth in accumulate(1 if bracket in "[{" else -1 for bracket in brackets))


def parse_cell(text: str) -> object:
    """Return the list or record in `text`, or None if it holds neither or is too deep."""
    if not text.startswith(("[", "{")) or is_too_deep(text):
        return None
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return None


def flatten_value(value: object, path: str = "", list_depth: int = 0) -> dict[str, object]:
    """Return a record's fields, or a list's length with its items as text and the summaries of its numbers."""
    fields: dict[str, object] = {}
    if isinstance(value, dict):
        for name, inner in value.items():
            fields |= flatten_value(inner, f"{path}{name} ", list_depth)
        return fields
    if not isinstance(value, list | tuple | set):
        return {} if value is None or not path else {path.strip(): value}
    fields[f"{path}count"] = len(value)
    if list_depth >= _MAX_LIST_DEPTH:
        return fields
    groups: dict[str, list[object]] = {}
    for item in sorted(value, key=str) if isinstance(value, set) else value:
        item_fields = flatten_value(item, "", list_depth + 1) if isinstance(item, dict) else {"": item}
        for name, inner in item_fields.items():
            groups.setdefault(f"{path}{name} ".lstrip() if name else path, []).append(inner)
    for name, items in groups.items():
        numbers = [item for item in items if isinstance(item, int | float)]
        if len(numbers) == len(items):
            fields |= {f"{name}mean": sum(numbers) / len(items), f"{name}min": min(numbers), f"{name}max": max(numbers)}
            fields |= {f"{name}at {index}": item for index, item in enumerate(items[:_MAX_VECTOR_LENGTH])}
        if not any(isinstance(item, float) for item in items):
            fields[f"{name}items"] = " ".join(re.sub(r"\W+", "_", str(item).strip().lower()) for item in items)
    return fields


def find_common_fields(spellings: pd.Series) -> list[str]:
    """Return the fields that at least 2% of the cells have, and a flag for each of the most frequent list items."""
    rows = [flatten_value(parse_cell(text)) for text in spellings]
    counts, min_count = Counter(name for row in rows for name in row), 0.02 * len(rows)
    vector_items = [name for name, count in counts.items() if _VECTOR_ITEM.search(name) and count > 0.9 * len(rows)]
    names = [name for name, count in counts.most_common() if count >= min_count and not _VECTOR_ITEM.search(name)]
    names, flags = names[:_MAX_FIELDS], []
    for name in names:
        if name.endswith("items"):
            items = Counter(item for row in rows for item in dict.fromkeys(str(row.get(name, "")).split()))
            flags += [f"{name} has {item}" for item, count in items.most_common(_MAX_FLAGS) if count >= min_count]
    return [*names, *vector_items, *flags]


def read_fields(spellings: pd.Series, names: list[str]) -> dict[str, pd.Series]:
    rows, fields = [flatten_value(parse_cell(text)) for text in spellings], {}
    for name in names:
        list_name, is_flag, item = name.rpartition(" has ")
        if is_flag and list_name in names:
            flags = [f" {item} " in f" {row.get(list_name, '')} " if row else np.nan for row in rows]
            fields[name] = pd.Series(flags, dtype=float)
        else:
            fields[name] = pd.Series([row.get(name) for row in rows], dtype=object)
    return fields
