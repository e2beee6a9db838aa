"""Compares a member with a baseline: on the first folds with `trial=`, or in full with `against=`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from stackyard import console
from stackyard.arrays import Array
from stackyard.config.specs import Spec
from stackyard.errors import UserError
from stackyard.fitting.scheduler import run_trainings
from stackyard.fitting.training import Training
from stackyard.members.kinds import Origin
from stackyard.members.leaderboard import rank_members
from stackyard.members.recipe import Recipe
from stackyard.members.registry import Member, MemberInfo
from stackyard.stages.session import Session
from stackyard.validation.scoring import compute_paired_interval

COMPARISONS = "comparisons"
"""The key in the `attrs` of a stage's result that holds its rows for the table at the end of a sweep."""

type FoldPredictions = dict[int, tuple[Array, Array]]  # by fold: the validation indices, and their predictions


def fit_trial(session: Session, info: MemberInfo, recipe: Recipe) -> pd.DataFrame:
    """Fit `recipe` on the first `trial` folds, and compare it with a baseline. It does not join the leaderboard."""
    context, settings = session.context, session.settings
    baseline = _get_baseline_member(session, recipe.model.name)
    if baseline.recipe and not settings.bag.count and recipe.bags > 1:
        recipe = recipe.with_bags(baseline.bags)  # The number of bags must not decide the comparison.
    training = Training.from_recipe(context, recipe, replace(info, origin=Origin.TRIAL), settings.trial)
    run_trainings(context, [training], "Trial")
    if training.failure:
        raise UserError(f"{info.name} failed: {training.failure}")
    predictions = {fold: training.get_validation_predictions(fold) for fold in training.folds}
    table = _compare_predictions(session, info.name, baseline, predictions)
    console.print_message(
        f"Fits: {context.statistics.fitted} computed, {context.statistics.reused} reused. The full run reuses them."
    )
    return table


def compare_member(session: Session, member: Member) -> Spec:
    """Print the comparison of `member` with `against`, and return its row for the table at the end of a sweep."""
    folds, oof = session.context.folds, session.context.members.get_predictions(member).oof
    predictions: FoldPredictions = {}
    for index in range(len(folds)):
        fold = folds.get_fold(index)
        predictions[index] = fold.validation_indices, oof[fold.repeat, fold.validation_indices]
    table = _compare_predictions(session, member.name, _get_baseline_member(session, ""), predictions)
    return table.attrs[COMPARISONS][0]


def _get_baseline_member(session: Session, model_name: str) -> Member:
    """Return the member `against`, or else the one named `model_name`, or else the best on level 1."""
    context, current = session.context, session.context.members.get_current()
    candidates = rank_members(context, [member for member in current.values() if member.level == 1])
    if session.settings.against:
        candidates = [context.members.get_by_name(session.settings.against)]
    elif model_name in current:
        candidates = [current[model_name]]
    if not candidates or not candidates[0].scored or candidates[0].first_fold:
        raise UserError(
            "A trial is compared with a member that scored the first folds. Train one, and name it with against=NAME."
        )
    return candidates[0]


def _compare_predictions(session: Session, name: str, baseline: Member, predictions: FoldPredictions) -> pd.DataFrame:
    context, metric, data = session.context, session.context.metric, session.context.data
    baseline_oof = context.members.get_predictions(baseline).oof
    scores, differences = [], []
    for fold, (indices, y_pred) in predictions.items():
        pair = [y_pred, baseline_oof[context.folds.get_fold(fold).repeat, indices]]
        scores.append([fold, *(context.scorer.score_predictions(indices, values) for values in pair)])
        losses = [data.task.compute_row_losses(data.y[indices], values, metric.loss) for values in pair]
        differences.append(losses[0] - losses[1])
    table = pd.DataFrame(scores, columns=["fold", "trial", "against"]).eval("difference = trial - against")
    console.print_table(["fold", name, baseline.name, "difference"], table.astype(object).to_numpy().tolist())
    change, half_width = compute_paired_interval(np.concatenate(differences))
    if abs(change) <= half_width:
        verdict = "no clear difference"
    elif change < 0:
        verdict = "better"
    else:
        verdict = "worse"
    score_change = float(table["difference"].mean())
    console.print_message(
        f"Paired difference in {metric.name}: {score_change:+.5g}. "
        f"In {metric.loss} loss, row by row: {change:+.3g} ± {half_width:.2g}, {verdict}."
    )
    row = {"idea": name, "against": baseline.name, f"{metric.name} changes by": score_change}
    table.attrs[COMPARISONS] = [row | {"loss changes by": change, "±": half_width, "verdict": verdict}]
    return table


def print_comparisons(results: Sequence[object]) -> None:
    """Print one table of the comparisons in the `results` of a sweep's jobs, best first."""
    rows = [row for result in results for row in getattr(result, "attrs", {}).get(COMPARISONS, [])]
    if len(rows) > 1:
        rows.sort(key=lambda row: row["loss changes by"])
        console.print_message("The ideas, best first:", "bold")
        console.print_table(list(rows[0]), [list(row.values()) for row in rows])
