"""Records the submissions that a budgeted run writes before it ends, so that `predict` follows them after Ctrl-C."""

import math
from collections.abc import Callable

import numpy as np

from stackyard.arrays import Array
from stackyard.config.models import ModelSettings
from stackyard.digest import hash_array, hash_values
from stackyard.members.context import Context
from stackyard.members.kinds import Origin
from stackyard.members.recipe import PREDICTIONS, StackRecipe
from stackyard.members.registry import Member, MemberInfo, Predictions
from stackyard.reporting.submissions import Submissions
from stackyard.store import pickles

_NAME = "interim"


def create_interim_submission(
    context: Context, inputs: list[Member], combine: Callable[[list[Array]], Array], reason: str
) -> bytes:
    """Store the submission of a stack of `inputs` that was fitted in memory, and return its file's content.

    `combine` maps the predictions of `inputs` for any rows to the stack's, and is pickled as its only model. The stack
    becomes an unlisted member: it is not on the leaderboard, because its weights were fitted on the rows that score it.
    """
    input_predictions = [context.members.get_predictions(member) for member in inputs]
    test = combine([predictions.test for predictions in input_predictions])
    oofs = [predictions.mean_oof for predictions in input_predictions]
    is_scored = np.logical_and.reduce([np.isfinite(oof).all(axis=1) for oof in oofs])
    oof = np.full_like(oofs[0], np.nan)
    oof[is_scored] = combine([values[is_scored] for values in oofs])

    input_keys = [member.key for member in inputs]
    key = hash_values(_NAME, input_keys, hash_array(test))
    recipe = StackRecipe(ModelSettings(_NAME, encoding=PREDICTIONS), context.metric.loss, inputs=input_keys)
    info = MemberInfo(_NAME, Origin.INTERIM, inputs=[member.name for member in inputs])
    level, first_fold = 1 + max(member.level for member in inputs), max(member.first_fold for member in inputs)
    member = Member(info, key, level, first_fold, recipe, is_listed=False)
    if model := pickles.serialize_object(combine, math.inf):
        context.store.models.write(key, model)
    context.members.save_predictions(member, Predictions(oof[None], test))
    context.members.write_member(member)
    return Submissions(context.store).create_submission(context, member, reason)[1]
