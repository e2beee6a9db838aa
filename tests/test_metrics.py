"""Each metric against its definition or an independent implementation, and decisions on held-out rows."""

import itertools
import json

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from stackyard import UserError
from stackyard.digest import hash_values
from stackyard.metrics.balancing import apply_class_weights
from stackyard.metrics.catalog import METRICS, find_metric
from stackyard.metrics.decisions import Decider
from stackyard.metrics.kinds import TaskKind
from stackyard.metrics.survival import compute_risk_scores, encode_outcomes
from stackyard.metrics.task import Task
from stackyard.validation.scoring import compute_paired_interval


def compute_mean(values, w):
    return np.sum(values * w) / np.sum(w)


def compute_auc(y, p, w):
    return compute_mean((np.sign(p[y == 1, None] - p[y == 0]) + 1) / 2, np.outer(w[y == 1], w[y == 0]))


def compute_one_vs_one_auc(y, p, w):
    pairs = [(first, np.isin(y, [first, second])) for first, second in itertools.permutations(range(5), 2)]
    return np.mean([compute_auc(y[rows] == label, p[rows, label], w[rows]) for label, rows in pairs])


def compute_average_precision(y, p, w):
    return compute_mean(np.array([compute_mean(y[p >= cut], w[p >= cut]) for cut in p[y == 1]]), w[y == 1])


def compute_f1(y, p, w, label=1):
    return 2 * w[(y == label) & (p == label)].sum() / (w[y == label].sum() + w[p == label].sum())


def compute_mcc(y, p, w):
    true, predicted = (np.eye(3)[v] - np.average(np.eye(3)[v], axis=0, weights=w) for v in (y, p))
    return w @ (true * predicted).sum(1) / np.sqrt((w @ (true**2).sum(1)) * (w @ (predicted**2).sum(1)))


def compute_true_class_ranks(y, p):
    return (p > p[np.arange(len(y)), y, None]).sum(axis=1)


def compute_pearson(y, p, w):
    y, p = y - compute_mean(y, w), p - compute_mean(p, w)
    return compute_mean(y * p, w) / np.sqrt(compute_mean(y**2, w) * compute_mean(p**2, w))


def compute_lorenz_area(y, p, w):
    """Return the area between the Lorenz curve of `y`, ordered by `p`, and the diagonal."""
    order = np.argsort(-p)
    x_points, y_points = (np.append(0, values[order].cumsum()) / values.sum() for values in (w, w * y))
    return np.trapezoid(y_points, x_points) - 0.5


REFERENCES = {
    "probability": {
        "auc": compute_auc,
        "gini": lambda y, p, w: 2 * compute_auc(y, p, w) - 1,
        "average_precision": compute_average_precision,
        "brier": lambda y, p, w: compute_mean((y - p) ** 2, w),
    },
    "probabilities": {
        "auc_ovo": compute_one_vs_one_auc,
        "logloss": lambda y, p, w: compute_mean(-np.log(p[np.arange(len(y)), y]), w),
        "balanced_logloss": lambda y, p, w: np.mean([compute_mean(-np.log(p[y == k, k]), w[y == k]) for k in range(5)]),
        "map3": lambda y, p, w: compute_mean(np.array([1, 1 / 2, 1 / 3, 0, 0])[compute_true_class_ranks(y, p)], w),
        "ndcg3": lambda y, p, w: metrics.ndcg_score(np.eye(5)[y], p, k=3, sample_weight=w),
    },
    "binary labels": {"f1": compute_f1},
    "labels": {
        "accuracy": lambda y, p, w: compute_mean(y == p, w),
        "error_rate": lambda y, p, w: compute_mean(y != p, w),
        "balanced_accuracy": lambda y, p, w: np.mean([compute_mean(p[y == k] == k, w[y == k]) for k in range(3)]),
        "f1_macro": lambda y, p, w: np.mean([compute_f1(y, p, w, k) for k in range(3)]),
        "f1_micro": lambda y, p, w: metrics.f1_score(y, p, average="micro", sample_weight=w),
        "f1_weighted": lambda y, p, w: compute_mean(np.array([compute_f1(y, p, w, k) for k in range(3)])[y], w),
        "mcc": compute_mcc,
        "kappa": lambda y, p, w: 1 - compute_mean(y != p, w) / compute_mean(y[:, None] != p, np.outer(w, w)),
        "qwk": lambda y, p, w: 1 - compute_mean((y - p) ** 2, w) / compute_mean((y[:, None] - p) ** 2, np.outer(w, w)),
    },
    "numbers": {
        "pearson": compute_pearson,
        "spearman": lambda y, p, w: compute_pearson(y.argsort().argsort(), p.argsort().argsort(), w),
        "normalized_gini": lambda y, p, w: compute_lorenz_area(y, p, w) / compute_lorenz_area(y, y, w),
        "poisson": lambda y, p, w: compute_mean(2 * (y * np.log(y / p) - y + p), w),
        "pinball90": lambda y, p, w: compute_mean(np.maximum(0.9 * (y - p), 0.1 * (p - y)), w),
        "rmse": lambda y, p, w: compute_mean((y - p) ** 2, w) ** 0.5,
        "mse": lambda y, p, w: compute_mean((y - p) ** 2, w),
        "rmsle": lambda y, p, w: compute_mean(np.log((1 + y) / (1 + p)) ** 2, w) ** 0.5,
        "mae": lambda y, p, w: compute_mean(abs(y - p), w),
        "medae": lambda y, p, w: min(abs(y - p), key=lambda centre: compute_mean(abs(abs(y - p) - centre), w)),
        "mape": lambda y, p, w: compute_mean(abs(y - p) / y, w),
        "smape": lambda y, p, w: compute_mean(200 * abs(y - p) / (y + p), w),
        "r2": lambda y, p, w: 1 - compute_mean((y - p) ** 2, w) / compute_mean((y - compute_mean(y, w)) ** 2, w),
    },
}
ROW_METRICS = [name for name, metric in METRICS.items() if not (metric.is_grouped or metric.is_survival)]


@pytest.mark.parametrize("name", [*ROW_METRICS, "map3", "ndcg3", "pinball90"])
def test_metric_agrees_with_its_definition(name):
    [kind] = [kind for kind, references in REFERENCES.items() if name in references]
    for seed in range(3):
        rng, row_count = np.random.default_rng(seed), 81
        y_true, y_pred = {
            "probability": (rng.integers(0, 2, row_count), rng.random(row_count).round(1)),
            "probabilities": (rng.integers(0, 5, row_count), rng.dirichlet(np.ones(5), row_count)),
            "labels": rng.integers(0, 3, (2, row_count)),
            "binary labels": rng.integers(0, 2, (2, row_count)),
            "numbers": rng.uniform(1, 9, (2, row_count)),
        }[kind]
        weight = rng.uniform(0.1, 2, row_count) if seed else np.ones(row_count)
        actual = find_metric(name)(y_true, y_pred, weight if seed else None)
        assert actual == pytest.approx(REFERENCES[kind][name](y_true, y_pred, weight))


def test_one_vs_one_auc_equals_scikit_learns_and_differs_from_one_vs_rest():
    rng = np.random.default_rng(0)
    y_true = rng.choice(3, 600, p=[0.8, 0.1, 0.1])
    y_pred = rng.dirichlet(np.ones(3), 600) * np.where(y_true[:, None] == 0, [9, 1, 1], [1, 3, 3])
    y_pred /= y_pred.sum(axis=1, keepdims=True)
    actual = find_metric("roc_auc_ovo")(y_true, y_pred)
    assert actual == pytest.approx(metrics.roc_auc_score(y_true, y_pred, multi_class="ovo"))
    assert actual < find_metric("roc_auc_ovr")(y_true, y_pred) - 0.03


def test_normalized_gini_of_a_binary_target_equals_gini_with_ties():
    rng = np.random.default_rng(0)
    y_true, y_pred, weight = rng.integers(0, 2, 200), rng.random(200).round(1), rng.random(200)
    expected = 2 * metrics.roc_auc_score(y_true, y_pred, sample_weight=weight) - 1
    assert METRICS["normalized_gini"](y_true, y_pred, weight) == pytest.approx(expected)


def test_class_weights_turn_log_loss_into_balanced_log_loss():
    rng, metric = np.random.default_rng(0), METRICS["balanced_logloss"]
    y_true, y_pred, weight = rng.choice(3, 200, p=[0.7, 0.2, 0.1]), rng.dirichlet(np.ones(3), 200), rng.random(200)
    balanced_weight = apply_class_weights(metric, y_true[:, None], weight)
    assert metrics.log_loss(y_true, y_pred, sample_weight=balanced_weight) == pytest.approx(
        metric(y_true, y_pred, weight)
    )
    assert apply_class_weights(METRICS["logloss"], y_true[:, None], None) is None


def compute_truncated_average_precision(y, p, k):
    hits = y[np.argsort(-p)][:k] > 0
    return sum(hits[: index + 1].mean() for index in np.flatnonzero(hits)) / min(k, (y > 0).sum())


GROUP_REFERENCES = {
    "group_ndcg": lambda y, p: metrics.ndcg_score([2.0**y - 1], [p]),
    "group_ndcg3": lambda y, p: metrics.ndcg_score([2.0**y - 1], [p], k=3),
    "group_map": lambda y, p: metrics.average_precision_score(y > 0, p),
    "group_map3": lambda y, p: compute_truncated_average_precision(y, p, 3),
    "group_pearson": lambda y, p: stats.pearsonr(y, p).statistic,
    "group_spearman": lambda y, p: stats.spearmanr(y, p).statistic,
}


@pytest.mark.parametrize("name", GROUP_REFERENCES)
@pytest.mark.parametrize("seed", range(2))
def test_group_metric_is_the_mean_of_a_reference_over_the_groups(name, seed):
    rng = np.random.default_rng(seed)
    groups = 7 * rng.integers(0, 15, 200)
    y_true = rng.choice(4, 200, p=[0.5, 0.3, 0.1, 0.1]) * (groups > 0).astype(float)  # Group 0 has no relevant row.
    y_pred, weight = rng.normal(size=200) + y_true / 2, 1.0 + seed * (groups % 3)
    masks = [groups == group for group in np.unique(groups) if y_true[groups == group].any()]
    scores = [GROUP_REFERENCES[name](y_true[mask], y_pred[mask]) for mask in masks]
    expected = np.average(scores, weights=[weight[mask][0] for mask in masks])
    assert find_metric(name)(y_true, y_pred, weight if seed else None, groups) == pytest.approx(expected)


@pytest.mark.parametrize("name", GROUP_REFERENCES)
def test_constant_prediction_gains_nothing_from_rows_sorted_by_relevance(name):
    groups, y_true = np.repeat(np.arange(500), 10), np.tile([2.0, 1, 0, 0, 0, 0, 0, 0, 0, 0], 500)
    chance = find_metric(name)(y_true, np.random.default_rng(1).random(5000), None, groups)
    assert find_metric(name)(y_true, np.full(5000, 0.1), None, groups) == pytest.approx(chance, abs=0.05)


@pytest.mark.parametrize("seed", range(6))
def test_concordance_equals_a_count_of_all_pairs(seed):
    rng = np.random.default_rng(seed)
    times, events = rng.integers(0, 10 ** (1 + seed % 3), 400), rng.random(400) < 0.6
    risks, weight = rng.normal(size=400).round(1), rng.uniform(0.1, 2, 400)
    is_earlier = (times[:, None] < times) | ((times[:, None] == times) & ~events)
    pair_weights = (is_earlier & events[:, None]) * np.outer(weight, weight)
    expected = compute_mean((np.sign(risks[:, None] - risks) + 1) / 2, pair_weights)
    actual = find_metric("c_index")(np.zeros(400), risks, weight, encode_outcomes(times, events))
    assert actual == pytest.approx(expected)


def test_risk_scores_follow_kaplan_meier_and_do_not_depend_on_the_censoring_rate():
    rng = np.random.default_rng(0)
    is_censored_early = rng.random(20_000) < 0.5
    event_times = rng.exponential(size=20_000)
    censoring_times = rng.exponential(np.where(is_censored_early, 0.3, 5))
    times, events = np.minimum(event_times, censoring_times), event_times < censoring_times
    scores = compute_risk_scores(encode_outcomes(times, events))
    survival = stats.ecdf(stats.CensoredData.right_censored(times, ~events)).sf.evaluate(times)
    np.testing.assert_allclose(scores[~events], survival[~events] - 1, atol=1e-9)
    assert scores[is_censored_early].mean() == pytest.approx(scores[~is_censored_early].mean(), abs=0.02)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(40))
def test_confusion_metrics_equal_scikit_learns_with_absent_classes_and_zero_weights(seed):
    rng = np.random.default_rng(seed)
    row_count, class_count = rng.integers(1, 12), rng.integers(1, 7)
    y_true, y_pred = rng.integers(class_count, size=(2, row_count))
    weight = None if seed % 2 else np.append(rng.choice([0, 0.3, 2.5], row_count - 1), 1)
    options, grades = {"sample_weight": weight}, np.arange(7)
    expected = {
        "f1_macro": metrics.f1_score(y_true, y_pred, average="macro", **options),
        "f1_weighted": metrics.f1_score(y_true, y_pred, average="weighted", **options),
        "balanced_accuracy": metrics.balanced_accuracy_score(y_true, y_pred, **options),
        "mcc": metrics.matthews_corrcoef(y_true, y_pred, **options),
        "kappa": metrics.cohen_kappa_score(y_true, y_pred, labels=grades, **options),
        "qwk": metrics.cohen_kappa_score(y_true, y_pred, labels=grades, weights="quadratic", **options),
    }
    assert {name: METRICS[name](y_true, y_pred, weight) for name in expected} == pytest.approx(expected, nan_ok=True)
    binary = y_true % 2, y_pred % 2
    assert METRICS["f1"](*binary, weight) == pytest.approx(metrics.f1_score(*binary, **options))


@pytest.mark.parametrize(
    ("name", "class_count"),
    [("f1", 2), ("mcc", 2), ("balanced_accuracy", 2), ("balanced_accuracy", 4), ("f1_macro", 4), ("qwk", 4)],
)
def test_fitted_decision_beats_the_default_on_held_out_rows(name, class_count):
    rng, metric = np.random.default_rng(0), METRICS[name]
    latent = rng.normal(size=8000)
    cut_points = np.array([2.0] if class_count == 2 else [-2.2, 1.0, 2.4])
    y = np.searchsorted(cut_points, latent + rng.logistic(size=8000))[:, None].astype(float)
    predictions = np.diff(1 / (1 + np.exp(latent[:, None] - cut_points)), prepend=0, append=1)
    task = Task(TaskKind.ORDERED if name == "qwk" else TaskKind.CLASSES, ("y",), (tuple("0123"[:class_count]),))
    if name == "qwk":
        predictions = predictions @ np.arange(4)[:, None]
    predictions = predictions[:, -len(task.outputs) :]
    decider = Decider(task, metric)
    fitted_score, default_score = (
        metric(y[4000:, 0].astype(int), decider.apply_decision(decision, predictions[4000:])[:, 0])
        for decision in (decider.fit(y[:4000], predictions[:4000], None), decider.get_default_decision())
    )
    assert fitted_score > default_score + 0.03


@pytest.mark.parametrize(
    ("alias", "expected"),
    [
        ("mean_absolute_error", "mae"),
        ("neg_root_mean_squared_error", "rmse"),
        ("roc_auc_score", "auc"),
        ("neg_log_loss", "logloss"),
        ("cohen_kappa_score", "kappa"),
        ("matthews_corrcoef", "mcc"),
        ("f1_score", "f1"),
        ("mean_auc", "auc"),
        ("neg_mean_poisson_deviance", "poisson"),
        ("mean_pinball_loss", "pinball50"),
        ("quantile_0.025", "pinball2.5"),
        ("pinball0.005", "pinball0.005"),
        ("pinball90_10_50", "pinball10_50_90"),
        ("ndcg@5", "ndcg5"),
        ("mean_average_precision", "group_map"),
        ("balanced_log_loss", "balanced_logloss"),
    ],
)
def test_alias_and_canonical_name_give_the_same_metric(alias, expected):
    assert find_metric(alias).name == expected
    assert find_metric(alias) == find_metric(expected)


@pytest.mark.parametrize("name", ["pinball0", "pinball100", "pinball10_10", "pinball1.2.3", "group_auc", "map0"])
def test_invalid_metric_name_is_refused(name):
    with pytest.raises(UserError, match="There is no metric"):
        find_metric(name)


def test_task_hash_covers_exactly_the_fields_under_which_members_are_stored():
    stored = json.loads('{"kind": "classes", "targets": ["y"], "labels": [["0", "1"]], "transform": "none"}')
    assert hash_values(Task(TaskKind.CLASSES, ("y",), (("0", "1"),))) == hash_values(stored)


def test_paired_interval_agrees_with_scipy():
    for count in (2, 3, 5, 6, 10, 500):
        differences = np.random.default_rng(count).normal(size=count)
        low, high = stats.ttest_1samp(differences, 0).confidence_interval()
        assert compute_paired_interval(differences) == pytest.approx(((low + high) / 2, (high - low) / 2), rel=0.02)
