"""The form of one model's prediction for one target, and the smooth loss that the model minimises."""

from dataclasses import dataclass

import numpy as np

from stackyard.arrays import Array

SMALLEST_PROBABILITY = 1e-6


def compute_safe_scale(values: Array) -> tuple[float, float]:
    """Return a centre and a scale that bring `values` into the range that single precision and the libraries'
    tolerances assume. For values in that range they are 0 and 1, so parameters in the target's units stay valid."""
    mean, deviation = float(values.mean()), float(values.std()) or 1.0
    if abs(mean) > 100 * deviation:
        return mean, deviation
    if 0.1 <= deviation <= 1e6:
        return 0.0, 1.0
    return 0.0, deviation


@dataclass(frozen=True)
class Objective:
    class_count: int  # 0 for regression
    loss: str  # log, squared, absolute or quantile:FRACTION

    @property
    def quantile(self) -> float | None:
        """The quantile that minimises the loss, or None if the mean does."""
        if self.loss == "absolute":
            return 0.5
        return float(self.loss.partition(":")[2] or 0) or None

    @property
    def width(self) -> int:
        """The number of columns in a prediction. Two classes need one: the probability of the second."""
        return self.class_count if self.class_count > 2 else 1

    def compute_error_losses(self, errors: Array) -> Array:
        """Return the loss of each error, where an error is the prediction minus the target."""
        if self.quantile is None:
            return errors**2
        return np.abs(errors) + (1 - 2 * self.quantile) * errors

    def apply_link(self, predictions: Array) -> Array:
        """Convert probabilities to logits or log-probabilities, the scale on which models are additive."""
        if not self.class_count:
            return predictions
        clipped = np.clip(predictions, SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)
        if self.class_count == 2:
            return np.log(clipped / (1 - clipped))
        return np.log(clipped)

    def invert_link(self, margins: Array) -> Array:
        if not self.class_count:
            return margins
        if self.class_count == 2:
            return 1 / (1 + np.exp(-np.clip(margins, -60, 60)))
        odds = np.exp(margins - margins.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def encode_target(self, y: Array) -> Array:
        """Return the perfect prediction of `y`."""
        if self.class_count > 2:
            return (y[:, None] == np.arange(self.class_count)).astype(np.float32)
        return y[:, None]

    def expand_probabilities(self, predictions: Array) -> Array:
        """Return `predictions` with a column per class."""
        if self.class_count == 2:
            return np.hstack([1 - predictions, predictions])
        return predictions

    def compute_votes(self, predictions: Array) -> Array:
        """Return predictions that give probability 1 to the most probable class."""
        return self.encode_target(self.expand_probabilities(predictions).argmax(axis=1)).astype(float)

    def normalise_probabilities(self, predictions: Array) -> Array:
        if self.class_count <= 2:
            return predictions
        clipped = np.maximum(predictions, 1e-15)
        return clipped / clipped.sum(axis=1, keepdims=True)

    def compute_row_losses(self, y: Array, predictions: Array) -> Array:
        if self.loss == "log":
            likelihoods = self.expand_probabilities(predictions)[np.arange(len(y)), y.astype(int)]
            return -np.log(np.maximum(likelihoods, SMALLEST_PROBABILITY))
        return np.sum(self.compute_error_losses(predictions - self.encode_target(y)), axis=1)

    def compute_mean_loss(self, y: Array, predictions: Array, sample_weight: Array | None = None) -> float:
        return float(np.average(self.compute_row_losses(y, predictions), weights=sample_weight))
