"""Sample weights that make the log loss of every fit equal to a class-balanced metric."""

from stackyard.arrays import Array
from stackyard.metrics.catalog import Metric
from stackyard.metrics.functions import balance_weights


def apply_class_weights(metric: Metric, y: Array, sample_weight: Array | None) -> Array | None:
    """Return `sample_weight`, scaled so that all classes have the same total if `metric` is balanced.

    One weight per row cannot balance several targets, so for those only the stackers follow the metric.
    """
    if not metric.is_balanced or y.shape[1] > 1:
        return sample_weight
    return balance_weights(y[:, 0].astype(int), sample_weight)
