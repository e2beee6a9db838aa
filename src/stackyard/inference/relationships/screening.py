"""Finds the reasons for which a side table must be left out."""

import pandas as pd

from stackyard.arrays import Array
from stackyard.dataset.competition import Competition
from stackyard.errors import format_override
from stackyard.inference.relationships.candidates import MIN_COVERAGE_RATIO
from stackyard.inference.relationships.pairs import RowPairs
from stackyard.inference.relationships.samples import SideSample
from stackyard.io.tables import match_name, normalise_name
from stackyard.schema.relationships import Relationship

_MAX_COMPARED_ROWS = 20_000


def find_target_column(sample: SideSample, data: Competition) -> str | None:
    """Return the reason to leave out a table that has a column named like the target."""
    targets = {*map(normalise_name, data.task.source_columns), *map(normalise_name, data.form.answers)}
    names = list(sample.table.kinds)
    target = next((name for name in names if normalise_name(name) in targets), None)
    if target is None:
        return None
    reason = f"it holds the target, '{target}'."
    features = data.layout.features
    if sum(bool(match_name(name, names)) for name in features) > len(features) / 2:
        reason += f" To train on its rows too: {format_override('extra.file', sample.table.files[0])}"
    return reason


def find_coverage_problem(pairs: RowPairs, is_key_stated: bool) -> str | None:
    train, test = pairs.compute_coverage()
    test_count = (len(pairs.main) - pairs.train_count) * pairs.main_share
    is_one_sided = min(train, test) < MIN_COVERAGE_RATIO * max(train, test) and test_count >= 20
    if max(train, test) == 0 or (is_one_sided and not is_key_stated):
        return f"it reaches {train:.0%} of train's rows and {test:.0%} of test's."
    return None


def find_problem(relationship: Relationship, pairs: RowPairs, y: Array, is_key_stated: bool) -> str | None:
    """Return the reason to leave out `relationship`, whose rows before any cutoff are `pairs`."""
    visible = pairs.filter_visible(relationship)
    if len(visible.side_indices) < 0.01 * len(pairs.side_indices) and max(visible.compute_coverage()) < 0.01:
        return (
            f"its rows come after the main rows' {relationship.cutoff}. If they were known by then: "
            f"related.{relationship.name}.time=none"
        )
    if reason := find_coverage_problem(visible, is_key_stated):
        return reason
    rows = visible.side.iloc[visible.side_indices[visible.is_train]].drop(columns=list(relationship.key))
    grouped = rows.groupby(visible.main_indices[visible.is_train])
    summary = grouped.first() if relationship.is_lookup else grouped.mean(numeric_only=True)
    for name, values in summary.iloc[:_MAX_COMPARED_ROWS].items():
        values = values.dropna()
        if any(_is_copy(values, pd.Series(target[values.index], values.index)) for target in y.T[:20]):
            return f"its column '{name}' is a copy of the target."
    return None


def find_forecast_problem(relationship: Relationship) -> str | None:
    """Return the reason to leave out a table that ends at the origin. The series' own history is known as long."""
    if relationship.gap < 1 or not (relationship.time and relationship.cutoff):
        return None
    override = format_override(f"related.{relationship.name}.time", [relationship.time, relationship.cutoff])
    return f"it ends before the test rows do. To join its rows from a whole horizon earlier: {override}"


def _is_copy(values: pd.Series, target: pd.Series) -> bool:
    if len(values) < 30 or target.nunique() < 2 or values.dtype.kind == "M" or values.nunique() < 2:
        return False
    if values.dtype.kind == "f":
        return bool(abs(values.rank().corr(target.rank())) > 0.9999)
    is_relabeled = target.groupby(values, observed=True).nunique().max() == 1
    return bool(is_relabeled and values.nunique() == target.nunique() <= len(values) / 5)
