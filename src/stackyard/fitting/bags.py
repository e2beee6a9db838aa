"""Draws the rows, columns and parameters of a bag."""

import re
from dataclasses import dataclass

import numpy as np

from stackyard.arrays import Array
from stackyard.config.models import BagSettings
from stackyard.config.specs import Spec

_FRACTION_PARAMETER = re.compile(r"sample(_|$)(?!for|freq)|fraction|max_features|rsm|ratio|dropout")
_REAL_PARAMETER = re.compile(r"alpha|lambda|reg|^C$|gamma|rate|decay")


@dataclass(frozen=True)
class Bag:
    rows: Array | None  # None selects all, in order
    columns: Array | None
    params: Spec


def draw_bag(
    settings: BagSettings,
    seed: int,
    row_count: int,
    groups: Array | None,
    is_ordered: bool,
    names: list[str],
    params: Spec,
) -> Bag:
    """`names` has the source of every matrix column. A source's columns, and a group's rows, are drawn together."""
    row_generator, column_generator, param_generator = np.random.default_rng(seed).spawn(3)
    rows = columns = None
    if settings.rows < 1 or settings.replace:
        units = np.arange(row_count) if groups is None else np.unique(groups, return_inverse=True)[1]
        unit_count = int(units.max()) + 1
        drawn = row_generator.choice(unit_count, max(round(settings.rows * unit_count), 1), replace=settings.replace)
        rows = np.repeat(np.arange(row_count), np.bincount(drawn, minlength=unit_count)[units])
    if settings.shuffle and not is_ordered:
        rows = row_generator.permutation(np.arange(row_count) if rows is None else rows)
    if settings.columns < 1:
        sources = list(dict.fromkeys(names))
        source_count = max(round(settings.columns * len(sources)), 1)
        selected = {sources[index] for index in column_generator.permutation(len(sources))[:source_count]}
        columns = np.flatnonzero([name in selected for name in names])
    jittered = {
        name: _scale_parameter(name, params[name], (1 + size) ** param_generator.uniform(-1, 1))
        for name, size in sorted(settings.jitter.items())
    }
    return Bag(rows, columns, params | jittered)


def _scale_parameter(name: str, value: float, factor: float) -> float:
    if value <= 1 and _FRACTION_PARAMETER.search(name):
        return min(value * factor, 1.0)
    if isinstance(value, int) and not _REAL_PARAMETER.search(name):
        return max(round(value * factor), min(value, 2))
    return value * factor
