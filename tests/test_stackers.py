"""Hill climbing and the fitted blend optimise the competition's metric, where held-out rows show that it helps."""

import numpy as np
import pytest

from stackyard.metrics.catalog import build_custom_metric, find_metric
from stackyard.metrics.decisions import Decider
from stackyard.metrics.evaluation import describe_metric, score_answers
from stackyard.metrics.kinds import MetricInput, TaskKind
from stackyard.metrics.survival import compute_risk_scores, encode_outcomes
from stackyard.metrics.task import Task
from stackyard.models.base import EarlyStopping, LearnerConfig, Rows
from stackyard.models.stackers import Blend, HillClimb
from stackyard.validation.scoring import compute_paired_interval

ROW_COUNT = 2000
FOLD_COUNT = 4
LEARNERS = {"hill": (HillClimb, {"steps": 25}), "blend": (Blend, {"method": "fitted", "caution": 1000})}


def compute_balanced_log_loss(y_true, y_pred):
    return -(np.log(y_pred[y_true == 1]).mean() + np.log(1 - y_pred[y_true == 0]).mean()) / 2


def compute_asymmetric_error(y_true, y_pred):
    return np.mean(np.maximum(9 * (y_true - y_pred), y_pred - y_true))


CUSTOM_METRICS = {
    "balanced": build_custom_metric("balanced", {"_target_": ""}, "probabilities", False),
    "asymmetric": build_custom_metric("asymmetric", {"_target_": ""}, "numbers", False),
}
CUSTOM_FUNCTIONS = {"balanced": compute_balanced_log_loss, "asymmetric": compute_asymmetric_error}


def make_problem(name, seed):
    """Return a decider, its spec, and rows whose first member is the most accurate but is badly calibrated."""
    rng, metric = np.random.default_rng(seed), CUSTOM_METRICS.get(name) or find_metric(name)
    latent = rng.normal(size=ROW_COUNT)
    margins = latent[:, None] + rng.normal(size=(ROW_COUNT, 3)) * [0.05, 1.0, 1.2]
    metric_column = np.arange(ROW_COUNT) % 100 if metric.is_grouped else None
    if metric.input_kind == MetricInput.ORDERED:
        task = Task(TaskKind.ORDERED, ("y",), (tuple("0123"),))
        y = np.searchsorted([-1, 0, 1], latent + rng.normal(0, 0.5, ROW_COUNT))
        x = 1.5 + margins * [1, 0.4, 0.4] + [0.8, 0, 0]
    elif metric.input_kind == MetricInput.NUMBERS:
        task = Task(TaskKind.NUMBERS, ("y",), ())
        y, x = 8 + latent + rng.normal(0, 0.7, ROW_COUNT), 8 + margins * [1, 0.5, 0.4] + [1.2, 0, 0]
        if metric.is_survival:
            metric_column = encode_outcomes(np.exp(-y), rng.random(ROW_COUNT) < 0.7)
            y, x = compute_risk_scores(metric_column), (x - 8) / 4
    else:
        task = Task(TaskKind.CLASSES, ("y",), (("0", "1"),))
        y = 2 * latent - 3 + rng.logistic(size=ROW_COUNT) > 0
        x = 1 / (1 + np.exp(-margins * [2, 0.9, 0.7] + [1, 2.4, 2.3]))
    spec = describe_metric(task, metric)
    if name in CUSTOM_FUNCTIONS:
        spec["custom"]["function"] = CUSTOM_FUNCTIONS[name]
        metric = build_custom_metric(name, **spec["custom"])
    return Decider(task, metric), spec, Rows(x, y.astype(float), metric_column=metric_column)


def fit_stacker(stacker, decider, train, **params):
    learner_class, defaults = LEARNERS[stacker]
    config = LearnerConfig(decider.task.get_objective(decider.metric.loss), 0, 1, "cpu", [])
    learner = learner_class(config, **defaults, **params)
    learner.fit(train, EarlyStopping([]))
    return learner


def compute_fold_losses(name, seed, stacker, uses_metric):
    """Return folds × candidates of the metric as a loss. The candidates are the stacker, and then its inputs."""
    decider, spec, rows = make_problem(name, seed)
    losses = []
    for fold in range(FOLD_COUNT):
        is_validation = np.arange(ROW_COUNT) % FOLD_COUNT == fold
        train, validation = (rows.select_rows(np.flatnonzero(mask)) for mask in (~is_validation, is_validation))
        learner = fit_stacker(stacker, decider, train, metric=spec if uses_metric else None)
        for weights in (learner.weights, *np.eye(3)):
            decision = decider.fit(train.y[:, None], train.x @ weights[:, None], None)
            answers = decider.compute_answers(decision, validation.x @ weights[:, None])
            losses.append(score_answers(decider, validation.y[:, None], answers, None, validation.metric_column))
    return decider.metric.sign * np.reshape(losses, (FOLD_COUNT, -1))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "name",
    [
        *CUSTOM_METRICS,
        *("auc", "brier", "accuracy", "balanced_accuracy", "f1", "mcc", "qwk", "smape", "medae", "spearman"),
        *("normalized_gini", "group_spearman", "group_ndcg5", "concordance"),
    ],
)
def test_hill_climbing_is_not_worse_than_its_best_input_by_more_than_fold_noise(name, seed):
    losses = compute_fold_losses(name, seed, "hill", uses_metric=True)
    best_input = 1 + losses[:, 1:].mean(axis=0).argmin()
    excess_loss, half_width = compute_paired_interval(losses[:, 0] - losses[:, best_input])
    assert excess_loss <= half_width + 1e-12


@pytest.mark.parametrize("stacker", LEARNERS)
@pytest.mark.parametrize("name", [*CUSTOM_METRICS, "auc", "normalized_gini"])
def test_metric_beats_the_surrogate_loss_where_they_disagree(name, stacker):
    direct, surrogate = (compute_fold_losses(name, 0, stacker, uses_metric)[:, 0] for uses_metric in (True, False))
    assert (direct < surrogate).all()


def test_surrogate_weights_are_mostly_retained_where_the_metric_adds_only_noise():
    decider, spec, _ = make_problem("auc", 0)
    retained_count = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        latent = rng.normal(size=500)
        x = 1 / (1 + np.exp(-latent[:, None] - rng.normal(0, 0.5, (500, 6))))
        train = Rows(x, (latent + rng.logistic(size=500) > 0).astype(float))
        direct, surrogate = (fit_stacker("hill", decider, train, metric=value) for value in (spec, None))
        retained_count += np.array_equal(direct.weights, surrogate.weights)
    assert retained_count >= 18
