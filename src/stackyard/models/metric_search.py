"""Searches the weights of an average on the competition's metric, and keeps them if held-out rows confirm the gain."""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from stackyard.arrays import Array
from stackyard.metrics.decisions import Decider, Decision
from stackyard.metrics.evaluation import score_answers
from stackyard.models.base import Rows
from stackyard.models.weights import combine_predictions

_BLOCK_COUNT = 10  # The even blocks are one half of the rows, and the odd blocks the other.
_STEP_SIZES = (0.5, 0.3, 0.2, 0.1, 0.05)
# These limit the rows of one half, so that the cost of a search does not grow with the table.
_MAX_SEARCH_CELLS = 60_000  # rows × members × width
_MIN_SEARCH_ROWS = 2_000
_MAX_VALIDATION_ROWS = 20_000


@dataclass(frozen=True)
class MetricSearch:
    decider: Decider  # for one target
    train: Rows  # whose `x` is rows × members × width
    in_time_order: bool

    def improve_weights(self, weights: Array) -> Array:
        """Return weights that optimise the metric if they beat `weights` on held-out rows, and otherwise `weights`.

        Weights are searched on each half of the rows, and compared with `weights` on the other half. They must gain
        on both halves, and overall by more than the standard error.
        """
        if len(weights) < 2 or len(self.train) < 4 * _BLOCK_COUNT:
            return weights
        blocks = self._assign_blocks()
        gains: list[float] = []
        with warnings.catch_warnings(action="ignore"):  # A block may lack a class.
            for half in (0, 1):
                half_gains = self._estimate_gains(weights, blocks, half)
                if not half_gains:
                    return weights
                gains += half_gains
            if np.mean(gains) <= np.std(gains, ddof=1) / np.sqrt(len(gains)):
                return weights
            return self._search_weights(weights, self._sample_rows(np.arange(len(blocks)), 2 * self._search_row_count))

    @property
    def _search_row_count(self) -> int:
        return max(_MAX_SEARCH_CELLS // self.train.x[0].size, _MIN_SEARCH_ROWS)

    @property
    def _groups(self) -> Array | None:
        return self.train.metric_column if self.decider.metric.is_grouped else None

    def _assign_blocks(self) -> Array:
        """Return each row's block. Groups stay whole, time-ordered rows stay adjacent, and classes are stratified."""
        row_count = len(self.train)
        if self._groups is not None:
            return np.asarray(np.unique(self._groups, return_inverse=True)[1] % _BLOCK_COUNT)
        if self.in_time_order:
            return np.arange(row_count) * _BLOCK_COUNT // row_count
        order = np.random.default_rng(0).permutation(row_count)
        if self.decider.task.class_count:
            order = order[np.argsort(self.train.y[order].astype(np.int16), kind="stable")]
        blocks = np.empty(row_count, int)
        blocks[order] = np.arange(row_count) % _BLOCK_COUNT
        return blocks

    def _sample_rows(self, rows: Array, max_count: int) -> Array:
        """Return about `max_count` of `rows` at most, with whole groups, and with every class."""
        if len(rows) <= max_count:
            return rows
        units = np.arange(len(rows))
        if self._groups is not None:
            units = np.unique(self._groups[rows], return_inverse=True)[1]
        unit_count = units.max() + 1
        is_selected = np.random.default_rng(0).permutation(unit_count)[units] < max_count / len(rows) * unit_count
        if self.decider.task.class_count and self._groups is None:
            is_selected[np.unique(self.train.y[rows], return_index=True)[1]] = True
        return rows[is_selected]

    def _estimate_gains(self, weights: Array, blocks: Array, half: int) -> list[float]:
        """Search on the other half, and return the jackknife pseudo-values of the gain on the blocks of `half`.

        Return no values if there is no gain.
        """
        search_rows = self._sample_rows(np.flatnonzero(blocks % 2 != half), self._search_row_count)
        rows = self._sample_rows(np.flatnonzero(blocks % 2 == half), _MAX_VALIDATION_ROWS)
        block_ids = np.unique(blocks[rows])
        if len(block_ids) < 2 or not len(search_rows):
            return []
        search, validation = self.train.select_rows(search_rows), self.train.select_rows(rows)
        candidates = [
            (
                replace(validation, x=combine_predictions(validation.x, compared_weights)),
                self._fit_decision(search, combine_predictions(search.x, compared_weights)),
            )
            for compared_weights in (weights, self._search_weights(weights, search_rows))
        ]

        def compute_gain(mask: Array) -> float:
            parts = [(predicted.select_rows(np.flatnonzero(mask)), decision) for predicted, decision in candidates]
            baseline_loss, searched_loss = (self._compute_loss(part, part.x, decision) for part, decision in parts)
            return baseline_loss - searched_loss

        gain = compute_gain(np.ones(len(rows), bool))
        if not gain > 0:
            return []
        count = len(block_ids)
        values = [count * gain - (count - 1) * compute_gain(blocks[rows] != block) for block in block_ids]
        return [value for value in values if np.isfinite(value)]

    def _search_weights(self, weights: Array, rows: Array) -> Array:
        """Start from the best of `weights` and the single members, then shift weight to any member that helps."""
        train = self.train.select_rows(rows)
        unit_vectors = np.eye(len(weights))
        starts = []
        for start in (weights, *unit_vectors):
            predictions = combine_predictions(train.x, start)
            decision = self._fit_decision(train, predictions)
            starts.append((self._compute_loss(train, predictions, decision), start, predictions, decision))
        best_loss, weights, predictions, decision = min(starts, key=lambda entry: entry[0])
        for step in _STEP_SIZES:
            for index, unit_vector in enumerate(unit_vectors):
                if weights[index] == 1:
                    continue
                shifted = (1 - step) * predictions + step * train.x[:, index]
                if (loss := self._compute_loss(train, shifted, decision)) < best_loss:
                    best_loss, predictions = loss, shifted
                    weights = (1 - step) * weights + step * unit_vector
        return weights

    def _fit_decision(self, rows: Rows, predictions: Array) -> Decision:
        return self.decider.fit(rows.y[:, None], predictions, rows.sample_weight)

    def _compute_loss(self, rows: Rows, predictions: Array, decision: Decision) -> float:
        answers = self.decider.compute_answers(decision, predictions)
        score = score_answers(self.decider, rows.y[:, None], answers, rows.sample_weight, rows.metric_column)
        return float(np.nan_to_num(self.decider.metric.sign * score, nan=np.inf, posinf=np.inf))
