"""Ridge regression for several penalties and several targets at once."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from stackyard.arrays import Array
from stackyard.features.step import Matrix
from stackyard.models.base import Rows

type LinearModel = tuple[Array, Array]  # coefficients (columns × outputs) and intercepts


def compute_for_all_targets[T](train: Rows, key: str, compute: Callable[[], T]) -> T:
    """Return `compute()`, which is called only for the first target of a multi-target fit."""
    joint = train.joint
    if joint is None:
        return compute()
    if key not in joint.cache:
        joint.cache[key] = compute()
    result: T = joint.cache[key]
    return result


def solve_jointly(train: Rows, key: str, solve: Callable[[Array], list[LinearModel]]) -> list[LinearModel]:
    """Return the models of `train.y`. `solve(y)` fits all columns of `y`, and is called once for all targets."""
    joint = train.joint
    if joint is None:
        return solve(train.y[:, None])
    # A ridge solution is linear in the target, so each target rescales the solution for its standardised column.
    models = compute_for_all_targets(train, key, lambda: solve(standardise_columns(joint.y)))
    scale, offset = train.y.std(), train.y.mean()
    return [
        (scale * coefficients[:, [joint.index]], scale * intercepts[[joint.index]] + offset)
        for coefficients, intercepts in models
    ]


def standardise_columns(y: Array) -> Array:
    deviations = y.std(axis=0)
    return np.asarray((y - y.mean(axis=0)) / np.where(deviations > 0, deviations, 1))


def solve_sparse_path(
    x: Matrix,
    y: Array,
    sample_weight: Array | None,
    penalties: Sequence[float],
    tolerance: float = 1e-2,
    max_iter: int = 40,
) -> list[LinearModel]:
    """Return the ridge regression of all columns of `y` on the sparse `x`, for each of `penalties`.

    Multi-shift conjugate gradients (Jegerlehner, 1996) solve the dual problems (K + penalty × I) a = y for all
    penalties from one sequence of products with the kernel K, each of which takes one pass over `x` and its transpose.
    """
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    root_weights, shares = np.sqrt(weights)[:, None], weights / weights.sum()
    x = sparse.csr_matrix(x, dtype=np.result_type(x.dtype, np.float32))
    y_means = shares @ y

    def compute_coefficients(dual: Array) -> Array:
        weighted = root_weights * dual
        centred = weighted - np.outer(shares, weighted.sum(axis=0))  # This centres the columns of `x`.
        return np.asarray(x.T @ centred.astype(x.dtype))

    def multiply_by_kernel(dual: Array) -> Array:
        predictions = (x @ compute_coefficients(dual)).astype(float)
        return np.asarray(root_weights * (predictions - shares @ predictions))

    duals = _solve_shifted_systems(multiply_by_kernel, root_weights * (y - y_means), penalties, tolerance, max_iter)
    solutions = map(compute_coefficients, duals)
    return [(coefficients, y_means - shares @ (x @ coefficients)) for coefficients in solutions]


def _solve_shifted_systems(
    multiply: Callable[[Array], Array], right_side: Array, shifts: Sequence[float], tolerance: float, max_iter: int
) -> Array:
    """Return shifts × rows × columns: the solutions of `multiply(a) + shift × a = right_side`."""
    tiny, min_shift = 1e-300, min(shifts)
    offsets = np.array(shifts)[:, None, None] - min_shift
    residual, direction = right_side.copy(), right_side.copy()
    squared_norm = (residual**2).sum(axis=0)
    threshold = tolerance**2 * squared_norm
    solutions = np.zeros((len(shifts), *right_side.shape))
    directions = solutions + right_side
    # Each system's residual is `factors` times that of the smallest shift. `ratios` is its change in one iteration.
    factors, ratios = np.ones((2, len(shifts), 1, right_side.shape[1]))
    previous_step, momentum = np.ones(len(squared_norm)), np.zeros(len(squared_norm))
    for _ in range(max_iter):
        if (squared_norm <= threshold).all():
            break
        product = multiply(direction) + min_shift * direction
        step = (squared_norm + tiny) / ((direction * product).sum(axis=0) + tiny)
        ratios = 1 / (1 + offsets * step + step * momentum / previous_step * (1 - ratios))
        factors = factors * ratios
        solutions += step * ratios * directions
        residual -= step * product
        previous_norm, squared_norm = squared_norm, (residual**2).sum(axis=0)
        previous_step, momentum = step, squared_norm / (previous_norm + tiny)
        direction = residual + momentum * direction
        directions = factors * residual + momentum * ratios**2 * directions
    return solutions
