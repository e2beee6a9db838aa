"""Selects the aggregates of a one-to-many table, from the side rows that training rows see and never by the target."""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
import pandas as pd

from stackyard.dataset.columns import Column
from stackyard.dataset.related.aggregates import LinkedRows, parse_aggregate
from stackyard.schema.kinds import ColumnKind

_MIN_AGGREGATES, _USUAL_AGGREGATES, _MAX_AGGREGATES = 20, 60, 400  # per relationship
_MAX_CELLS = 10_000_000  # per relationship
_GROUPS_PER_AGGREGATE = 20
_SAMPLE_ROWS = 20_000
_MAX_NUMBERS, _MAX_CATEGORIES, _MAX_DATES, _MAX_AMOUNTS, _MAX_WINDOWS = 40, 12, 5, 3, 3
_WINDOWS = (1, 7, 30, 90, 365)
_MAX_DETAILED_LEVELS = 40  # Up to this many, each level gets more statistics of a number than its sum.
_SPARSE_SHARE = 0.25  # A number that fewer rows have gets only its mean.
_MAX_CORRELATION = 0.98  # between two statistics of one column
_CODE_NAME = re.compile(r"(?i)((^|[\W_])(id|key|code|type)|id)$")


@dataclass
class ColumnRoles:
    """The columns of a one-to-many table by how they are aggregated, the best filled first."""

    numbers: list[str]
    categories: list[str]  # with numbers that have few distinct values, which are in `numbers` too
    dates: list[str]
    codes: list[str]  # numbers that are only categories
    amounts: list[str]  # numbers that are also aggregated by level
    sample: pd.DataFrame


def assign_roles(linked: LinkedRows, columns: dict[str, Column], ignored: Container[str | None]) -> ColumnRoles:
    """Sort `columns` by the side rows that train sees. The numbers `ignored` get no role."""
    selected = ", ".join(["row_index", *(linked.expressions[name] for name in columns)])
    query = f"SELECT {selected} FROM linked WHERE is_train ORDER BY content, row_index LIMIT {_SAMPLE_ROWS}"
    sample = linked.connection.sql(query).df().set_axis(range(len(columns) + 1), axis=1)
    sample = sample.drop_duplicates(0).set_index(0).sort_index().set_axis(list(columns), axis=1)
    fill = sample.count()
    names = sorted(columns, key=lambda name: (bool(columns[name].parents), -fill[name], name))
    roles = ColumnRoles([], [], [], [], [], sample)
    for name in names:
        column, values = columns[name], sample[name].dropna()
        if column.is_replaced or values.empty:
            continue
        if column.kind == ColumnKind.DATE:
            roles.dates.append(name)
        elif column.kind != ColumnKind.NUMBER:
            roles.categories.append(name)
        elif name not in ignored:
            is_integer = not column.parents and not (values % 1 > 0).any()
            is_code = is_integer and bool(_CODE_NAME.search(name))
            if is_integer and len(values) > 50 and values.is_unique and (is_code or values.is_monotonic_increasing):
                continue  # A row number would reveal the order of the file.
            (roles.codes if is_code else roles.numbers).append(name)
            if is_code or (is_integer and 2 < values.nunique() <= 8):
                roles.categories.append(name)
    roles.numbers = roles.numbers[:_MAX_NUMBERS]
    amounts = [
        name for name in roles.numbers if not columns[name].parents and fill[name] >= _SPARSE_SHARE * len(sample)
    ]
    roles.amounts = amounts[:_MAX_AMOUNTS]
    roles.categories = _remove_recodings(sample, roles.categories)[:_MAX_CATEGORIES]
    roles.dates = sorted(roles.dates[:_MAX_DATES])
    return roles


def _remove_recodings(sample: pd.DataFrame, names: list[str]) -> list[str]:
    """Return `names` without each column that only relabels an earlier one."""
    names_by_codes: dict[bytes, str] = {}
    for name in names:
        names_by_codes.setdefault(pd.factorize(sample[name])[0].tobytes(), name)
    return list(names_by_codes.values())


def select_aggregates(
    linked: LinkedRows, roles: ColumnRoles, main: pd.DataFrame, train_count: int, time: str | None, is_timed: bool
) -> tuple[str, ...]:
    """Return the names of the aggregates. Their number grows with that of the distinct keys and cutoffs in train."""
    group_count = len(np.unique(linked.group_indices[:train_count]))
    limit = min(_MAX_AGGREGATES, _MAX_CELLS // len(main), group_count // _GROUPS_PER_AGGREGATE)
    limit = max(limit, min(group_count // 4, _USUAL_AGGREGATES), _MIN_AGGREGATES)
    names = list(dict.fromkeys(_list_summaries(linked, roles, is_timed, time)))[:limit]
    for name, function in product(roles.numbers, ("mean", "last")):
        if name in main and main[name].dtype.kind == "f" and f"{name}:{function}" in names:
            names.append(f"{name}:above {function}")
    if len(names) < limit:
        names += _list_level_aggregates(linked, roles, is_timed, group_count)[: limit - len(names)]
    return tuple(names)


def _list_summaries(linked: LinkedRows, roles: ColumnRoles, is_timed: bool, time: str | None) -> Iterator[str]:
    """Yield the names of aggregates over all rows of a key, the most useful first."""
    windows = _select_windows(linked) if is_timed else []
    differences = [f"{second} - {first}" for first, second in combinations(roles.dates, 2)]
    sparse = [name for name in roles.numbers if roles.sample[name].notna().mean() < _SPARSE_SHARE]
    dense = [name for name in roles.numbers if name not in sparse] + differences
    yield "rows"
    if is_timed:
        yield from ("since last", "since first", "mean age", "mean gap")
        yield from (f"rows in last {window}" for window in windows)
    yield from (f"{name}:mean" for name in dense)
    yield from (f"{name}:sum" for name in _list_products(roles))
    yield from (f"{name}:distinct" for name in roles.categories)
    yield from (f"{name}:share above 0" for name in differences)
    functions = ["max", "min", "sum", "spread"]
    if is_timed:
        yield from (f"{name}:{function}" for name, function in product(roles.categories, ("last", "first")))
        yield from (f"{name}:since" for name in roles.dates if name != time)
        functions = ["last", *functions, "trend", "first"]
        functions += [f"{function} in last {window}" for function, window in product(("mean", "sum"), windows)]
    yield from (f"{name}:{function}" for function, name in product(functions, dense))
    yield from (f"{name}:mean" for name in sparse)


def _list_products(roles: ColumnRoles) -> list[str]:
    """Return products of a count and a measurement, such as a quantity and a price."""
    counts, measurements = [], []
    for name in roles.amounts:
        values = roles.sample[name]
        if (values % 1 > 0).any():
            measurements.append(name)
        elif values.min() >= 1 and values.median() <= 10 and values.nunique() > 2:
            counts.append(name)
    return [f"{count} * {measurement}" for count, measurement in product(counts[:1], measurements[:2])]


def _select_windows(linked: LinkedRows) -> list[int]:
    """Return the windows that contain neither almost none nor almost all of the rows."""
    selected = ", ".join(f"avg((now - t <= {window})::INT)" for window in _WINDOWS)
    shares = linked.connection.execute(f"SELECT {selected} FROM linked WHERE is_train").fetchall()[0]
    windows = [window for window, share in zip(_WINDOWS, shares, strict=True) if 0.02 < (share or 0) < 0.85]
    return windows[:_MAX_WINDOWS]


def _list_level_aggregates(linked: LinkedRows, roles: ColumnRoles, is_timed: bool, group_count: int) -> list[str]:
    """Return the names of aggregates for single levels, first those that most of the training groups have."""
    priorities: dict[str, float] = {}
    for category in roles.categories:
        levels = linked.connection.execute(
            f"SELECT {linked.expressions[category]}::VARCHAR AS level, count(DISTINCT u) AS n FROM linked "
            f"WHERE is_train AND level IS NOT NULL GROUP BY 1 HAVING n >= {max(5, group_count // 500)} "
            "ORDER BY n DESC, 1 LIMIT 400"
        ).fetchall()
        functions = ["sum"]
        if len(levels) <= _MAX_DETAILED_LEVELS:
            functions += ["mean", "max", "min", *["last"] * is_timed]
        for level, count in levels if len(levels) > 1 else ():
            condition = f"where {category} is {level}"
            priorities[f"rows {condition}"] = count
            for amount_rank, amount in enumerate([name for name in roles.amounts if name != category]):
                for function_rank, function in enumerate(functions, 1):
                    priorities[f"{amount}:{function} {condition}"] = 1.1 * count / function_rank / 4**amount_rank
    return sorted(priorities, key=lambda name: -priorities[name])


def remove_redundant_aggregates(train: pd.DataFrame, columns: dict[str, Column]) -> list[str]:
    """Return the names in `train` without each that nearly repeats an earlier statistic of the same side rows."""
    numbers = train.iloc[:: len(train) // _SAMPLE_ROWS + 1].select_dtypes("number")
    groups: dict[object, list[str]] = {}
    for name in numbers:
        aggregate = parse_aggregate(name, columns)
        assert aggregate is not None
        groups.setdefault((aggregate.operands, aggregate.category, aggregate.level), []).append(name)
    redundant = set()
    for names in (names for names in groups.values() if len(names) > 1):
        correlations = numbers[names].rank(na_option="top").corr().abs()
        for index, name in enumerate(names):
            earlier = [other for other in names[:index] if other not in redundant]
            if (correlations.loc[name, earlier] > _MAX_CORRELATION).any():
                redundant.add(name)
    return [name for name in train if name not in redundant]
