"""The Python API. The command line and the notebooks both use it."""

import pkgutil
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from stackyard import console
from stackyard.config.compose import get_packaged_path, load_settings, open_catalog
from stackyard.config.overrides import expand_sweep, find_swept_keys
from stackyard.config.specs import Spec
from stackyard.errors import UserError, require_choice
from stackyard.stages import STAGES
from stackyard.stages.directories import DEMO_OVERRIDES, create_competition_directory, write_demo_input
from stackyard.stages.runner import Runner

if TYPE_CHECKING:
    import pandas as pd

    from stackyard.members.context import Context
    from stackyard.reporting.analysis import Analysis
    from stackyard.stages.session import Session


class Workspace:
    """A competition directory.

    Every stage takes the command line's overrides, as strings or as keywords with `__` for a dot:
    `train("bag.count=5", model="lightgbm", bag__rows=0.8)`. Overrides passed to the constructor apply to every call.
    Inside a `with` block the workers stay alive between calls.
    """

    def __init__(self, folder: str | Path = ".", *overrides: str, **settings: object) -> None:
        self.folder = Path(folder).expanduser().absolute()
        self._runner = Runner(self.folder, overrides, settings)
        self._exit_stack = ExitStack()

    def run(self, *overrides: str, **settings: object) -> "pd.DataFrame":
        """Train the portfolio, stack, blend and write output/submission.csv.

        Main settings: `metric`, `budget` in seconds, `portfolio`, `levels`. Returns the leaderboard.
        """
        return self.stage("run", *overrides, **settings)

    def inspect(self, *overrides: str, **settings: object) -> "pd.DataFrame":
        """Print how input/ is read, with warnings of leaks and drift. Nothing is fitted.

        Main settings: `metric`, `target`, `id`, `cv`, `related`. Returns a row per column, with its kind.
        """
        return self.stage("inspect", *overrides, **settings)

    def train(self, *overrides: str, **settings: object) -> "pd.DataFrame":
        """Train one member, or else the portfolio. `model` may be an estimator, and `features` may hold functions.

        Main settings: `model`, `features`, `bag__count`, `name`, `pseudo`, `trial`. Returns the leaderboard, or
        with `trial` the paired scores.
        """
        return self.stage("train", *overrides, **settings)

    def tune(self, *overrides: str, **settings: object) -> "pd.DataFrame":
        """Run an Optuna study of one member, and make members of its best trials.

        Main settings: `model` or `stack`, `tune__trials`, `budget`. Returns the leaderboard.
        """
        return self.stage("tune", *overrides, **settings)

    def stack(self, *overrides: str, **settings: object) -> "pd.DataFrame":
        """Fit a stacker on the out-of-fold predictions of the level below.

        Main settings: `stack` or `model`, `members`, `exclude`, `best`, `passthrough`. Returns the leaderboard.
        """
        return self.stage("stack", *overrides, **settings)

    def blend(self, *overrides: str, **settings: object) -> "pd.DataFrame":
        """Blend the top level. Main settings: `blend`, `members`, `exclude`. Returns the leaderboard."""
        return self.stage("blend", *overrides, **settings)

    def submit(self, *overrides: str, **settings: object) -> Path:
        """Write the submission from the top of the ensemble, and keep a numbered copy. Nothing is fitted.

        Main settings: `name`, `to`, `note`, `submission`, `public`. Returns the file's path.
        """
        return Path(self.stage("submit", *overrides, **settings))

    def finals(self, *overrides: str, **settings: object) -> "pd.DataFrame":
        """Write the two submissions to pick: the best by CV, and the one that adds most to the better of the two.

        Main setting: `public_share`. Returns the candidates, with the gap on the public leaderboard that is noise.
        """
        return self.stage("finals", *overrides, **settings)

    def importance(self, *overrides: str, **settings: object) -> "pd.DataFrame":
        """Shuffle each column among the OOF rows, and run the stored models of the ensemble, or of `name`, on them.

        Returns a row per column: how much the loss rises, and the standard error of that.
        """
        return self.stage("importance", *overrides, **settings)

    def bundle(self, *overrides: str, **settings: object) -> str:
        """Write the submitted ensemble, or `name`, to one file `to`, for `predict` on another machine.

        Returns the checksum that `predict` asks for beside `bundle`.
        """
        return str(self.stage("bundle", *overrides, **settings))

    def report(self, *overrides: str, **settings: object) -> Path:
        """Write a page on what was submitted and what to try next, at `to` if given. Returns its path."""
        return Path(self.stage("report", *overrides, **settings))

    def import_(self, *overrides: str, **settings: object) -> "pd.DataFrame":
        """Make members of a teammate's predictions.

        Main settings: `name`, `oof`, `test` and `folds`, or `file` for a directory of them. Returns the leaderboard.
        """
        return self.stage("import", *overrides, **settings)

    def export(self, *overrides: str, **settings: object) -> Path:
        """Write predictions and folds for teammates. Main settings: `members`, `to`. Returns the directory."""
        return Path(self.stage("export", *overrides, **settings))

    def clean(self, *overrides: str, **settings: object) -> list[Path]:
        """Find what no member uses, and with `confirm=True` remove it. Returns those files."""
        return list(self.stage("clean", *overrides, **settings))

    def repair(self, *overrides: str, **settings: object) -> "pd.DataFrame":
        """Compute missing or damaged fits and predictions again. Returns the leaderboard."""
        return self.stage("repair", *overrides, **settings)

    def remove(self, name: str, *overrides: str, **settings: object) -> "pd.DataFrame":
        """Take the members that match the name or pattern `name` off the leaderboard. Returns the leaderboard."""
        return self.stage("remove", *overrides, name=name, **settings)

    def rename(self, name: str, to: str, *overrides: str, **settings: object) -> "pd.DataFrame":
        """Change the name of the member `name` to `to`. Returns the leaderboard."""
        return self.stage("rename", *overrides, name=name, to=to, **settings)

    def diff(self, name: str, against: str, *overrides: str, **settings: object) -> "pd.DataFrame":
        """Return a row for each setting, link or column that differs between the members `name` and `against`."""
        return self.stage("diff", *overrides, name=name, against=against, **settings)

    def adversarial(self, *overrides: str, **settings: object) -> "pd.DataFrame":
        """Train a classifier to separate train from test, and print its AUC. Returns a row per member."""
        return self.stage("adversarial", *overrides, **settings)

    def predict(self, rows: "pd.DataFrame | str | Path", *overrides: str, **settings: object) -> "pd.DataFrame":
        """Run the submitted ensemble, or the member `name`, on a frame or a file of new rows.

        Main settings: `name`, `to`, `side`, `bundle`. Returns the predictions, in the submission's columns.
        """
        frame = None
        if isinstance(rows, str | Path):
            settings["file"] = rows
        else:
            frame = rows
        with self.session(*overrides, **settings) as session:
            return _get_stage_function("predict")(session, frame)

    def demo(self, *overrides: str, **settings: object) -> "pd.DataFrame":
        """`run` on a data set that ships with scikit-learn, in demo/. Returns the leaderboard."""
        return self.stage("demo", *overrides, **settings)

    def stage(self, stage: str, /, *overrides: str, **settings: object) -> Any:
        """Run a stage by its name. Returns what the method of that name returns."""
        return self.run_job(stage, overrides, settings)

    def run_job(
        self,
        stage: str,
        overrides: Sequence[str],
        settings: Spec,
        swept_keys: Sequence[str] = (),
        start_time: float | None = None,
    ) -> Any:
        """Run a stage as one job of a sweep over `swept_keys`. A budget counts from `start_time`, or else from now."""
        require_choice("stage", stage, STAGES)
        if stage == "init":
            return self._create_directory(overrides, settings)
        if stage == "demo":
            write_demo_input(self.folder)
            return self.run_job("run", [*DEMO_OVERRIDES, *overrides], settings)
        with self._runner.open_session(stage, overrides, settings, start_time or time.monotonic()) as session:
            session.swept_keys = swept_keys
            result = _get_stage_function(stage)(session)
            if stage != "clean" and not session.settings.bundle:
                session.warn_of_assumed_metric(session.context)
            return result

    def sweep(self, stage: str, /, *overrides: str) -> list[Any]:
        """Run a stage for each combination of values, as `-m` does: `sweep("train", "model=lightgbm,xgboost")`."""
        combinations = expand_sweep(overrides)
        for combination in combinations:  # A mistake in the last job is reported before the first is fitted.
            load_settings(open_catalog(self.folder, combination), [*self._runner.overrides, *combination])
        results, failures = [], []
        with self._runner.keep_workers():
            for number, combination in enumerate(combinations, 1):
                console.print_message(f"Job {number} of {len(combinations)}: {' '.join(combination)}", "bold")
                try:
                    results.append(self.run_job(stage, combination, {}, find_swept_keys(combinations)))
                except UserError as error:
                    console.print_message(str(error), "red")
                    failures.append(" ".join(combination))

        from stackyard.stages.trials import print_comparisons

        print_comparisons(results)
        if failures:
            raise UserError(f"{len(failures)} of {len(combinations)} jobs failed: {'; '.join(failures)}")
        return results

    @property
    def analysis(self) -> "Analysis":
        """Tables and figures of the current members."""
        from stackyard.reporting.analysis import Analysis

        return Analysis(self._open_context())

    def leaderboard(self) -> "pd.DataFrame":
        """Return a row per current member, best first: level, CV score, spread, seconds, bags, overrides and notes."""
        from stackyard.reporting.differences import build_annotated_leaderboard

        return build_annotated_leaderboard(self._open_context())

    def oof(self, *names: str) -> "pd.DataFrame":
        """Return the out-of-fold predictions of the members `names`, or of all, by id."""
        from stackyard.reporting.views import join_predictions

        return join_predictions(self._open_context(), "oof", names)

    def test(self, *names: str) -> "pd.DataFrame":
        """Return the test predictions of the members `names`, or of all, by id."""
        from stackyard.reporting.views import join_predictions

        return join_predictions(self._open_context(), "test", names)

    def folds(self) -> "pd.DataFrame":
        """Return the validation fold of each training row, or -1 for a row that no fold scores."""
        from stackyard.reporting.exchange import build_fold_frame

        context = self._open_context()
        return build_fold_frame(context).set_index(context.data.layout.id)

    def config(self, name: str) -> Spec:
        """Return the settings that reproduce the member `name`."""
        from stackyard.reporting.configs import build_member_config

        return build_member_config(self._open_context().members.get_by_name(name))

    def configs(self) -> "pd.DataFrame":
        """Return a row per member, and a column per setting."""
        from stackyard.reporting.configs import build_config_table

        return build_config_table(self._open_context().members.get_current().values())

    def submissions(self) -> "pd.DataFrame":
        """Return a row per recorded submission, with its CV score, public score, note and members."""
        from stackyard.reporting.submissions import Submissions

        context = self._open_context()
        return Submissions(context.store).build_table(context)

    def session(self, *overrides: str, **settings: object) -> AbstractContextManager["Session"]:
        """Open the competition, for scripts that work below the stages. A `Session` may change in any release."""
        return self._runner.open_session(None, overrides, settings, time.monotonic())

    def __enter__(self) -> Self:
        self._exit_stack.enter_context(self._runner.keep_workers())
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def __repr__(self) -> str:
        return f"Workspace({str(self.folder)!r})"

    def _repr_html_(self) -> str:
        try:
            body = self.leaderboard().to_html(index=False, na_rep="", max_rows=40)
        except UserError as error:
            body = f"<pre>{escape(str(error))}</pre>"
        return f"<b>{escape(repr(self))}</b>{body}"

    def _open_context(self) -> "Context":
        with self.session() as session:
            return session.context

    def _create_directory(self, overrides: Sequence[str], settings: Spec) -> Path:
        values = dict(override.partition("=")[::2] for override in overrides) | settings
        if unexpected_keys := sorted(set(values) - {"to"}):
            raise UserError(f"init takes only to=DIR, not '{unexpected_keys[0]}'.")
        templates = {name: get_packaged_path(name) for name in ("conf", "notebooks", "stages.mk")}
        return create_competition_directory(self.folder / values.get("to", "."), templates)


def _get_stage_function(stage: str) -> Any:
    return pkgutil.resolve_name(f"stackyard.stages.{STAGES[stage].module}:run_{stage}")
