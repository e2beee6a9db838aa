"""Runs a study and makes members of its winners, for `tune` and within `run`."""

import time

import numpy as np
from optuna.trial import TrialState

from stackyard import console
from stackyard.errors import UserError
from stackyard.members.leaderboard import rank_members
from stackyard.members.recipe import Recipe
from stackyard.members.registry import Member, MemberInfo
from stackyard.reporting.views import write_experiment
from stackyard.search.tuner import Tuner
from stackyard.search.winners import promote_winners
from stackyard.stages.session import Session

_DEFAULT_TRIALS = 50
_TRIAL_FRACTION = 0.7  # of a budget. The rest is for the winners' bags.


def tune_best_member(session: Session, members: list[Member]) -> list[Member]:
    """Tune the best of `members` that has a search space, and return the winners."""
    for member in rank_members(session.context, members):
        if member.recipe and member.recipe.model.space:
            info = MemberInfo(f"{member.name}_tuned", member.info.origin)
            try:
                return run_study(session, info, session.context.attach_objects(member.recipe))
            except UserError as error:
                console.print_warning(f"{member.name} was not tuned. {error}")
                break
    return []


def run_study(session: Session, info: MemberInfo, recipe: Recipe) -> list[Member]:
    settings = session.settings
    tuner = Tuner(session.context, info, recipe, settings.tune, session.selection)
    max_bags, bags = settings.tune.max_bags, settings.bag.count
    if settings.budget:
        seconds = _TRIAL_FRACTION * (settings.budget - session.get_elapsed_seconds()) - 0.5
        tuner.run_trials(settings.tune.trials, time.monotonic() + seconds)
        affordable_bags = _count_affordable_bags(tuner, settings.budget - session.get_elapsed_seconds() - 1)
        max_bags, bags = min(max_bags, affordable_bags), bags and min(bags, affordable_bags)
    else:
        tuner.run_trials(settings.tune.trials or _DEFAULT_TRIALS, None)
    members = promote_winners(tuner, max_bags, bags)
    _print_study(session, tuner)
    for member in members:
        write_experiment(session.context, member, member.name)
        path = session.get_display_path(session.store.get_experiment_path(member.name))
        console.print_message(f"{member.name}, with bag.count={member.bags}, is also experiment={member.name}: {path}")
    return members


def _count_affordable_bags(tuner: Tuner, seconds: float) -> int:
    trials = tuner.get_trials(TrialState.COMPLETE)
    trial_seconds = [trial.user_attrs["seconds"] for trial in trials if "seconds" in trial.user_attrs]
    bag_seconds = float(np.quantile(trial_seconds or [0.1], 0.75)) / tuner.recipe.bags
    return tuner.recipe.bags + max(int(seconds * tuner.context.engine.cores / (bag_seconds * tuner.settings.keep)), 0)


def _print_study(session: Session, tuner: Tuner) -> None:
    states = (TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL)
    counts = ", ".join(f"{len(tuner.get_trials(state))} {state.name.lower()}" for state in states)
    path = session.get_display_path(session.store.get_study_path(tuner.name))
    console.print_message(f"Study {tuner.name}: {counts}, in {path}")
    values = [
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in tuner.study.best_params.items()
    ]
    console.print_message(f"Best trial: {', '.join(values)}")
