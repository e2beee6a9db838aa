"""Naive Bayes and linear models on sparse terms. Early stopping selects their penalty and calibrates their scores."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np
from scipy import sparse, special

from stackyard.arrays import Array
from stackyard.features.step import Matrix
from stackyard.models.base import EarlyStopping, Learner, Rows
from stackyard.models.ridge import LinearModel, solve_jointly, solve_sparse_path

_TARGET_BIN_COUNT = 8


class CalibratedLinearLearner(Learner):
    """Each iteration is a pair of a penalty, `alpha` times an element of `path`, and one of the score `SCALES`."""

    SCALES: Array

    def fit(self, train: Rows, stopping: EarlyStopping) -> None:
        self.target_mean = float(np.average(train.y, weights=train.sample_weight))
        self.models: dict[int, LinearModel] = {}
        penalties = [self.params["alpha"] * factor for factor in self.params["path"]]
        scale_count = len(self.SCALES)
        if not stopping.halves:
            stopping.last_iteration = stopping.limit or scale_count // 2 + 1
            index = (stopping.last_iteration - 1) // scale_count
            self.models[index] = next(self.iter_models(train, [penalties[index]]))
            return
        for index, model in enumerate(self.iter_models(train, penalties)):
            self.models[index] = model
            half_scores = [_compute_scores(model, half.x) for half in stopping.halves]
            for iteration, scale in enumerate(self.SCALES, index * scale_count + 1):
                predictions = [self.calibrate_scores(scores, scale) for scores in half_scores]
                should_continue = stopping.evaluate_predictions(iteration, self.objective, predictions, scale_count)
            if not should_continue:
                break

    @abstractmethod
    def iter_models(self, train: Rows, penalties: list[float]) -> Iterator[LinearModel]: ...

    @abstractmethod
    def calibrate_scores(self, scores: Array, scale: float) -> Array: ...

    def predict(self, x: Matrix, iteration: int) -> Array:
        penalty_index, scale_index = divmod(iteration - 1, len(self.SCALES))
        return self.calibrate_scores(_compute_scores(self.models[penalty_index], x), self.SCALES[scale_index])

    def truncate_to_iteration(self, iteration: int) -> None:
        index = (iteration - 1) // len(self.SCALES)
        self.models = {index: self.models[index]}


def _compute_scores(model: LinearModel, x: Matrix) -> Array:
    coefficients, intercepts = model
    return np.asarray(x @ coefficients + intercepts, dtype=float)


def _sum_by_class(train: Rows, classes: Array, class_count: int) -> tuple[Array, Array]:
    """Return the weighted total of each term in each class, and the total weight of each class."""
    indicators = np.zeros((len(train), class_count), np.float32)
    indicators[np.arange(len(train)), classes] = 1 if train.sample_weight is None else train.sample_weight
    return np.asarray(train.x.T @ indicators), indicators.sum(axis=0)


class NaiveBayes(CalibratedLinearLearner):
    """Multinomial naive Bayes. A numeric target is binned, and the prediction is the expectation over the bins."""

    SCALES = 2.0 ** np.arange(-4, 1.6, 0.25)

    def iter_models(self, train: Rows, penalties: list[float]) -> Iterator[LinearModel]:
        classes = train.y.astype(int)
        if not self.objective.class_count:
            edges = np.unique(np.quantile(train.y, np.linspace(0, 1, _TARGET_BIN_COUNT + 1)[1:-1]))
            classes = np.unique(np.searchsorted(edges, train.y), return_inverse=True)[1]
            self.bin_means = np.bincount(classes, train.y) / np.bincount(classes)
        term_totals, class_weights = _sum_by_class(train, classes, classes.max() + 1)
        self.log_prior = np.log(class_weights / class_weights.sum())
        for penalty in penalties:
            smoothed = term_totals + np.float32(penalty)
            log_probabilities = np.log(smoothed / smoothed.sum(axis=0, dtype=float).astype(np.float32))
            yield log_probabilities - log_probabilities.mean(axis=1, keepdims=True), np.zeros(1)

    def calibrate_scores(self, scores: Array, scale: float) -> Array:
        probabilities: Array = special.softmax(scores * scale + self.log_prior, axis=1)
        if self.objective.class_count:
            return probabilities[:, -self.objective.width :]
        return np.asarray(probabilities @ self.bin_means[:, None])


class SparseLinear(CalibratedLinearLearner):
    """A one-vs-rest linear SVM for classes, and ridge regression for a numeric target.

    With `bayes`, each term is first scaled by its log-count ratio between the class, or the rows above the target's
    mean, and the other rows (Wang and Manning, 2012).
    """

    SCALES = 2.0 ** np.arange(-1, 3.1, 0.2)

    def iter_models(self, train: Rows, penalties: list[float]) -> Iterator[LinearModel]:
        if self.objective.class_count:
            return self._iter_svms(train, penalties)
        return self._iter_ridges(train, penalties)

    def _iter_svms(self, train: Rows, penalties: list[float]) -> Iterator[LinearModel]:
        from sklearn.svm import LinearSVC

        x = sparse.csr_matrix(train.x, dtype=float)
        for penalty in penalties:
            coefficients, intercepts = [], []
            for labels in self.objective.encode_target(train.y).T.astype(int):
                scaled, ratios = self._scale_terms(x, train, labels)
                svm = LinearSVC(C=1 / penalty, dual=True, tol=0.1, max_iter=30, random_state=0)
                svm.fit(scaled, labels, train.sample_weight)
                coefficients.append(svm.coef_[0] * ratios)
                intercepts.append(svm.intercept_[0])
            yield np.column_stack(coefficients).astype(np.float32), np.array(intercepts)

    def _iter_ridges(self, train: Rows, penalties: list[float]) -> Iterator[LinearModel]:
        ratios = np.ones(1)
        if self.params["bayes"]:  # The scaling depends on the target, so the targets cannot share a solve.
            labels = (train.y > self.target_mean).astype(int)
            scaled, ratios = self._scale_terms(sparse.csr_matrix(train.x), train, labels)
            train = Rows(scaled, train.y, train.sample_weight)
        doubled = [2 * penalty for penalty in penalties]
        models = solve_jointly(train, "ridge", lambda y: solve_sparse_path(train.x, y, train.sample_weight, doubled))
        for coefficients, intercept in models:
            yield (coefficients * ratios[:, None]).astype(np.float32), intercept

    def _scale_terms(self, x: Matrix, train: Rows, labels: Array) -> tuple[Matrix, Array]:
        """Return `x` scaled by the absolute log-count ratios of the binary `labels`, and those ratios."""
        if not self.params["bayes"]:
            return x, np.ones(1)
        negative, positive = _sum_by_class(train, labels, 2)[0].T + 0.1
        ratios = np.abs(np.log(positive / positive.sum() * negative.sum() / negative))
        ratios /= np.sqrt(np.mean(ratios[x.indices[:100_000]] ** 2)) or 1
        return sparse.csr_matrix((x.data * ratios[x.indices], x.indices, x.indptr), x.shape), ratios

    def calibrate_scores(self, scores: Array, scale: float) -> Array:
        if self.objective.class_count:
            return self.objective.invert_link(scores * scale)
        return np.asarray(self.target_mean + (scores - self.target_mean) * (scale / 2) ** 0.5)
