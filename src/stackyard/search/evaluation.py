"""Measures what the members of a budget contribute, with a linear stack on a sample of the OOF rows."""

import numpy as np

from stackyard.arrays import Array
from stackyard.ensemble.mixing import LinearStackResult, fit_linear_stack, sample_rows
from stackyard.fitting.training import Training
from stackyard.members.context import Context

_SAMPLE_CELLS = 30_000
_MIN_STANDARD_ERRORS = 1.0  # by which a proposal must lower the stack's loss


class StackEvaluator:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.rows = sample_rows(context, 0, _SAMPLE_CELLS)
        self.predictions: dict[str, Array] = {}  # by finished member, for `rows`
        self.stack: LinearStackResult | None = None

    def add_member(self, name: str, oof: Array) -> LinearStackResult:
        self.predictions[name] = oof[self.rows]
        self.stack = fit_linear_stack(self.context, self.rows, list(self.predictions.values()))
        return self.stack

    def compute_weights(self, unfinished: list[Training]) -> dict[str, float]:
        """Return the stack weights by name. Members in `unfinished` are included if their first fold is fitted, and
        the stack then uses the folds that all of them have fitted."""
        unfinished = [training for training in unfinished if (training.folds[0], 0) in training.completed]
        names = [*self.predictions, *(training.member.name for training in unfinished)]
        if len(names) < 2:
            return dict.fromkeys(names, 1.0)
        stack = self._fit_partial_stack(unfinished) if unfinished else self.stack
        assert stack is not None
        return dict(zip(names, stack.weights / max(stack.weights.sum(), 1e-9), strict=True))

    def _fit_partial_stack(self, unfinished: list[Training]) -> LinearStackResult:
        data = self.context.data
        columns = list(self.predictions.values())
        for training in unfinished:
            oof = np.full((len(data.y), len(data.task.outputs)), np.nan)
            for fold in training.folds:
                if (fold, 0) in training.completed:
                    oof[self.context.folds.get_fold(fold).validation_indices] = training.load_fit((fold, 0))[
                        "validation"
                    ]
            columns.append(oof[self.rows])
        is_predicted = ~np.isnan(np.array([column[:, 0] for column in columns])).any(axis=0)
        return fit_linear_stack(self.context, self.rows[is_predicted], [column[is_predicted] for column in columns])

    def measure_gain(self, oof: Array) -> tuple[float, bool]:
        """Return the fraction of the stack's loss that a new member removes, and whether that exceeds chance.

        Its weight is fitted on one half of the rows and evaluated on the other, so that selecting among hundreds of
        members does not overfit the folds.
        """
        if self.stack is None:
            return 0.0, True
        data, rows = self.context.data, self.rows
        gains = np.zeros(len(rows))
        for offset in (0, 1):
            train, test = slice(offset, None, 2), slice(1 - offset, None, 2)
            for sign, columns in ((1, [self.stack.predictions]), (-1, [self.stack.predictions, oof[rows]])):
                stack = fit_linear_stack(self.context, rows[train], [column[train] for column in columns])
                y_pred = stack.predict([column[test] for column in columns])
                gains[test] += sign * data.task.compute_row_losses(data.y[rows[test]], y_pred, self.context.metric.loss)
        if data.sample_weight is not None:
            gains *= data.sample_weight[rows] / data.sample_weight.mean()
        is_significant = gains.mean() > _MIN_STANDARD_ERRORS * gains.std() / len(rows) ** 0.5
        return float(gains.mean() / (self.stack.loss or 1)), bool(is_significant)
