"""Turns the best trials of a study into members, with as many bags as lower their loss."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from optuna.trial import FrozenTrial, TrialState

from stackyard.errors import UserError
from stackyard.fitting.scheduler import run_trainings, train_members
from stackyard.fitting.training import Training
from stackyard.members.builder import DEFAULT_BAGS
from stackyard.members.registry import Member
from stackyard.search.driver import apply_values
from stackyard.search.tuner import Tuner

_PLATEAU_FRACTION = 0.003  # Bags are added until all further ones could lower the loss by at most this fraction.


def promote_winners(tuner: Tuner, max_bags: int, bags: int | None = None) -> list[Member]:
    """Train the winners with `bags` bags, or with the number that the best trial's loss curve suggests."""
    context = tuner.context
    recipes = [apply_values(tuner.recipe, trial.params) for trial in _select_diverse_trials(tuner)]
    if bags is None:
        bagged = recipes[0].with_bags(min(max(recipes[0].bags, DEFAULT_BAGS), max_bags))
        training = Training.from_recipe(context, bagged, tuner.info)
        run_trainings(context, [training], "Bagging the winner")
        bags = tuner.recipe.bags if training.failure else min(estimate_useful_bags(training), max_bags)
    trial_count = len(tuner.get_trials(TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL))
    requests = []
    for rank, recipe in enumerate(recipes, 1):
        name = tuner.info.name if rank == 1 else f"{tuner.info.name}_{rank}"
        info = replace(tuner.info, name=name, flags=[f"best of {trial_count} trials"])
        requests.append((info, recipe.with_bags(bags)))
    return train_members(context, requests, "Bagging the winners")


def _select_diverse_trials(tuner: Tuner) -> list[FrozenTrial]:
    """Return the best trial, and those of the next best whose predictions differ most from the selected ones."""
    trials = sorted(tuner.get_trials(TrialState.COMPLETE), key=lambda trial: trial.value or 0)
    if not trials:
        raise UserError("No trial finished. Raise budget=, or fix the cause of the failed trials.")
    trials = trials[: tuner.settings.keep + 2]
    trainings = [tuner.build_training(trial.params, max_folds=1) for trial in trials]
    run_trainings(tuner.context, trainings, "Comparing trials")
    predictions = [training.get_validation_predictions(training.folds[0])[1] for training in trainings]
    selected = [0]
    while len(selected) < tuner.settings.keep:
        distances = [min(np.mean((y_pred - predictions[index]) ** 2) for index in selected) for y_pred in predictions]
        if max(distances) == 0:
            break
        selected.append(int(np.argmax(distances)))
    return [trials[index] for index in selected]


def estimate_useful_bags(training: Training) -> int:
    """The loss of the mean of n bags follows floor + excess / n, and two points of that curve determine both."""
    if training.bags == 1:
        return 1
    rows, bags = training.load_bag_predictions()
    compute_loss = partial(training.context.data.compute_mean_loss, rows, loss=training.recipe.loss)
    single_loss, bagged_loss = np.mean([compute_loss(bag) for bag in bags]), compute_loss(bags.mean(axis=0))
    excess = (single_loss - bagged_loss) / (1 - 1 / len(bags))
    return max(math.ceil(excess / (_PLATEAU_FRACTION * max(bagged_loss, 1e-12))), len(bags))
