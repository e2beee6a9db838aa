"""Fits one weight per member, shared by all classes, by Newton's method."""

import numpy as np

from stackyard.arrays import Array
from stackyard.metrics.functions import fill_weights
from stackyard.metrics.objective import Objective

_BLOCK_CELLS = 2**16  # A block of the inputs stays in the processor's cache.
_MAX_ITERATIONS = 30
_STEP_SIZES = (1, 0.5, 0.2, 0.05)
_TOLERANCE = 1e-6


def combine_predictions(inputs: Array, weights: Array) -> Array:
    """Return the weighted sum over the members of `inputs`, which is rows × members × width."""
    if inputs.shape[2] == 1:
        return np.asarray(inputs[:, :, 0] @ weights)[:, None]
    return np.asarray(weights @ inputs)


def fit_weights(
    inputs: Array,
    y: Array,
    sample_weight: Array | None,
    objective: Objective,
    alpha: float,
    nonnegative: bool,
    convex: bool = False,
) -> tuple[Array, float]:
    """Return the weights and the intercept for `inputs`, which is rows × members × width on the link scale.

    `alpha` is the strength of an L2 penalty towards equal weights. With `convex` the weights are non-negative and sum
    to one, and the intercept is 0: under time folds a freer fit would extrapolate the bias of the past.
    """
    row_count, member_count, width = inputs.shape
    row_weights = fill_weights(sample_weight, row_count)
    row_weights = row_weights / row_weights.mean()
    equal_weights = np.full(member_count, 1 / member_count)
    has_intercept = width == 1 and not convex
    centre, scale, typical_loss = 0.0, 1.0, 1.0
    if not objective.class_count:
        centre, scale = float(np.mean(y)), float(np.std(y)) or 1.0
        inputs, y = (inputs - centre) / scale, (y - centre) / scale
        typical_loss = _estimate_typical_loss(inputs, y, row_weights, objective)
    penalty = alpha * typical_loss  # Then `alpha` means the same on any scale.
    loss_factor = 0.5 if objective.loss == "squared" else 1.0
    # With the rows on the last axis, sums over members and classes are vectorised along the rows.
    columns = np.ascontiguousarray(inputs.transpose(1, 2, 0))
    encoded_target = np.ascontiguousarray(objective.encode_target(y).T)

    def evaluate_weights(weights: Array, bias: float) -> tuple[float, Array]:
        predictions = objective.invert_link(np.tensordot(weights, columns, 1).T + bias)
        loss = loss_factor * objective.compute_row_losses(y, predictions) @ row_weights
        return float(loss + penalty / 2 * np.sum((weights - equal_weights) ** 2)), predictions.T

    weights, bias = equal_weights, 0.0
    best_loss, predictions = evaluate_weights(weights, bias)
    for _ in range(_MAX_ITERATIONS):
        slopes, curvatures = _compute_cell_derivatives(predictions, encoded_target, objective, typical_loss)
        hessian, gradient, means = _sum_derivatives(columns, slopes, curvatures, row_weights, has_intercept)
        hessian += np.eye(member_count) * (penalty + 1e-10 * np.trace(hessian) + 1e-12)
        gradient += penalty * (weights - equal_weights)
        direction = _solve_quadratic(hessian, hessian @ weights - gradient, nonnegative, convex) - weights
        bias_direction = 0.0
        if has_intercept:
            bias_step = slopes[0] @ row_weights / max(curvatures[0] @ row_weights, 1e-12)
            bias_direction = -float(bias_step + means @ direction)
        for step in _STEP_SIZES:
            loss, predictions = evaluate_weights(weights + step * direction, bias + step * bias_direction)
            if loss < best_loss:
                break
        else:
            break
        weights, bias = weights + step * direction, bias + step * bias_direction
        if best_loss - loss < _TOLERANCE * loss:
            break
        best_loss = loss
    return weights, bias * scale + centre * (1 - weights.sum())


def _estimate_typical_loss(inputs: Array, y: Array, row_weights: Array, objective: Objective) -> float:
    """Return the lowest loss of the members and of their mean, which one member's outliers can spoil."""
    rows = slice(None, None, -(-len(y) // 5_000))
    candidates = [inputs[rows].mean(axis=1), *inputs[rows].transpose(1, 0, 2)]
    return max(min(objective.compute_mean_loss(y[rows], y_pred, row_weights[rows]) for y_pred in candidates), 1e-12)


def _compute_cell_derivatives(
    predictions: Array, encoded_target: Array, objective: Objective, typical_loss: float
) -> tuple[Array, Array]:
    """Return the first and second derivatives of the loss by the margins. All arrays are width × rows."""
    errors = predictions - encoded_target
    if objective.class_count > 2:
        return errors, predictions  # `_sum_derivatives` adds the cross terms of the softmax.
    if objective.class_count:
        return errors, predictions * (1 - predictions)
    if objective.quantile:  # iteratively reweighted least squares
        curvatures = 1 / np.maximum(np.abs(errors), 0.05 * typical_loss)
        return errors * curvatures + 1 - 2 * objective.quantile, curvatures
    return errors, np.ones_like(errors)


def _sum_derivatives(
    columns: Array, slopes: Array, curvatures: Array, row_weights: Array, has_intercept: bool
) -> tuple[Array, Array, Array]:
    """Return the Hessian and the gradient by the weights, and the member means on which `columns` was centred.

    Centring eliminates the intercept, or the softmax's invariance to a shift, from the linear system.
    """
    member_count, width, row_count = columns.shape
    cell_weights = curvatures * row_weights
    means = np.zeros(member_count)
    if has_intercept:
        means = columns[:, 0] @ cell_weights[0] / max(cell_weights.sum(), 1e-12)
    hessian, gradient = np.zeros((member_count, member_count)), np.zeros(member_count)
    block_size = max(_BLOCK_CELLS // (member_count * width), 256)
    for start in range(0, row_count, block_size):
        rows = slice(start, start + block_size)
        centres = means[:, None]
        if width > 1:
            centres = np.einsum("mwr,wr->mr", columns[:, :, rows], curvatures[:, rows])
        block = (columns[:, :, rows] - centres[:, None]).reshape(member_count, -1)
        gradient += block @ (slopes[:, rows] * row_weights[rows]).ravel()
        block *= np.sqrt(cell_weights[:, rows]).ravel()
        hessian += block @ block.T
    return hessian, gradient, means


def _solve_quadratic(hessian: Array, linear_term: Array, nonnegative: bool, convex: bool) -> Array:
    """Return the `w` that minimises `w @ hessian @ w / 2 - linear_term @ w` under the constraints."""
    if convex:
        sum_penalty = 1e3 * np.trace(hessian)  # on the squared distance of the weights' sum from one
        weights = _solve_quadratic(hessian + sum_penalty, linear_term + sum_penalty, nonnegative=True, convex=False)
        return np.asarray(weights / weights.sum())
    if not nonnegative:
        return np.asarray(np.linalg.solve(hessian, linear_term))
    from scipy.linalg import cholesky, solve_triangular
    from scipy.optimize import nnls

    factor = cholesky(hessian)
    return np.asarray(nnls(factor, solve_triangular(factor, linear_term, trans="T"), maxiter=50 * len(linear_term))[0])
