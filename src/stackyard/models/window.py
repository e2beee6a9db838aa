"""Predicts the centre of the interval that most probably contains the target, which minimises a median error."""

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier

from stackyard.arrays import Array
from stackyard.errors import UserError
from stackyard.models.base import EarlyStopping, Learner, Rows

_MAX_BIN_COUNT = 64
_WIDTH_COUNT = 30
_COVERAGE = 0.52  # slightly above the median, so that the interval also contains half of the new rows


class LikeliestWindow(Learner):
    """A forest estimates the probability of each binned value. The iteration indexes the interval's width, so early
    stopping selects it."""

    supports_scaled_target = False

    def fit(self, train: Rows, stopping: EarlyStopping) -> None:
        if self.objective.class_count:
            raise UserError(f"model=window requires a regression target; got {self.objective.class_count} classes.")
        values = np.unique(train.y)
        if len(values) > _MAX_BIN_COUNT:
            levels = (np.arange(_MAX_BIN_COUNT) + 0.5) / _MAX_BIN_COUNT
            values = np.unique(np.quantile(train.y, levels, method="nearest"))
        bins = np.searchsorted((values[1:] + values[:-1]) / 2, train.y)
        self.forest = ExtraTreesClassifier(random_state=self.setup.seed, **self.params)
        self.forest.fit(train.x, bins, train.sample_weight)
        self.values = values[self.forest.classes_]
        self.widths = train.y.std() * np.geomspace(0.02, 3, _WIDTH_COUNT)
        halves = [(self.forest.predict_proba(half.x), half.y) for half in stopping.halves]
        for iteration in range(1, stopping.limit_rounds(_WIDTH_COUNT) + 1):
            errors = [np.abs(self._find_centres(probabilities, iteration) - y) for probabilities, y in halves]
            stopping.record_losses(iteration, [float(np.quantile(half, _COVERAGE)) for half in errors], None)

    def _find_centres(self, probabilities: Array, iteration: int) -> Array:
        """Return, per row, the midpoint of the values in the most probable interval."""
        values, starts = self.values[:, None], self.values
        is_inside = (values >= starts) & (values <= starts + self.widths[iteration - 1])
        ends = np.where(is_inside, values, -np.inf).max(axis=0)
        return np.asarray(((starts + ends) / 2)[(probabilities @ is_inside).argmax(axis=1)])

    def predict(self, x: Array, iteration: int) -> Array:
        return self._find_centres(self.forest.predict_proba(x), iteration)[:, None]
