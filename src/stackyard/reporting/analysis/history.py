"""Studies and past submissions."""

import warnings
from typing import TYPE_CHECKING

import pandas as pd

from stackyard.errors import UserError, require_choice
from stackyard.members.context import Context
from stackyard.reporting.progress import load_progress
from stackyard.reporting.submissions import Submissions

if TYPE_CHECKING:
    from optuna.trial import FrozenTrial

__all__ = ["cv_against_public", "cv_against_time", "parameter_importance", "studies", "study_history"]


def studies(context: Context) -> list[str]:
    """Return the names of the studies on this data and these folds, with the latest last."""
    return [path.stem for path in context.store.list_study_paths() if context.key.encode() in path.read_bytes()]


def study_history(context: Context, study: str | None = None) -> pd.DataFrame:
    """Return each trial's state, loss and parameters, and the best loss so far. A pruned trial has no loss."""
    trials = _load_trials(context, study)
    rows = [{"state": trial.state.name.lower(), "loss": trial.value, **trial.params} for trial in trials]
    table = pd.DataFrame(rows).rename_axis("trial")
    table["loss"] = table["loss"].astype(float).where(table["state"] == "complete")
    table.insert(2, "best", table["loss"].cummin().ffill())
    return table


def parameter_importance(context: Context, study: str | None = None) -> pd.Series:
    """Return each parameter's importance for the first fold's loss, which pruned trials also report."""
    import optuna

    trials = [trial for trial in _load_trials(context, study) if 1 in trial.intermediate_values]
    if len({trial.intermediate_values[1] for trial in trials}) < 2:
        return pd.Series(dtype=float, name="importance")
    first_fold_study = optuna.create_study()
    first_fold_study.add_trials(
        optuna.trial.create_trial(
            params=trial.params, distributions=trial.distributions, value=trial.intermediate_values[1]
        )
        for trial in trials
    )
    with warnings.catch_warnings(action="ignore"):
        return pd.Series(optuna.importance.get_param_importances(first_fold_study), name="importance")


def cv_against_time(context: Context) -> pd.DataFrame:
    """Return the score of a linear stack after each member that the latest budgeted run finished."""
    return load_progress(context)


def cv_against_public(context: Context) -> pd.DataFrame:
    """Return the submissions whose public score was recorded with `stackyard submit submission=N public=SCORE`."""
    table = Submissions(context.store).build_table(context).dropna(subset="public")
    return table[["name", "metric", "cv", "public", "note"]].assign(gap=table["public"] - table["cv"])


def _load_trials(context: Context, study: str | None) -> list["FrozenTrial"]:
    from stackyard.search.driver import open_study

    if not (names := studies(context)):
        raise UserError("There is no study on this data and these folds. Run one with `stackyard tune model=NAME`.")
    require_choice("study", study or names[-1], names)
    return list(open_study(context.store, study or names[-1]).trials)
