"""Applies the user's `postprocess=` function to a member's OOF, test and new predictions alike."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.engine.jobs import format_error
from stackyard.errors import UserError
from stackyard.features.custom import convert_to_plain_frame
from stackyard.members.context import Context
from stackyard.members.recipe import Recipe
from stackyard.usercode.loading import instantiate_spec


def apply_postprocess(
    recipe: Recipe, context: Context, predictions: Array, get_rows: Callable[[], pd.DataFrame]
) -> Array:
    """Call the function with `predictions` on the target's scale and with the rows' features, never their labels."""
    if recipe.postprocess is None:
        return predictions
    task = context.data.task
    user_predictions = pd.DataFrame(task.to_user_scale(predictions), columns=task.outputs).squeeze(axis=1)
    try:
        with context.file_tracker.run_user_code(recipe.postprocess, recipe.sources):
            function = instantiate_spec(recipe.postprocess)
            result = np.asarray(function(user_predictions, convert_to_plain_frame(get_rows())), dtype=float)
    except Exception as error:
        raise UserError(f"The postprocess function failed. {format_error(error)}") from None
    if result.size != predictions.size or not np.isfinite(result).all():
        raise UserError(
            f"The postprocess function must return {predictions.size:,} finite numbers, one per prediction."
        )
    return task.to_model_scale(result.reshape(predictions.shape))
