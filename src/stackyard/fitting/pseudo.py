"""Pseudo-labels. Each fold takes them from the teacher's fits on that fold's training rows."""

from dataclasses import replace

import numpy as np

from stackyard.config.settings import MemberOptions
from stackyard.errors import UserError
from stackyard.fitting.context import FittingContext
from stackyard.fitting.scheduler import run_trainings
from stackyard.fitting.training import Training
from stackyard.members.pseudo_labels import build_pseudo_spec, get_teacher, is_spread_required
from stackyard.members.recipe import ModelRecipe


def store_pseudo_labels(context: FittingContext, options: MemberOptions) -> None:
    spec = build_pseudo_spec(context, options)
    if spec is None or context.store.pseudo_labels.read(spec["key"]):
        return
    teacher, needs_spread = get_teacher(context, spec["teacher"]), is_spread_required(context, options)
    assert isinstance(teacher.recipe, ModelRecipe)
    context = context.restore_columns(teacher.recipe)
    training = Training(context, teacher).collect_fits()
    # A fit that stopped early on its validation fold has seen that fold's labels.
    has_stopped_early = any(fit.last_iteration for fit in training.completed.values())
    if needs_spread or has_stopped_early or not training.is_finished:
        recipe = replace(teacher.recipe, postprocess=None, stop_on_inner_fold=True)
        if needs_spread:
            recipe = replace(recipe, bag=replace(recipe.bag, count=max(recipe.bags, 3), rows=min(recipe.bag.rows, 0.8)))
        training = Training.from_recipe(context, context.attach_objects(recipe), teacher.info)
        run_trainings(context, [training], "Labelling the test rows")
    if training.failure:
        raise UserError(f"{teacher.name} could not label the test rows: {training.failure}")
    bags = [[training.load_fit((fold, bag))["test"] for bag in range(training.bags)] for fold in training.folds]
    # One entry for each fold, and a last one for the fit on all rows.
    labels = np.array([*np.mean(bags, axis=1), context.members.get_predictions(teacher).test])
    spreads = np.std(bags, axis=1).mean(axis=2)
    context.store.pseudo_labels.write(
        spec["key"], {}, guesses=labels, spreads=np.vstack([spreads, spreads.mean(axis=0)])
    )
