"""Describes the steps of a stored cascade."""

import numpy as np
import pandas as pd

from stackyard.errors import UserError
from stackyard.members.context import Context
from stackyard.members.registry import Member


def describe_cascade_steps(context: Context, member: Member) -> pd.DataFrame:
    """Return each step's threshold, the fraction of the OOF rows that it decides, and its accuracy on them."""
    from stackyard.models.stackers import find_first_confident

    if member.recipe is None or member.recipe.role != "cascade":
        raise UserError(f"{member.name} is not a cascade.")
    task, thresholds = context.data.task, member.recipe.model.params["thresholds"]
    rows = np.concatenate(context.folds.get_validation_parts(member.first_fold))
    oofs = [context.members.get_predictions(context.members.get_by_key(key)).oof[0, rows] for key in member.inputs]
    deciding_steps = find_first_confident([task.compute_confidence(oof) for oof in oofs], thresholds)
    records = []
    for index, (name, oof, threshold) in enumerate(zip(member.info.inputs, oofs, [*thresholds, np.nan], strict=True)):
        is_correct = task.get_objective().expand_probabilities(oof).argmax(axis=1) == context.data.y[rows, 0]
        is_decided = deciding_steps == index
        records.append([name, threshold, is_decided.mean(), pd.Series(is_correct[is_decided]).mean()])
    return pd.DataFrame(records, columns=["member", "threshold", "share", "accuracy"])
