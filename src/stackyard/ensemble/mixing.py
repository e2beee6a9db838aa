"""A linear stack that is fitted in memory, to measure a member's contribution without storing anything."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stackyard.arrays import Array
from stackyard.members.context import Context
from stackyard.validation.evidence import count_independent_trials


@dataclass(frozen=True)
class LinearStackResult:
    weights: Array  # averaged over the targets
    predictions: Array
    loss: float
    predict: Callable[[list[Array]], Array]  # takes the same members' predictions for any rows


def fit_linear_stack(context: Context, rows: Array, members: list[Array]) -> LinearStackResult:
    """Fit and score a stack of `members`, the predictions for `rows`. One weight per member hardly overfits."""
    from stackyard.models.base import Rows
    from stackyard.models.forecast_weights import fit_forecast_weights
    from stackyard.models.weights import combine_predictions, fit_weights

    data, loss = context.data, context.metric.loss
    objectives = [data.task.get_objective(loss, index) for index in range(len(data.task.targets))]

    def stack_inputs(predictions: list[Array]) -> list[Array]:
        return [
            objectives[index].apply_link(np.stack([member[:, columns] for member in predictions], axis=1))
            for index, columns in data.task.iter_target_slices()
        ]

    def combine_inputs(inputs: list[Array]) -> Array:
        return np.hstack(
            [
                objective.invert_link(combine_predictions(x, weights) + bias)
                for objective, x, (weights, bias) in zip(objectives, inputs, fits, strict=True)
            ]
        )

    def fit_target(index: int, x: Array) -> tuple[Array, float]:
        train, objective = Rows(x, data.y[rows, index], data.get_sample_weight(rows)), objectives[index]

        def fit(inputs: Array) -> tuple[Array, float]:
            is_convex = context.folds.is_time_ordered
            return fit_weights(inputs, train.y, train.sample_weight, objective, 1.0, nonnegative=True, convex=is_convex)

        if trial_count is None:
            return fit(x)
        predictions = objective.invert_link(x.reshape(-1, objective.width)).reshape(x.shape)
        return fit_forecast_weights(predictions, train, objective, trial_count, lambda mask: fit(x[:, mask])[0]), 0.0

    trial_count = count_independent_trials(data, context.folds, rows, members)
    training_inputs = stack_inputs(members)
    fits = [fit_target(index, x) for index, x in enumerate(training_inputs)]
    stacked = combine_inputs(training_inputs)
    return LinearStackResult(
        np.mean([weights for weights, _ in fits], axis=0),
        stacked,
        data.compute_mean_loss(rows, stacked, loss),
        lambda predictions: combine_inputs(stack_inputs(predictions)),
    )


def sample_rows(context: Context, first_fold: int, cells: int) -> Array:
    """Return evenly spaced validation rows from `first_fold` on, with about `cells` predicted values per member."""
    rows = np.flatnonzero(context.folds.assignment[0] >= first_fold)
    return rows[:: -(-len(rows) * len(context.data.task.outputs) // cells)]
