"""Blends of a level's members, with fitted or fixed weights."""

from dataclasses import replace

import numpy as np

from stackyard.config.models import ModelSettings
from stackyard.config.specs import Spec, build_settings
from stackyard.digest import hash_values
from stackyard.ensemble.selection import Inputs, remove_duplicate_members
from stackyard.ensemble.stacking import attach_metric
from stackyard.errors import UserError
from stackyard.fitting.context import FittingContext
from stackyard.fitting.postprocess import apply_postprocess
from stackyard.fitting.scheduler import train_members
from stackyard.members.builder import RecipeBuilder
from stackyard.members.recipe import Recipe, StackRecipe
from stackyard.members.registry import Member, MemberInfo, Predictions


def get_blend_name(method: str) -> str:
    if method == "fitted":
        return "blend"
    return f"blend_{method}"


def train_blend(
    context: FittingContext, builder: RecipeBuilder, spec: Spec, inputs: Inputs, info: MemberInfo
) -> list[Member]:
    code_reader = builder.make_code_reader()
    model = build_settings(ModelSettings, spec, "blend")
    if model.params["method"] == "weighted" or model.params.get("weights"):
        model.params = model.params | {"weights": _merge_duplicate_weights(model.params.get("weights"), inputs)}
    inputs = remove_duplicate_members(inputs)
    recipe: Recipe = StackRecipe(
        model,
        context.metric.blend_loss or context.metric.loss,
        inputs=[member.key for member in inputs.values()],
        postprocess=builder.resolve_postprocess(code_reader),
        sources=code_reader.sources,
    )
    info = replace(info, inputs=list(inputs))
    if all(member.scored for member in inputs.values()):
        return train_members(context, [(info, attach_metric(recipe, context))], "Blending")
    return [_register_unscored_blend(context, recipe, list(inputs.values()), info)]


def _merge_duplicate_weights(weights: list[float] | None, inputs: Inputs) -> list[float]:
    """Validate `weights`, and return their total for each distinct member of `inputs`."""
    names = ", ".join(inputs)
    if not weights:
        example = ",".join("1" * len(inputs))
        raise UserError(f"blend=weighted needs a weight for each of {names}, as in 'blend.params.weights=[{example}]'.")
    if len(weights) != len(inputs) or min(weights) < 0 or sum(weights) <= 0:
        raise UserError(f"blend.params.weights needs {len(inputs)} numbers of 0 or more, one for each of {names}.")
    totals: dict[str, float] = {}
    for weight, member in zip(weights, inputs.values(), strict=True):
        totals[member.key] = totals.get(member.key, 0) + weight
    return list(totals.values())


def _register_unscored_blend(context: FittingContext, recipe: Recipe, inputs: list[Member], info: MemberInfo) -> Member:
    """Blend the test predictions of `inputs`, of which some have no OOF predictions."""
    from stackyard.fitting.target_model import make_learner
    from stackyard.models.base import EarlyStopping, LearnerConfig, Rows

    if recipe.model.params["method"] == "fitted":
        raise UserError(
            "A member with no OOF predictions cannot have its weight fitted. Use blend=weighted, mean or rank."
        )
    task = context.data.task
    input_predictions = [context.members.get_predictions(member).test for member in inputs]
    config = LearnerConfig(task.get_objective(), seed=0, n_jobs=1, device="cpu", categorical=[])
    target_predictions = []
    for _, columns in task.iter_target_slices():
        x = np.hstack([predictions[:, columns] for predictions in input_predictions])
        learner = make_learner(recipe.model, recipe.model.params, config)
        learner.fit(Rows(x, np.zeros(len(x))), EarlyStopping([]))
        target_predictions.append(learner.predict(x, 0))
    test = apply_postprocess(recipe, context, np.hstack(target_predictions), lambda: context.data.test)
    key = hash_values(context.key, recipe.to_record())
    level = 1 + max(member.level for member in inputs)
    blend = Member(replace(info, flags=["unscored"]), key, level, 0, recipe, scored=False)
    context.members.save_predictions(blend, Predictions(np.zeros((0, 0, 0)), test))
    return context.members.register_member(blend, blend.info)
