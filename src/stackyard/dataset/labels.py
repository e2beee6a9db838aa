"""Infers the classes of a target column, and their order."""

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.dataset.columns import ColumnReader, natural_order
from stackyard.errors import UserError, format_override, format_values
from stackyard.io.missing import MARKERS
from stackyard.io.spelling import fold_spelling
from stackyard.metrics.catalog import Metric
from stackyard.metrics.kinds import MetricInput

MAX_CLASSES = 1_000
_BOOLEAN_LABELS = ("true", "false", "yes", "no")


def read_labels(reader: ColumnReader, name: str, metric: Metric, classes: list[str]) -> tuple[tuple[str, ...], Array]:
    """Return the labels of the column `name`, and each row's index among them, which is NaN for a missing label."""
    codes, texts = pd.factorize(reader.table.get_text(name))
    location, lowercase_texts = reader.describe_column(name), texts.str.lower()
    is_number = texts.str.fullmatch(r"[+-]?\d+([.,]\d+)?")
    is_continuous = is_number.all() and len(texts) > 20 and texts.str.contains(r"[.,]\d*[1-9]").any()
    if len(texts) > MAX_CLASSES or is_continuous:
        raise UserError(
            f"{location} has {len(texts):,} different values, which metric={metric.name} would treat as classes "
            f"(the limit is {MAX_CLASSES:,}).\nFor numbers choose a metric such as rmse, or check target=."
        )
    is_missing = texts.isin(["", "?"])
    is_coded = is_number | lowercase_texts.isin(_BOOLEAN_LABELS)
    is_marker = lowercase_texts.isin(["-", *map(str.lower, MARKERS)])
    if (is_coded | is_missing | is_marker).all() and is_coded.sum() > 1:
        is_missing = ~is_coded & ~texts.isin(classes)  # Among numbers NA is a missing value. Among words it is a label.
    # Texts such as 1 and 1.0 have one key, and the most frequent of them becomes the label.
    keys = np.where(is_coded, fold_spelling(texts), texts)
    label_by_key: dict[str, str] = {}
    for index in np.argsort(-np.bincount(codes), kind="stable"):
        if not is_missing[index]:
            label_by_key.setdefault(keys[index], texts[index])
    labels = _sort_labels(location, list(label_by_key.values()), bool((is_number | is_missing).all()), metric, classes)
    indices = np.full(len(texts), np.nan)
    indices[~is_missing] = [labels.index(label_by_key[key]) for key in keys[~is_missing]]
    return labels, indices[codes]


def find_label_indices(texts: pd.Series, labels: tuple[str, ...]) -> Array:
    """Return the index in `labels` of each text, or -1. Spelling is ignored unless it distinguishes two labels."""
    folded_labels = fold_spelling(pd.Index(labels))
    if folded_labels.is_unique:
        return np.asarray(folded_labels.get_indexer(fold_spelling(texts)))
    return np.asarray(pd.Index(labels).get_indexer(texts))


def _sort_labels(
    location: str, labels: list[str], are_numbers: bool, metric: Metric, classes: list[str]
) -> tuple[str, ...]:
    if classes:
        indices = find_label_indices(pd.Series(labels), tuple(dict.fromkeys(classes)))
        if sorted(indices) != list(range(len(classes))):
            raise UserError(
                f"{location} has the labels {format_values(labels, 30)}. "
                "List each once in classes=[…], or set classes=auto."
            )
        return tuple(labels[index] for index in np.argsort(indices))
    if are_numbers:
        return tuple(sorted(labels, key=lambda label: (float(label.replace(",", ".")), label)))
    labels = sorted(labels, key=natural_order)
    classes_override = format_override("classes", labels[:30])
    if metric.input_kind == MetricInput.ORDERED and len(labels) > 2:
        raise UserError(
            f"{location} holds words, and metric={metric.name} needs their order. "
            f"Give it, lowest first, as in {classes_override}"
        )
    for label, next_label in zip(labels, labels[1:], strict=False):
        if len(label) > 1 and label.casefold() == next_label.casefold():
            raise UserError(
                f"{location} has both '{label}' and '{next_label}'. "
                f"Spell them alike or, if they are two classes, say so: {classes_override}"
            )
    return tuple(labels)
