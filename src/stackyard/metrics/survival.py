"""Right-censored survival targets: the concordance index, and the risk score that models learn."""

import numpy as np

from stackyard.arrays import Array
from stackyard.metrics.functions import fill_weights


def encode_outcomes(times: Array, events: Array) -> Array:
    """Return an integer per row that sorts by time, with events first among equal times. It is even for an event."""
    return np.asarray(2 * np.unique(times, return_inverse=True)[1] + (events == 0))


def compute_risk_scores(outcomes: Array) -> Array:
    """Return the Peto-Prentice score of each row: the estimated fraction of rows that outlive it, minus the fraction
    that it outlives. Its mean is 0 at any censoring time, so a regression on it learns the risk, not the censoring."""
    time_indices, is_event = outcomes // 2, outcomes % 2 == 0
    at_risk_counts = np.bincount(time_indices)[::-1].cumsum()[::-1]
    survival = np.cumprod(1 - np.bincount(time_indices, is_event) / at_risk_counts)  # Kaplan-Meier
    survival_before = np.concatenate([[1], survival[:-1]])
    return np.asarray(survival[time_indices] - 1 + is_event * survival_before[time_indices])


def compute_concordance(outcomes: Array, y_pred: Array, sample_weight: Array | None = None) -> float:
    """Return Harrell's concordance index: among the pairs in which one row has its event before the other row's event
    or censoring, the fraction in which that row has the higher `y_pred`. Ties in `y_pred` count as one half."""
    weight = fill_weights(sample_weight, len(outcomes))
    event_weight = weight * (outcomes % 2 == 0)
    codes = np.unique(outcomes, return_inverse=True)[1]
    totals = np.bincount(codes, weight)
    comparable = event_weight @ (totals.sum() - totals.cumsum())[codes]
    if not event_weight[codes < codes.max()].any():
        return np.nan
    # Ties in `y_pred` are discordant in the first order and concordant in the second.
    orders = np.lexsort((codes, y_pred)), np.lexsort((-codes, y_pred))
    concordant = [_count_inversions(codes[order], weight[order], event_weight[order]) for order in orders]
    return float(np.mean(concordant) / comparable)


def _count_inversions(codes: Array, first_weight: Array, second_weight: Array) -> float:
    """Return the sum of `first_weight[i] * second_weight[j]` over all `i < j` with `codes[i] > codes[j]`.

    Each pair is counted at the highest bit in which its codes differ, which takes O(n log n) vectorised steps.
    """
    codes = codes.astype(np.min_scalar_type(codes.max()))  # NumPy sorts 16-bit integers in linear time.
    total = 0.0
    for bit in range(int(codes.max()).bit_length()):
        prefixes = codes >> bit >> 1
        order = np.argsort(prefixes, kind="stable")
        has_bit = (codes[order] >> bit) % 2 == 1
        running_total = np.concatenate([[0], (first_weight[order] * has_bit).cumsum()])
        sizes = np.bincount(prefixes)
        preceding = running_total[:-1] - np.repeat(running_total[sizes.cumsum() - sizes], sizes)
        total += preceding @ (second_weight[order] * ~has_bit)
    return total
