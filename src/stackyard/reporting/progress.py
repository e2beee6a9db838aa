"""Records the CV score against time under a budget, and writes intermediate submissions."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from stackyard import console
from stackyard.arrays import Array
from stackyard.ensemble.mixing import LinearStackResult
from stackyard.members.context import Context
from stackyard.members.registry import Member
from stackyard.reporting.interim import create_interim_submission
from stackyard.reporting.views import refresh_views
from stackyard.store.atomic import write_bytes

# The interval between submissions is half of the elapsed time, within these bounds.
_MIN_INTERVAL, _MAX_INTERVAL = 10.0, 120.0
_FINAL_SECONDS = 6.0  # of the budget, in which the final submission is too near for another to be useful


def load_progress(context: Context) -> pd.DataFrame:
    points = context.store.get_plans(context.key).read("progress") or []
    return pd.DataFrame(points, columns=["seconds", context.metric.name]).set_index("seconds")


@dataclass
class Progress:
    context: Context
    clock: Callable[[], float]
    budget: float
    submission_path: Path | None
    _points: list[list[float]] = field(default_factory=list)
    _due_time: float = 0.0
    _written_loss: float = np.inf
    _latest: tuple[LinearStackResult, list[Member]] | None = None

    def record_stack(self, rows: Array, stack: LinearStackResult, members: list[Member]) -> None:
        """Record `stack`, which was fitted on the predictions of `members` for `rows`, and submit it if that is due."""
        context, now = self.context, self.clock()
        self._points.append([round(now, 1), context.scorer.score_predictions(rows, stack.predictions)])
        context.store.get_plans(context.key).write("progress", self._points)
        is_first, self._latest = self._latest is None, (stack, members)
        if is_first or self._due_time <= now <= self.budget - _FINAL_SECONDS:
            self.write_checkpoint()

    def write_checkpoint(self) -> None:
        """Write the leaderboard and a submission, if the latest stack is better than the one that was written."""
        if self._latest is None or self._latest[0].loss >= self._written_loss:
            return
        (stack, members), now = self._latest, self.clock()
        self._due_time = now + float(np.clip(now / 2, _MIN_INTERVAL, _MAX_INTERVAL))
        self._written_loss = stack.loss
        if self.submission_path:
            reason = f"it was the best stack after {now:.0f} s"
            write_bytes(self.submission_path, create_interim_submission(self.context, members, stack.predict, reason))
        refresh_views(self.context)
        subject = f"{len(members)} members stack to" if len(members) > 1 else f"{members[0].name} has"
        console.print_message(
            f"After {now:.0f} s, {subject} an estimated CV {self.context.metric.name} of {self._points[-1][1]:.5g}."
        )
