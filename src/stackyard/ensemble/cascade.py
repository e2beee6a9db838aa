"""A cascade: an ordered list of members, of which the first that is confident enough predicts a row."""

from dataclasses import replace

import numpy as np

from stackyard.config.models import ModelSettings
from stackyard.config.specs import Spec, build_settings
from stackyard.ensemble.selection import Inputs
from stackyard.errors import UserError
from stackyard.fitting.context import FittingContext
from stackyard.fitting.scheduler import train_members
from stackyard.members.recipe import StackRecipe
from stackyard.members.registry import Member, MemberInfo


def train_cascade(
    context: FittingContext, spec: Spec, inputs: Inputs, info: MemberInfo, is_ordered: bool, retrain: bool
) -> list[Member]:
    """Train a cascade of `inputs`. `is_ordered` says that the user listed them in members=."""
    task = context.data.task
    if not task.class_count or len(task.targets) > 1:
        raise UserError(f"A cascade needs one target of classes, for their probabilities; got {task.description}.")
    model = build_settings(ModelSettings, spec, "stack")
    thresholds = np.atleast_1d(model.params["thresholds"]).astype(float).tolist()
    if len(thresholds) == 1:
        thresholds *= len(inputs)
    keys = {member.key for member in inputs.values()}
    if not is_ordered or len(keys) < max(len(inputs), 2) or len(thresholds) not in (len(inputs) - 1, len(inputs)):
        raise UserError(
            "A cascade needs different members in order, and a threshold for each but the last:\n"
            "stack=cascade 'members=[linear,lightgbm,mlp]' 'stack.params.thresholds=[0.95,0.8]'"
        )
    thresholds = thresholds[: len(inputs) - 1]
    if retrain:
        inputs = _retrain_later_steps(context, inputs, thresholds, info.name)
    model.params = {"thresholds": thresholds}
    recipe = StackRecipe(model, context.metric.loss, inputs=[member.key for member in inputs.values()])
    return train_members(context, [(replace(info, inputs=list(inputs)), recipe)], "Cascading")


def _retrain_later_steps(context: FittingContext, inputs: Inputs, thresholds: list[float], cascade_name: str) -> Inputs:
    """Train each member after the first again, on only the rows for which no earlier step is confident."""
    first_step, *later_steps = inputs.items()
    steps = dict([first_step])
    for name, member in later_steps:
        if member.recipe is None:
            raise UserError(f"{name} was imported, so it cannot be trained on fewer rows. Leave out retrain=true.")
        earlier_thresholds = [[step.key, value] for step, value in zip(steps.values(), thresholds, strict=False)]
        recipe = replace(context.attach_objects(member.recipe), cascade_thresholds=earlier_thresholds)
        info = replace(
            member.info,
            name=f"{cascade_name[:50]}.{member.name[:45]}",
            origin="cascade",
            overrides=f"on the rows that reach it in {cascade_name}",
        )
        trained = train_members(context, [(info, recipe)])
        if not trained:
            raise UserError(f"The cascade stops at {name}, which could not be trained on the rows that reach it.")
        steps[info.name] = trained[0]
    return steps
