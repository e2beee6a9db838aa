"""Chooses the kind of folds that imitates test, and builds the `FoldPlan`."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.config.folds import FoldKind, FoldSettings
from stackyard.dataset.competition import Competition
from stackyard.errors import UserError, format_values, make_unknown_error, require_choice
from stackyard.inference.time.ordering import find_later_column
from stackyard.io.tables import match_name
from stackyard.validation.fold_files import encode_fold_labels, read_fold_file
from stackyard.validation.folds import UNSCORED, FoldPlan
from stackyard.validation.origins import make_forecast_folds
from stackyard.validation.overlap import Grouping, has_group_effect, is_time_aligned, iter_groupings
from stackyard.validation.random_splits import assign_groups, assign_rows, compute_strata

_GROUPED_KINDS = {FoldKind.PLAIN: FoldKind.GROUPED, FoldKind.STRATIFIED: FoldKind.STRATIFIED_GROUPED}
_MAX_FOLDS = 100


@dataclass(frozen=True)
class _Groups:
    codes: Array
    description: str


def make_folds(data: Competition, settings: FoldSettings, file: Path | None) -> FoldPlan:
    require_choice("cv.kind", settings.kind, [kind.value for kind in FoldKind])
    if data.time and (settings.requires_forecast or settings.allows_forecast):
        return make_forecast_folds(data, data.time, settings)
    if settings.requires_forecast:
        raise UserError("The cv settings ask for a forecast, but the schema has forecast: false. Use cv=auto.")
    if data.task.group_column and not settings.group:
        return _keep_metric_groups(data, settings, file)
    kind = _resolve_kind(data, settings)
    if settings.group or kind in _GROUPED_KINDS.values():
        plan = _split(data, settings, kind, file, _read_groups(data, settings))
        return replace(plan, grouped_by=[[settings.group, settings.pattern]])
    plan = _split(data, settings, kind, file, None)
    if settings.kind == FoldKind.AUTO and kind in (FoldKind.TIME, FoldKind.STRATIFIED):
        return _imitate_test(data, settings, plan)
    return plan


def _keep_metric_groups(data: Competition, settings: FoldSettings, file: Path | None) -> FoldPlan:
    """Return folds that keep whole the groups within which the metric is computed."""
    grouped = replace(settings, group=data.task.group_column)
    kind = _resolve_kind(data, grouped)
    if kind not in (FoldKind.TIME, FoldKind.FILE, FoldKind.COLUMN):
        return make_folds(data, grouped, file)
    plan, codes = _split(data, settings, kind, file, None), _read_groups(data, grouped).codes
    is_split = pd.DataFrame(plan.assignment.T).groupby(codes).nunique().max(axis=None) > 1
    if kind == FoldKind.TIME and not is_split:
        return plan
    if kind != FoldKind.TIME and is_split:
        raise UserError(
            f"The metric is computed within each value of '{grouped.group}', and cv.{kind} splits some of them. "
            "Keep each in one fold, or use cv=auto."
        )
    return make_folds(data, grouped, file)


def _resolve_kind(data: Competition, settings: FoldSettings) -> FoldKind:
    for kind in (FoldKind.FILE, FoldKind.COLUMN, FoldKind.TIME):
        if getattr(settings, kind):
            if settings.kind not in (FoldKind.AUTO, kind):
                raise UserError(f"cv.{kind} does not apply to {settings.kind} folds. Use cv={kind}.")
            return kind
    kind = FoldKind(settings.kind)
    if kind == FoldKind.AUTO:
        kind = FoldKind.TIME if find_later_column(data) else FoldKind.STRATIFIED
    return _GROUPED_KINDS.get(kind, kind) if settings.group else kind


def _split(
    data: Competition, settings: FoldSettings, kind: FoldKind, file: Path | None, groups: _Groups | None
) -> FoldPlan:
    if kind == FoldKind.TIME:
        return _split_by_time(data, settings, groups)
    if kind == FoldKind.FILE and file is None:
        raise UserError("cv=file needs the file, as in cv.file=folds.csv.")
    if kind in (FoldKind.COLUMN, FoldKind.FILE):
        return _split_as_stated(data, settings, file, groups)
    return _split_at_random(data, settings, kind, groups)


def _split_as_stated(data: Competition, settings: FoldSettings, file: Path | None, groups: _Groups | None) -> FoldPlan:
    if file:
        source, assignment = file.name, read_fold_file(file, data)
    else:
        source, assignment = (
            str(settings.column),
            encode_fold_labels(_get_column(data, settings.column, "column"))[None],
        )
    fold_counts = set(assignment.max(axis=1) + 1)
    if assignment.min() < 0 or len(fold_counts) > 1 or not 2 <= max(fold_counts) <= _MAX_FOLDS:
        raise UserError(f"'{file or source}' must assign every training row to one of 2 to {_MAX_FOLDS} folds.")
    return FoldPlan(f"{max(fold_counts)} folds from '{source}'", assignment, groups.codes if groups else None)


def _split_at_random(data: Competition, settings: FoldSettings, kind: FoldKind, groups: _Groups | None) -> FoldPlan:
    strata = compute_strata(data) if "stratified" in kind else np.zeros(len(data.y), dtype=int)
    generator = np.random.default_rng(settings.seed)
    description = f"{settings.folds} {kind.replace('_', ', ')} folds"
    advice = f"too few for {settings.folds} folds. Lower cv.folds."
    if groups is None:
        if len(strata) < 2 * settings.folds:
            raise UserError(f"Train has {len(strata)} rows, {advice}")
        repeats = [assign_rows(strata, settings.folds, generator) for _ in range(settings.repeats)]
    else:
        if groups.codes.max() + 1 < settings.folds:
            raise UserError(f"Train has {groups.codes.max() + 1} groups, {advice}")
        repeats = [assign_groups(strata, groups.codes, settings.folds, generator) for _ in range(settings.repeats)]
        description += f" by {groups.description}"
    if settings.repeats > 1:
        description += f", repeated {settings.repeats} times"
    return FoldPlan(description, np.array(repeats, dtype=np.int16), groups.codes if groups else None)


def _split_by_time(data: Competition, settings: FoldSettings, groups: _Groups | None) -> FoldPlan:
    dates = data.get_feature_names("date")
    name = settings.time or find_later_column(data) or (dates[0] if len(dates) == 1 else None)
    values = _get_column(data, name, "time")
    if settings.repeats > 1:
        raise UserError(
            "Folds in time order cannot be repeated. Set cv.repeats=1, or choose other folds with cv=stratified."
        )
    if values.dtype.kind not in "Mif":
        raise UserError(f"cv.time='{name}' must be a column of dates or numbers that test has too. Choose another.")
    times = np.maximum(pd.factorize(values, sort=True)[0], 0)  # An undated row counts as earliest, and is never scored.
    time_count = int(times.max()) + 1
    fold_count = min(settings.folds, time_count - 1 - settings.gap)
    if fold_count < 2:
        raise UserError(
            f"'{name}' has {time_count} different times, too few for folds with a gap of {settings.gap}. "
            "Lower cv.gap, or use cv=stratified."
        )
    assignment = np.maximum((times - settings.gap) * (fold_count + 1) // (time_count - settings.gap) - 1, UNSCORED)
    description = f"{fold_count} folds in time order by '{name}'"
    if not settings.time and settings.kind != FoldKind.TIME:
        description += ", because every test row comes after train"
    if groups:
        assignment = _keep_new_groups(assignment, groups.codes, np.random.default_rng(settings.seed))
        description += f", and apart by {groups.description}"
    description += "; test predictions come from fits on all rows"
    codes = groups.codes if groups else None
    plan = FoldPlan(description, assignment.astype(np.int16)[None], codes, times, str(values.name), settings.gap)
    if groups and not all(len(plan.get_fold(index).train_indices) for index in range(fold_count)):
        raise UserError(
            f"Folds in time order and apart by {groups.description} leave one with no rows. Choose cv=time or grouped."
        )
    return plan


def _keep_new_groups(assignment: Array, groups: Array, generator: np.random.Generator) -> Array:
    """Let each fold score only its new groups and a fifth of its older ones, whose past it then cannot train on."""
    assignment = assignment.copy()
    first_folds = pd.Series(assignment).groupby(groups).min().to_numpy()
    for number in range(assignment.max() + 1):
        present = np.unique(groups[assignment == number])
        older = generator.permutation(present[first_folds[present] < number])
        assignment[(assignment == number) & np.isin(groups, older[-(-len(older) // 5) :])] = UNSCORED
    return assignment


def _imitate_test(data: Competition, settings: FoldSettings, plan: FoldPlan) -> FoldPlan:
    """Keep together the rows of each grouping that links training rows to each other but not to test rows."""
    kind = FoldKind.TIME if plan.is_time_ordered else FoldKind.STRATIFIED_GROUPED
    overlap = plan.measure_overlap(data)
    all_rows = np.arange(len(data.y))
    groupings: list[Grouping] = []
    is_complete = True
    for grouping in iter_groupings(data):
        if not overlap.has_group_leakage(grouping):
            continue
        codes = grouping.compute_codes(data, all_rows, all_rows[:0])[0]
        if grouping.column and not has_group_effect(data, codes):
            continue
        if plan.times is not None and is_time_aligned(codes, plan.times):
            continue
        codes = _isolate_missing(codes)
        if plan.groups is not None:
            codes = _merge_groups(plan.groups, codes)
        sizes = np.bincount(codes)
        if len(sizes) < 3 or sizes.max() > 0.6 * len(codes):
            is_complete = False
            continue
        groupings.append(grouping)
        groups = _Groups(codes, " and ".join(map(str, groupings)) + ", which test does not share with train")
        plan = _split(data, replace(settings, folds=min(settings.folds, len(sizes))), kind, None, groups)
        overlap = plan.measure_overlap(data)
    grouped_by = [[grouping.column, grouping.pattern] for grouping in groupings]
    return replace(plan, grouped_by=grouped_by, imitate_test=is_complete)


def _merge_groups(first: Array, second: Array) -> Array:
    """Return the smallest groups that keep the groups of both `first` and `second` whole."""
    from scipy import sparse

    size = first.max() + second.max() + 2
    edges = sparse.coo_matrix((np.ones(len(first)), (first, first.max() + 1 + second)), (size, size))
    return np.asarray(pd.factorize(sparse.csgraph.connected_components(edges, directed=False)[1][first])[0])


def _isolate_missing(codes: Array) -> Array:
    """Give each row whose code is -1 a separate group."""
    return np.where(codes < 0, codes.max() + np.cumsum(codes < 0), codes)


def _read_groups(data: Competition, settings: FoldSettings) -> _Groups:
    keys = Grouping(settings.group, settings.pattern).extract_keys(_get_column(data, settings.group, "group"))
    if settings.pattern and keys.isna().all():
        raise UserError(f"cv.pattern={settings.pattern} matches no value of '{settings.group}'. Correct the pattern.")
    return _Groups(_isolate_missing(pd.factorize(keys)[0]), f"'{settings.group}'")


def _get_column(data: Competition, name: str | None, key: str) -> pd.Series:
    columns = {data.layout.id: data.train_ids, **dict(data.train_only_columns.items()), **dict(data.train.items())}
    if name is None:
        raise UserError(f"These folds need a column: add cv.{key}=COLUMN. Train has {format_values(columns, 20)}.")
    if match := match_name(name, columns):
        return columns[match]
    raise make_unknown_error(f"column for cv.{key}=", name, columns, "cv=auto forgets an earlier choice.")
