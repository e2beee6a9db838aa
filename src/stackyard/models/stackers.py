"""Models whose inputs are other members' predictions: linear stacking, hill climbing, blends and cascades."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from stackyard.arrays import Array
from stackyard.errors import UserError, require_choice
from stackyard.metrics.evaluation import build_decider
from stackyard.metrics.functions import fill_weights
from stackyard.metrics.objective import SMALLEST_PROBABILITY, Objective
from stackyard.models.base import EarlyStopping, Learner, Rows
from stackyard.models.forecast_weights import fit_forecast_weights
from stackyard.models.metric_search import MetricSearch
from stackyard.models.weights import combine_predictions, fit_weights

_MAX_PRIOR_LOSS_RATIO = 1.25  # to the best member's loss, for a member to have a prior weight in the fitted blend
_MAX_QUANTILE_COUNT = 20_000


class Combiner(Learner):
    """A learner whose `x` holds each member's predictions of one target, side by side."""

    role = "weights"
    weights: Array
    bounds: tuple[float, float] | None = None

    def fit_bounds(self, train: Rows) -> None:
        """Set the range outside which an input is an outlier. It is wide under time folds, to allow for a trend."""
        if not self.objective.class_count:
            margin = np.ptp(train.y) * (10 if self.setup.in_time_order else 0.5)
            self.bounds = train.y.min() - margin, train.y.max() + margin

    def split_members(self, x: Array) -> Array:
        """Return `x` as rows × members × width, with each outlier replaced by the median of its row's other inputs."""
        if self.bounds:
            is_outlier = (x < self.bounds[0]) | (x > self.bounds[1])
            rows = np.flatnonzero(is_outlier.any(axis=1) & ~is_outlier.all(axis=1))
            if len(rows):
                medians = np.nanmedian(np.where(is_outlier[rows], np.nan, x[rows]), axis=1, keepdims=True)
                x = x.copy()
                x[rows] = np.where(is_outlier[rows], medians, x[rows])
        return x.reshape(len(x), -1, self.objective.width)

    def fit(self, train: Rows, stopping: EarlyStopping) -> None:
        self.fit_bounds(train)
        inputs, trial_count = self.split_members(train.x), self.setup.trial_count
        if trial_count is None:
            self.weights = self.compute_weights(inputs, train)
        else:
            self.weights = fit_forecast_weights(
                inputs, train, self.objective, trial_count, lambda mask: self.compute_weights(inputs[:, mask], train)
            )

    def compute_weights(self, inputs: Array, train: Rows) -> Array:
        """Return a weight for each member of `inputs`, which is rows × members × width."""
        raise NotImplementedError

    def optimise_metric(self, inputs: Array, train: Rows, weights: Array) -> Array:
        """Return `weights`, improved on the parameter `metric` if the recipe has one."""
        spec = self.params.pop("metric", None)  # It may hold the user's function, which must not be stored.
        if spec is None:
            return weights
        search = MetricSearch(build_decider(spec), replace(train, x=inputs), self.setup.in_time_order)
        return search.improve_weights(weights)

    def predict(self, x: Array, iteration: int) -> Array:
        return combine_predictions(self.split_members(x), self.weights)

    def get_importances(self) -> Array:
        return self.weights


class LinearStack(Combiner):
    """Linear or logistic regression on the link scale. Its weights need not sum to one, so it also calibrates."""

    role = "linear"

    def compute_weights(self, inputs: Array, train: Rows) -> Array:
        options = {"convex": self.setup.in_time_order} | self.params
        margins = self.objective.apply_link(inputs)
        weights, self.bias = fit_weights(margins, train.y, train.sample_weight, self.objective, **options)
        return weights

    def predict(self, x: Array, iteration: int) -> Array:
        margins = combine_predictions(self.objective.apply_link(self.split_members(x)), self.weights)
        return self.objective.invert_link(margins + self.bias)


class HillClimb(Combiner):
    """A weighted average that is built by greedy forward selection with replacement."""

    def compute_weights(self, inputs: Array, train: Rows) -> Array:
        path = run_hill_climbing(inputs, train, self.objective, self.params["steps"])
        counts = np.bincount([index for index, _ in path], minlength=inputs.shape[1])
        return self.optimise_metric(inputs, train, counts / len(path))


def _flatten_inputs(inputs: Array, train: Rows, objective: Objective) -> tuple[Array, Callable[[Array], float]]:
    """Return a members × cells array, and the function that gives the loss of any weighted average of its rows."""
    row_weights = fill_weights(train.sample_weight, len(train))
    row_weights = row_weights / row_weights.sum()
    if objective.loss == "log":  # Only the probability of the true class matters.
        if objective.class_count > 2:
            likelihoods = inputs[np.arange(len(train)), :, train.y.astype(int)]
        else:
            likelihoods = np.abs(1 - train.y[:, None] - inputs[:, :, 0])
        cells = np.ascontiguousarray(np.maximum(likelihoods, SMALLEST_PROBABILITY).T)
        return cells, lambda average: -float(np.log(average) @ row_weights)
    errors = (inputs - objective.encode_target(train.y)[:, None, :]).transpose(1, 0, 2).reshape(inputs.shape[1], -1)
    cell_weights = np.repeat(row_weights, inputs.shape[2])
    return np.ascontiguousarray(errors), lambda average: float(objective.compute_error_losses(average) @ cell_weights)


def run_hill_climbing(inputs: Array, train: Rows, objective: Objective, steps: int) -> list[tuple[int, float]]:
    """Add the member that lowers the loss of the average most, `steps` times.

    Return the member's index and the loss for each step, up to the step with the lowest loss.
    """
    cells, compute_loss = _flatten_inputs(inputs, train, objective)
    total = np.zeros(cells.shape[1])
    path = []
    for step in range(1, steps + 1):
        losses = [compute_loss((total + member) / step) for member in cells]
        index = int(np.argmin(losses))
        path.append((index, losses[index]))
        total += cells[index]
    return path[: int(np.argmin([loss for _, loss in path])) + 1]


def fit_convex_weights(inputs: Array, train: Rows, objective: Objective, prior_row_count: float) -> Array:
    """Return the non-negative weights, summing to one, whose average of `inputs` has the lowest loss.

    They are shrunk towards equal weights for the good members, half way if `train` has `prior_row_count` rows.
    """
    from scipy.optimize import minimize

    cells, compute_loss = _flatten_inputs(inputs, train, objective)
    losses = np.array([compute_loss(member) for member in cells])
    is_good = losses <= _MAX_PRIOR_LOSS_RATIO * losses.min()
    prior = is_good / is_good.sum()
    loss_scale = max(compute_loss(prior @ cells), 1e-300) / 100
    result = minimize(
        lambda weights: compute_loss(weights @ cells) / loss_scale,
        prior,
        method="SLSQP",
        bounds=[(0, 1)] * len(cells),
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
    )
    weights = np.clip(result.x, 0, 1)
    data_fraction = len(train) / (len(train) + prior_row_count)
    return np.asarray(data_fraction * weights / weights.sum() + (1 - data_fraction) * prior)


class Blend(Combiner):
    """An average, median or vote of the members, with fitted, fixed or equal weights."""

    role = "blend"
    METHODS = ("fitted", "mean", "weighted", "geometric", "rank", "median", "hard_vote", "soft_vote")

    def fit(self, train: Rows, stopping: EarlyStopping) -> None:
        self.method = self.params["method"]
        require_choice("blend method", self.method, self.METHODS)
        if self.method.endswith("vote") and not self.objective.class_count:
            raise UserError(f"blend={self.method} is for classes. For numbers use blend=median or blend=mean.")
        if self.method == "fitted":
            super().fit(train, stopping)
            return
        inputs = self.split_members(train.x)
        weights = np.array(self.params.get("weights") or [1] * inputs.shape[1], dtype=float)
        self.weights = weights / weights.sum()
        if self.method == "rank":
            self.quantile_levels = np.linspace(0, 1, min(len(train), _MAX_QUANTILE_COUNT))
            self.quantiles = np.sort(inputs, axis=0)[(self.quantile_levels * (len(train) - 1)).round().astype(int)]

    def compute_weights(self, inputs: Array, train: Rows) -> Array:
        # Under time folds a member that lags a trend keeps lagging, and a prior weight would add its bias.
        prior_row_count = 0 if self.setup.in_time_order else self.params["caution"]
        return self.optimise_metric(inputs, train, fit_convex_weights(inputs, train, self.objective, prior_row_count))

    def predict(self, x: Array, iteration: int) -> Array:
        inputs, objective = self.split_members(x), self.objective
        match self.method:
            case "median":
                return objective.normalise_probabilities(np.median(inputs, axis=1))
            case "hard_vote":
                votes = [objective.compute_votes(member) for member in inputs.transpose(1, 0, 2)]
                return combine_predictions(np.stack(votes, axis=1), self.weights)
            case "rank":
                columns = [self._average_ranks(inputs, column) for column in range(objective.width)]
                return objective.normalise_probabilities(np.column_stack(columns))
            case "geometric" if objective.class_count:
                return objective.invert_link(combine_predictions(objective.apply_link(inputs), self.weights))
            case "geometric":
                # A row with a value of 0 or less has no geometric mean, and gets the arithmetic mean.
                geometric_means = np.exp(combine_predictions(np.log(np.maximum(inputs, 1e-300)), self.weights))
                return np.where((inputs > 0).all(axis=1), geometric_means, combine_predictions(inputs, self.weights))
        return combine_predictions(inputs, self.weights)

    def _average_ranks(self, inputs: Array, column: int) -> Array:
        """Return the mean rank among the training rows, mapped back to the members' scale to suit any metric."""
        quantiles, levels = self.quantiles[:, :, column], self.quantile_levels
        ranks = [  # Interpolating from both ends gives tied values their middle rank.
            (np.interp(values, points, levels) + np.interp(-values, -points[::-1], levels[::-1])) / 2
            for values, points in zip(inputs[:, :, column].T, quantiles.T, strict=True)
        ]
        return np.asarray(np.interp(self.weights @ np.array(ranks), levels, quantiles @ self.weights))


class Cascade(Combiner):
    """Predicts each row with the first member whose confidence reaches its threshold."""

    role = "cascade"

    def fit(self, train: Rows, stopping: EarlyStopping) -> None:
        inputs = self.split_members(train.x)
        self.weights = np.bincount(self._find_deciding_members(inputs), minlength=inputs.shape[1]) / len(train)

    def predict(self, x: Array, iteration: int) -> Array:
        inputs = self.split_members(x)
        return np.asarray(inputs[np.arange(len(x)), self._find_deciding_members(inputs)])

    def _find_deciding_members(self, inputs: Array) -> Array:
        confidences = [self.objective.expand_probabilities(member).max(axis=1) for member in inputs.transpose(1, 0, 2)]
        return find_first_confident(confidences, self.params["thresholds"])


def find_first_confident(confidences: list[Array], thresholds: list[float]) -> Array:
    """Return, per row, the index of the first member to reach its threshold. The last member has no threshold."""
    return np.asarray((np.column_stack(confidences) >= [*thresholds, -np.inf]).argmax(axis=1))
