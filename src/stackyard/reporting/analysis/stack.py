"""The contribution of each member to the stack."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from stackyard.config.models import Encoding
from stackyard.ensemble.mixing import fit_linear_stack
from stackyard.members.cascades import describe_cascade_steps
from stackyard.members.context import Context
from stackyard.reporting.analysis.common import get_member, get_members, sample_oof_predictions
from stackyard.reporting.analysis.members import load_mean_importances

__all__ = ["cascade", "contributions", "hill_path", "stack_weights"]

_MAX_SUBSTITUTES = 20
_MAX_ABLATIONS = 25


def stack_weights(context: Context, names: Sequence[str] | None = None) -> pd.DataFrame:
    """Return a column per stacker or blend, with its mean weight on each input. A booster gives importance shares."""
    columns = {}
    for member in get_members(context, names):
        if member.recipe and member.inputs:
            importances = load_mean_importances(context, member)
            names_by_key = dict(zip(member.inputs, member.info.inputs, strict=True))
            input_names = [names_by_key.get(column.partition(":")[0], "(features)") for column in importances.index]
            weights = importances.groupby(np.array(input_names)).sum()
            if member.recipe.model.encoding != Encoding.PREDICTIONS:
                weights /= weights.sum()
            columns[member.name] = weights
    table = pd.DataFrame(columns)
    return table.loc[table.max(axis=1).sort_values(ascending=False).index]


def contributions(context: Context, names: Sequence[str] | None = None) -> pd.DataFrame:
    """Return each member's weight in a linear stack of all of them, and the rise in its loss without that member."""
    members = get_members(context, names, level=1)
    rows, predictions = sample_oof_predictions(context, members, max_cells=40_000)
    full_stack = fit_linear_stack(context, rows, predictions)
    used_indices = [index for index in np.argsort(-full_stack.weights, kind="stable") if full_stack.weights[index] > 0]
    # The best unused members stay available as substitutes for the member that is removed.
    candidate_indices = sorted({*used_indices, *range(min(len(members), _MAX_SUBSTITUTES))})
    increases = np.zeros(len(members))
    for removed_index in used_indices[:_MAX_ABLATIONS]:
        if remaining := [predictions[index] for index in candidate_indices if index != removed_index]:
            loss = fit_linear_stack(context, rows, remaining).loss
            increases[removed_index] = 100 * (loss / max(full_stack.loss, 1e-300) - 1)
    table = {
        "weight": full_stack.weights,
        "loss rises without it, %": increases,
        "seconds": [member.seconds for member in members],
    }
    index = [member.name for member in members]
    return pd.DataFrame(table, index).sort_values("loss rises without it, %", ascending=False)


def hill_path(context: Context, names: Sequence[str] | None = None, steps: int = 20) -> pd.DataFrame:
    """Return the member that hill climbing adds at each step, and the loss after it, for the first target."""
    from stackyard.models.base import Rows
    from stackyard.models.stackers import run_hill_climbing

    data, members = context.data, get_members(context, names, level=1)
    rows, predictions = sample_oof_predictions(context, members, max_cells=100_000)
    objective = data.task.get_objective(context.metric.loss)
    inputs = np.stack([y_pred[:, : objective.width] for y_pred in predictions], axis=1)
    path = run_hill_climbing(inputs, Rows(None, data.y[rows, 0], data.get_sample_weight(rows)), objective, steps)
    table = [(members[index].name, loss) for index, loss in path]
    return pd.DataFrame(table, pd.RangeIndex(1, len(path) + 1, name="step"), ["member", "loss"])


def cascade(context: Context, name: str) -> pd.DataFrame:
    """Return each step of the cascade `name`: its threshold, its share of the rows, and its accuracy on them."""
    return describe_cascade_steps(context, get_member(context, name))
