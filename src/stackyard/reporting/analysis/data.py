"""Describes the columns, side tables and target, and detects leaks, duplicates, drift and undeclared groups."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.digest import hash_values
from stackyard.errors import format_override, format_values
from stackyard.features.base import FoldTarget, TargetMeans, compute_explained_variance, is_category
from stackyard.inference.adversarial import compute_drift, compute_quantile_bins
from stackyard.keys import hash_package_source
from stackyard.members.context import Context
from stackyard.reporting.analysis.common import get_dropped_columns
from stackyard.validation.overlap import Grouping, has_group_effect, is_time_aligned, iter_groupings

__all__ = ["columns", "side_tables", "target", "warnings"]

_LEAK_THRESHOLD = 0.9  # of the target's variance that one column explains
_DRIFT_THRESHOLD = 0.2
_SAMPLE_ROWS = 5_000


def columns(context: Context) -> pd.DataFrame:
    """Return a row per feature: its kind, the share of the target's variance that it explains, and its drift."""
    data = context.data
    names = data.get_feature_names()
    rows = [
        [str(data.columns[name].kind), data.train[name].nunique(), data.train[name].isna().mean()] for name in names
    ]
    table = pd.DataFrame(rows, pd.Index(names, name="column"), ["kind", "distinct", "missing"])
    table = table.join(_measure_columns(context))
    if data.derived_columns:
        table["origin"] = [data.columns[name].origin for name in names]
    return table


def side_tables(context: Context) -> pd.DataFrame:
    """Return a row per link: how it joins, the share of train and test rows that it covers, and its evidence."""
    rows = {}
    if related := context.data.related:
        for link in related.relationships:
            coverage = related.coverage.get(link.name, (np.nan, np.nan))
            rows[link.name] = [link.description, *coverage, len(related.column_names[link.name]), link.evidence]
    return pd.DataFrame.from_dict(rows, "index", columns=["link", "train", "test", "columns", "evidence"])


def target(context: Context) -> pd.DataFrame:
    """Return the number of rows per label, or summary statistics of each numeric target."""
    task, y = context.data.task, context.data.y
    if not task.labels:
        return pd.DataFrame(task.get_true_values(y), columns=task.targets).describe().T
    counts = {
        name: pd.Series(np.bincount(codes.astype(int), minlength=len(labels)), labels)
        for name, labels, codes in zip(task.targets, task.labels, y.T, strict=True)
    }
    return pd.DataFrame(counts).T


def warnings(context: Context) -> list[str]:
    """Return the reasons why the CV score is likely to be optimistic, followed by the weaker indications."""
    data, folds = context.data, context.folds
    messages = find_cv_warnings(context)
    if data.get_feature_names() and not any("duplicate" in message for message in messages):
        codes = _compute_group_codes(context, Grouping())
        is_repeated = np.bincount(codes)[codes] > 1
        fold_counts = pd.Series(folds.assignment[0][is_repeated]).groupby(codes[is_repeated]).transform("nunique")
        if duplicate_count := (fold_counts > 1).sum():
            messages.append(
                f"{duplicate_count:,} training rows have a duplicate in another fold. "
                "That is harmless if test rows duplicate training rows as often."
            )
    if folds.is_time_ordered:
        return messages
    for grouping in filter(folds.measure_overlap(data).has_group_leakage, iter_groupings(data)):
        if grouping.column and not grouping.pattern and not any(f"{grouping} repeats" in text for text in messages):
            messages.append(
                f"{grouping} repeats in train, and test has new values of it. It has no measurable effect on the "
                f"target, but if it identifies groups, use cv=grouped {format_override('cv.group', grouping.column)}"
            )
    return messages


def find_cv_warnings(context: Context) -> list[str]:
    """Return warnings of leaks, of drift, and of groups or duplicates that the folds split. The result is cached."""
    key = hash_values(
        context.key, context.data.derived_key, context.drop, context.folds.grouped_by, hash_package_source(__name__)
    )
    return list(context.store.checks.get_or_compute(key, lambda: [*_check_columns(context), *_check_folds(context)]))


def _measure_columns(context: Context) -> pd.DataFrame:
    """Return `explains` and `drift` for each feature, measured on a sample of the rows."""
    data, generator = context.data, np.random.default_rng(0)
    rows, test_rows = (
        generator.choice(row_count, min(row_count, _SAMPLE_ROWS), replace=False)
        for row_count in (len(data.y), len(data.test))
    )
    targets = []
    for encoded in np.hsplit(data.task.encode_targets(data.y[rows]).astype(float), len(data.task.targets))[:10]:
        centred = (encoded - encoded.mean(axis=0))[:, :30]
        targets.append(FoldTarget(centred / (centred.std() or 1), None, np.arange(len(rows)) % 5, False, None))
    train, test = data.train.iloc[rows], data.test.iloc[test_rows]
    table = {
        name: [_compute_explained_share(train[name], targets), compute_drift(train[name], test[name])]
        for name in data.get_feature_names()
    }
    return pd.DataFrame.from_dict(table, "index", float, ["explains", "drift"])


def _compute_explained_share(values: pd.Series, targets: list[FoldTarget]) -> float:
    """Return the largest share of a target's variance that out-of-fold means by value, or by bin, explain."""
    encodings: list[Array] = [pd.factorize(values, use_na_sentinel=False)[0]]
    if not is_category(values):
        encodings.append(compute_quantile_bins(values.to_numpy(), int(np.clip(len(values) // 15, 2, 200))))
    shares = [
        compute_explained_variance(TargetMeans(0.1).fit_transform(codes, codes.max() + 1, y), y.signals)
        for codes in encodings
        for y in targets
        if codes.max() < 0.95 * len(codes)  # Unique values have no out-of-fold mean.
    ]
    return max(shares, default=0.0)


def _compute_group_codes(context: Context, grouping: Grouping) -> Array:
    return grouping.compute_codes(context.data, np.arange(len(context.data.y)), np.arange(0))[0]


def _check_columns(context: Context) -> Iterator[str]:
    data, folds = context.data, context.folds
    dropped = get_dropped_columns(context)
    table = _measure_columns(context).drop(data.get_dependent_columns(dropped), errors="ignore")
    if folds.forecast:  # A series' id predicts its level, and every column that follows time drifts.
        table = table.drop(data.get_dependent_columns(list(folds.forecast.series)), errors="ignore").assign(drift=0.0)
    for name, share in table["explains"][table["explains"] >= _LEAK_THRESHOLD].items():
        yield (
            f"'{name}' alone predicts the target, explaining {share:.0%} of its variance. "
            f"If it is a leak, use {format_override('drop', [*dropped, name])}"
        )
    split_columns = [folds.time_column, *(column for column, _ in folds.grouped_by)]
    drifts = table["drift"].drop(split_columns, errors="ignore").sort_values(ascending=False)
    if len(drifting := drifts.index[drifts >= _DRIFT_THRESHOLD]):
        yield (
            f"Train and test differ (drift) in {format_values(drifting)}. "
            "`stackyard adversarial` shows the effect on the CV score."
        )


def _check_folds(context: Context) -> Iterator[str]:
    data, folds = context.data, context.folds
    if folds.imitate_test:
        return
    for grouping in filter(folds.measure_overlap(data).has_group_leakage, iter_groupings(data)):
        codes = _compute_group_codes(context, grouping)
        if grouping == Grouping():
            duplicate_count = int((np.bincount(codes)[codes] > 1).sum())
            yield (
                f"{duplicate_count:,} training rows have a duplicate, and test rows do not, "
                "so the CV score is optimistic."
            )
            return
        if has_group_effect(data, codes) and (folds.times is None or not is_time_aligned(codes, folds.times)):
            kind = "time" if folds.is_time_ordered else "grouped"
            settings = {"cv.group": grouping.column, "cv.pattern": grouping.pattern}
            overrides = " ".join(format_override(key, value) for key, value in settings.items() if value)
            yield (
                f"{grouping} repeats in train and predicts the target, but test has new values of it, "
                f"so the CV score is optimistic. Use cv={kind} {overrides}"
            )
            return
