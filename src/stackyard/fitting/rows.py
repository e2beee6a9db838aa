"""Selects the rows that a fit trains on: those of its fold, extra rows and pseudo-labelled test rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.dataset.competition import Competition
from stackyard.errors import UserError
from stackyard.features.custom import convert_to_plain_frame
from stackyard.fitting.extra import ExtraRows
from stackyard.members.recipe import PseudoSpec, Recipe
from stackyard.metrics.kinds import TaskKind
from stackyard.metrics.task import Task, decode_targets
from stackyard.validation.evidence import compute_origin_weights, count_independent_trials
from stackyard.validation.folds import FoldPlan
from stackyard.validation.holdout import (
    Holdout,
    adapt_model_holdout,
    adapt_stacker_holdout,
    select_inner_stopping_rows,
    split_validation_rows,
)

_MIN_RELATIVE_PROBABILITY = 0.02  # of the likeliest class, for a class to get a copy of a soft-labelled row
_SOFT_LABEL_COPIES = 4  # of a row with soft labels for several targets


@dataclass(frozen=True)
class TrainingRows:
    """The rows of one fit. From `y` on, each array lists the rows of train, then the extra rows, then those of test."""

    train_indices: Array
    extra_indices: Array
    pseudo_indices: Array  # into test
    y: Array
    sample_weight: Array | None
    inner_folds: Array
    groups: Array | None
    times: Array | None
    holdout: Holdout
    trial_count: float | None  # for the stacker of a forecast: the effective sample size of its rows


def select_training_rows(
    recipe: Recipe,
    data: Competition,
    folds: FoldPlan,
    index: int,
    oofs: dict[str, Array],
    extra: ExtraRows | None,
    pseudo_labels: Mapping[str, Array] | None,
) -> TrainingRows:
    """Return the rows of fold `index`. `oofs` holds the OOF predictions of the members that `recipe` needs, by key."""
    indices = _select_train_indices(recipe, data, folds, index, oofs)
    extra_indices = indices[:0]
    if extra:
        allowed = np.flatnonzero(extra.allowed[index])
        extra_indices = _apply_filter(recipe.filter, data.task, extra.frame, extra.y, allowed)
    pseudo_indices, added_y, added_weight = indices[:0], data.y[:0], np.zeros(0)
    if recipe.pseudo and pseudo_labels:
        pseudo_indices, added_y, added_weight = select_pseudo_rows(
            data.task, recipe.pseudo, pseudo_labels["guesses"][index], pseudo_labels["spreads"][index]
        )
    # A forecaster needs every row as history, and a forecast's stacker may be cross-fitted on its validation rows.
    needs_all_rows = recipe.model.history or (recipe.inputs and folds.forecast)
    total = len(indices) + len(extra_indices) + len(pseudo_indices)
    if recipe.model.max_rows and not needs_all_rows and total > recipe.model.max_rows:
        share = recipe.model.max_rows / total
        indices = _sample_rows(indices, max(round(share * len(indices)), 2))
        extra_indices = _sample_rows(extra_indices, int(share * len(extra_indices)))
        sample = _sample_rows(np.arange(len(pseudo_indices)), int(share * len(pseudo_indices)))
        pseudo_indices, added_y, added_weight = pseudo_indices[sample], added_y[sample], added_weight[sample]

    # Libraries take a weight of 1 for one row, in their penalties and their minimum leaf sizes.
    sample_weight = None if data.sample_weight is None else data.sample_weight[indices] / data.sample_weight.mean()
    trial_count = None
    if recipe.inputs and folds.forecast:
        predictions = [oofs[key][indices] for key in recipe.inputs]
        trial_count = count_independent_trials(data, folds, indices, predictions)
        if (origin_weights := compute_origin_weights(data, folds, indices, predictions, recipe.loss)) is not None:
            sample_weight = origin_weights if sample_weight is None else origin_weights * sample_weight
    inner_folds = folds.assign_inner_folds(indices, 10 if folds.inner_folds_are_ordered else 5)
    row_count = len(indices) + len(extra_indices) + len(pseudo_indices)
    rows = TrainingRows(
        indices,
        extra_indices,
        pseudo_indices,
        data.y[indices],
        sample_weight,
        inner_folds,
        None if folds.groups is None else folds.groups[indices],
        None if folds.times is None else folds.times[indices],
        _plan_holdout(recipe, data, folds, index, indices, inner_folds, row_count),
        trial_count,
    )
    if extra and recipe.extra:
        added_y = np.vstack([extra.y[extra_indices], added_y])
        added_weight = np.append(np.full(len(extra_indices), recipe.extra["weight"]), added_weight)
    if extra or recipe.pseudo:
        return _append_rows(rows, added_y, added_weight, folds)
    return rows


def _select_train_indices(
    recipe: Recipe, data: Competition, folds: FoldPlan, index: int, oofs: dict[str, Array]
) -> Array:
    indices = folds.get_stacker_indices(index) if recipe.inputs else folds.get_fold(index).train_indices
    for key in recipe.inputs:
        indices = indices[~np.isnan(oofs[key][indices, 0])]
    for key, threshold in recipe.cascade_thresholds:
        indices = indices[~(data.task.compute_confidence(oofs[key][indices]) >= threshold)]
    indices = _apply_filter(recipe.filter, data.task, data.train, data.y, indices)
    if len(indices) < 2:
        raise UserError(
            f"A fold is left with {len(indices)} training rows. Loosen the filter or the cascade's thresholds."
        )
    return indices


def _plan_holdout(
    recipe: Recipe, data: Competition, folds: FoldPlan, index: int, indices: Array, inner_folds: Array, row_count: int
) -> Holdout:
    validation_indices = folds.get_fold(index).validation_indices
    holdout = split_validation_rows(folds, validation_indices)
    if recipe.model.history:
        return replace(holdout, allows_early_stopping=False)
    if not len(validation_indices):
        return holdout
    if recipe.stop_on_inner_fold:
        holdout = holdout.with_stopping_indices(select_inner_stopping_rows(folds, inner_folds), row_count)
    if recipe.inputs:
        return adapt_stacker_holdout(holdout, data, folds, indices, recipe.passthrough)
    return adapt_model_holdout(holdout, data, folds, indices, row_count)


def _append_rows(rows: TrainingRows, y: Array, sample_weight: Array, folds: FoldPlan) -> TrainingRows:
    """Extend the arrays of `rows` to its extra and pseudo-labelled rows, whose targets are `y`."""
    extra_count = len(rows.extra_indices)
    units = np.append(np.arange(extra_count), extra_count + rows.pseudo_indices)  # Copies of a test row share a unit.
    inner_folds = np.full(len(units), rows.inner_folds.max()) if folds.inner_folds_are_ordered else units % 5
    train_weight = np.ones(len(rows.y)) if rows.sample_weight is None else rows.sample_weight
    rows = replace(
        rows,
        y=np.vstack([rows.y, y]),
        sample_weight=np.append(train_weight, sample_weight),
        inner_folds=np.append(rows.inner_folds, inner_folds),
    )
    if rows.groups is not None:
        rows = replace(rows, groups=np.append(rows.groups, rows.groups.max() + 1 + units))
    if rows.times is not None:
        rows = replace(rows, times=np.append(rows.times, np.full(len(units), np.median(rows.times))))
    return rows


def select_pseudo_rows(task: Task, spec: PseudoSpec, y_pred: Array, spread: Array) -> tuple[Array, Array, Array]:
    """Return test rows, their labels and their weights. A soft label is several copies of a row, with a class each."""
    if not task.class_count:
        rows = np.flatnonzero(spread <= np.quantile(spread, 1 - spec["threshold"]))
        is_rounded = task.kind == TaskKind.ORDERED and not spec["soft"]
        return rows, y_pred[rows].round() if is_rounded else y_pred[rows], np.full(len(rows), spec["weight"])
    rows = np.flatnonzero(task.compute_confidence(y_pred) >= spec["threshold"])
    objective = task.get_objective()
    probabilities = np.stack(
        [objective.expand_probabilities(y_pred[rows, columns]) for _, columns in task.iter_target_slices()], axis=1
    )
    if not spec["soft"]:
        return rows, probabilities.argmax(axis=2).astype(float), np.full(len(rows), spec["weight"])
    if len(task.targets) == 1:
        shares = probabilities[:, 0]
        copies, labels = np.nonzero(shares >= _MIN_RELATIVE_PROBABILITY * shares.max(axis=1, keepdims=True))
        return rows[copies], labels[:, None].astype(float), spec["weight"] * shares[copies, labels]
    quantiles = (np.arange(_SOFT_LABEL_COPIES) + 0.5) / _SOFT_LABEL_COPIES
    y = np.vstack([(probabilities.cumsum(axis=2) < quantile).sum(axis=2) for quantile in quantiles])
    return np.tile(rows, _SOFT_LABEL_COPIES), y.astype(float), np.full(len(y), spec["weight"] / _SOFT_LABEL_COPIES)


def _sample_rows(rows: Array, count: int) -> Array:
    return np.sort(np.random.default_rng(0).permutation(rows)[:count])


def _apply_filter(query: str | None, task: Task, frame: pd.DataFrame, y: Array, rows: Array) -> Array:
    if not query:
        return rows
    labelled = pd.concat([convert_to_plain_frame(frame.iloc[rows]), decode_targets(task, y[rows])], axis=1)
    try:
        return np.asarray(rows[labelled.query(query, local_dict={}, global_dict={}).index])
    except Exception as error:
        raise UserError(f"filter='{query}' failed: {error}. Write it as for pandas' DataFrame.query.") from None
