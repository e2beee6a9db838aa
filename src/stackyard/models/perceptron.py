"""A multilayer perceptron on NumPy's matrix products.

scikit-learn's has no learning-rate schedule for Adam, no input noise, no absolute loss, and stops only on rows that it
removes from the training set.
"""

from itertools import pairwise

import numpy as np

from stackyard.arrays import Array
from stackyard.models.base import EarlyStopping, LearnerConfig, Rows, Snapshots

type Layers = list[tuple[Array, Array]]  # the weights and the biases


class Perceptron(Snapshots):
    def __init__(
        self,
        setup: LearnerConfig,
        width: int,
        depth: int,
        epochs: int,
        learning_rate: float,
        weight_decay: float,
        noise: float,
        batch_size: int,
        patience: int | None,
    ) -> None:
        super().__init__(setup)
        self.hidden = [width] * depth
        self.epochs = epochs
        self.batch_size = batch_size
        self.patience = patience
        self.learning_rate, self.weight_decay, self.noise = learning_rate, weight_decay, noise

    def fit(self, train: Rows, stopping: EarlyStopping) -> None:
        generator = np.random.default_rng(self.setup.seed)
        x = np.ascontiguousarray(train.x, dtype=np.float32)
        y_true = self.objective.encode_target(train.y).astype(np.float32)
        weight = None
        if train.sample_weight is not None:
            weight = (train.sample_weight / train.sample_weight.mean()).astype(np.float32)[:, None]
        self.sizes = [x.shape[1], *self.hidden, self.objective.width]
        values = self._initialise_parameters(generator, y_true)
        gradient, average, optimiser = np.zeros_like(values), values.copy(), _Adam(values)
        layers, gradients = self._get_layers(values), self._get_layers(gradient)
        batch = int(np.clip(len(x) // 24, min(32, self.batch_size), self.batch_size))
        batches = max(len(x) // batch, 1)
        # Slices of one noise_pool of noise are far cheaper than fresh draws.
        noise_pool = self.noise * generator.standard_normal((4 * batch + 1024) * x.shape[1], dtype=np.float32)
        for epoch in range(1, stopping.limit_rounds(self.epochs) + 1):
            for rows in np.array_split(generator.permutation(len(x)), batches):
                inputs = x[rows]
                if self.noise:
                    start = generator.integers(len(noise_pool) - inputs.size)
                    inputs += noise_pool[start : start + inputs.size].reshape(inputs.shape)
                self._backpropagate(layers, gradients, inputs, y_true[rows], None if weight is None else weight[rows])
                progress = optimiser.steps / (self.epochs * batches)
                rate = self.learning_rate * min(1, 0.1 + progress * 20) * (1 + np.cos(np.pi * progress)) / 2
                optimiser.apply_gradient(gradient, float(rate), self.weight_decay)
                if optimiser.steps % 4 == 0:  # A moving average over about one epoch reduces the variance.
                    average += (values - average) * min(4 / min(batches, optimiser.steps / 4), 1)
            if not self.record_checkpoint(epoch, average.copy(), stopping, self.patience):
                break

    def _initialise_parameters(self, generator: np.random.Generator, y_true: Array) -> Array:
        values = np.zeros(sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.sizes)), np.float32)
        layers = self._get_layers(values)
        for weights, biases in layers:
            weights[:] = generator.uniform(-1, 1, weights.shape) * np.sqrt(3 / len(weights))
            biases[:] = generator.uniform(-0.1, 0.1, biases.shape)
        layers[-1][0][:] *= 0.3
        layers[-1][1][:] = self.objective.apply_link(y_true.mean(axis=0))
        return values

    def _get_layers(self, values: Array) -> Layers:
        """Return the weights and biases of every layer as views of `values`, which Adam updates as one vector."""
        layers, start = [], 0
        for inputs, outputs in pairwise(self.sizes):
            block = values[start : start + (inputs + 1) * outputs].reshape(inputs + 1, outputs)
            layers.append((block[:-1], block[-1]))
            start += block.size
        return layers

    @staticmethod
    def _compute_activations(layers: Layers, inputs: Array) -> list[Array]:
        activations = [inputs]
        for index, (weights, biases) in enumerate(layers, 1):
            outputs = activations[-1] @ weights
            outputs += biases
            if index < len(layers):
                outputs *= outputs > 0
            activations.append(outputs)
        return activations

    def _backpropagate(
        self, layers: Layers, gradients: Layers, inputs: Array, y_true: Array, weight: Array | None
    ) -> None:
        activations = self._compute_activations(layers, inputs)
        error = self.objective.invert_link(activations.pop()) - y_true
        if self.objective.quantile:
            error = np.clip(error * 30, -1, 1) + (1 - 2 * self.objective.quantile)
        if weight is not None:
            error = error * weight
        error = error / len(inputs)
        for index in reversed(range(len(layers))):
            np.matmul(activations[index].T, error, out=gradients[index][0])
            np.matmul(np.ones(len(error), np.float32), error, out=gradients[index][1])
            if index:
                error = np.dot(error, layers[index][0].T)
                error *= activations[index] > 0

    def predict(self, x: Array, iteration: int) -> Array:
        layers = self._get_layers(self.snapshots[iteration])
        blocks = [
            self._compute_activations(layers, np.asarray(x[start : start + 1024], np.float32))[-1]
            for start in range(0, len(x), 1024)
        ]
        return self.objective.invert_link(np.vstack(blocks).astype(float))


class _Adam:
    """AdamW, in place."""

    def __init__(self, values: Array) -> None:
        self.values, self.steps = values, 0
        self.first, self.second, self.scratch = (np.zeros_like(values) for _ in range(3))

    def apply_gradient(self, gradient: Array, rate: float, decay: float) -> None:
        self.steps += 1
        gradient += 1e-12  # Keeps a dead unit's moments from becoming denormal numbers, which are slow.
        self.first *= 0.9
        self.first += gradient
        self.second *= 0.99
        self.second += np.square(gradient, out=self.scratch)
        np.sqrt(self.second, out=self.scratch)
        self.scratch += 1e-7
        np.divide(self.first, self.scratch, out=self.scratch)
        # The moments are stored as plain sums. Their factors, 0.1 and the root of 0.01, cancel.
        self.scratch *= rate * (1 - 0.99**self.steps) ** 0.5 / (1 - 0.9**self.steps)
        self.values *= 1 - rate * decay
        self.values -= self.scratch
