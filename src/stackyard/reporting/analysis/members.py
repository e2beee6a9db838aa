"""Compares members, and shows the effect of bags and of model complexity."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from stackyard.errors import UserError
from stackyard.inference.adversarial import compute_drift
from stackyard.members.context import Context
from stackyard.members.fits import load_stored_fits
from stackyard.members.leaderboard import compute_paired_gain, get_first_common_fold, get_score
from stackyard.members.registry import Member
from stackyard.reporting.analysis.common import (
    compute_row_losses,
    get_first_scored_fold,
    get_member,
    get_members,
    sample_oof_predictions,
)
from stackyard.reporting.configs import build_member_config

__all__ = [
    "bag_curve",
    "bias_variance",
    "compare",
    "complexity",
    "error_correlation",
    "fold_scores",
    "importance",
    "prediction_drift",
]

_MAX_IMPORTANCE_MEMBERS = 8
_MAX_DRIFT_OUTPUTS = 10


def fold_scores(context: Context, names: Sequence[str] | None = None) -> pd.DataFrame:
    """Return a row per member, with its score on each fold."""
    members = get_members(context, names)
    first_fold = get_first_scored_fold(context, members)
    scores = {member.name: get_score(context, member, first_fold).per_fold for member in members}
    return pd.DataFrame(scores, pd.RangeIndex(first_fold, context.folds.folds_per_repeat, name="fold")).T


def compare(context: Context, name: str, other: str) -> pd.Series:
    """Return the score gain of `name` over `other`, paired by fold, with its 95% confidence interval."""
    gain, half_width = compute_paired_gain(context, get_member(context, name), get_member(context, other))
    if abs(gain) <= half_width:
        verdict = "no clear difference"
    elif gain > 0:
        verdict = f"{name} is better"
    else:
        verdict = f"{other} is better"
    result = {"gain": gain, "low": gain - half_width, "high": gain + half_width, "verdict": verdict}
    return pd.Series(result, name=f"{name} over {other}")


def error_correlation(context: Context, names: Sequence[str] | None = None) -> pd.DataFrame:
    """Return the correlation matrix of the members' OOF errors. A stack gains most from weakly correlated members."""
    members = get_members(context, names, level=1)
    rows, predictions = sample_oof_predictions(context, members)
    y_true = context.data.task.encode_targets(context.data.y[rows])
    labels = [member.name for member in members]
    correlations = np.corrcoef([(y_pred - y_true).ravel() for y_pred in predictions])
    return pd.DataFrame(np.atleast_2d(correlations), labels, labels)


def bag_curve(context: Context, name: str | None = None) -> pd.DataFrame:
    """Return the score and loss of the first n bags of `name`, by default of the level-1 member with most bags."""
    members = [member for member in get_members(context, name, level=1) if member.recipe]
    if not members:
        raise UserError("Imported predictions have no fits to analyse.")
    member = max(members, key=lambda member: member.bags)
    fits = load_stored_fits(context, member)
    rows, bags = fits.load_bag_predictions()
    is_common = context.folds.assignment[0][rows] >= get_first_common_fold(context)
    rows, bags = rows[is_common], bags[:, is_common]
    curve = []
    for bag_count in range(1, len(bags) + 1):
        y_pred = fits.aggregate_over_bags(bags.__getitem__, bag_count)
        score = context.scorer.score_predictions(rows, y_pred)
        curve.append([member.name, score, compute_row_losses(context, rows, y_pred).mean()])
    return pd.DataFrame(curve, pd.RangeIndex(1, len(bags) + 1, name="bags"), ["member", "score", "loss"])


def bias_variance(context: Context, names: Sequence[str] | None = None) -> pd.DataFrame:
    """Split one bag's squared error into the variance across bags, which bagging removes, and bias plus noise."""
    table = {}
    for member in get_members(context, names, level=1):
        if member.bags > 1:
            rows, bags = load_stored_fits(context, member).load_bag_predictions()
            error = np.mean((bags - context.data.task.encode_targets(context.data.y[rows])) ** 2)
            variance = bags.var(axis=0, ddof=1).mean()
            table[member.name] = [member.bags, error, error - variance, variance]
    return pd.DataFrame.from_dict(table, "index", columns=["bags", "error", "bias and noise", "variance"])


def complexity(context: Context, parameter: str, model: str | None = None) -> pd.DataFrame:
    """Return the training and OOF loss of the members that set `parameter`, sorted by its value."""
    table = []
    for member in get_members(context, None, level=1):
        if member.recipe and parameter in member.recipe.model.params and model in (None, member.recipe.model.name):
            value = build_member_config(member)["model"]["params"][parameter]
            training_loss = np.mean([fit.training_loss for fit in load_stored_fits(context, member).completed.values()])
            rows, (y_pred,) = sample_oof_predictions(context, [member])
            table.append([value, member.name, training_loss, compute_row_losses(context, rows, y_pred).mean()])
    return pd.DataFrame(table, columns=[parameter, "member", "training", "oof"]).set_index(parameter).sort_index()


def importance(context: Context, names: Sequence[str] | None = None) -> pd.DataFrame:
    """Return each feature's share of the importance in each member that reports one, and the mean share.

    Tree models report the gain of their splits, including splits on noise. `Workspace.importance` measures by
    permutation what the score depends on.
    """
    shares: dict[str, pd.Series] = {}
    for member in get_members(context, names, level=1):
        if member.recipe and len(shares) < _MAX_IMPORTANCE_MEMBERS:
            importances = load_mean_importances(context, member)
            if importances.sum() > 0:
                shares[member.name] = importances / importances.sum()
    table = pd.DataFrame(shares).fillna(0)
    table.insert(0, "mean", table.mean(axis=1), allow_duplicates=True)  # A member may be named "mean".
    return table.iloc[np.argsort(-table.iloc[:, 0].to_numpy(), kind="stable")].rename_axis("feature")


def prediction_drift(context: Context, names: Sequence[str] | None = None) -> pd.DataFrame:
    """Compare each member's test predictions with its OOF predictions, for the ten outputs that differ most."""
    task = context.data.task
    outputs = task.outputs
    if task.class_count == 2 and len(task.targets) == 1:
        outputs = [f"{task.targets[0]} = {task.labels[0][1]}"]
    table = []
    for member in get_members(context, names):
        _, (oof,) = sample_oof_predictions(context, [member])
        test = context.members.get_predictions(member).test
        shifts = np.abs(oof.mean(axis=0) - test.mean(axis=0)) / (oof.std(axis=0) + 1e-12)
        for index in np.sort(np.argsort(-shifts)[:_MAX_DRIFT_OUTPUTS]):
            means = [task.to_user_scale(values)[:, index].mean() for values in (oof, test)]
            drift = compute_drift(pd.Series(oof[:, index]), pd.Series(test[:, index]))
            table.append([member.name, outputs[index], *means, drift])
    return pd.DataFrame(table, columns=["member", "of", "oof mean", "test mean", "drift"]).set_index("member")


def load_mean_importances(context: Context, member: Member) -> pd.Series:
    """Return the mean over the fits of `member` of each feature's importance."""
    fits = load_stored_fits(context, member).completed.values()
    return pd.DataFrame([fit.importances for fit in fits]).fillna(0).mean()
