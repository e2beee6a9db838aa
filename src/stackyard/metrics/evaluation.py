"""Computes a metric from targets and predictions on the models' scale, in the main process or in a worker."""

from dataclasses import replace

import numpy as np

from stackyard.arrays import Array
from stackyard.config.specs import Spec
from stackyard.metrics.catalog import Metric, build_custom_metric, find_metric, make_pinball_metric
from stackyard.metrics.decisions import Decider
from stackyard.metrics.functions import average_scores, fill_weights
from stackyard.metrics.kinds import TaskKind
from stackyard.metrics.task import Task


def score_answers(
    decider: Decider, y: Array, answers: Array, sample_weight: Array | None, metric_column: Array | None
) -> float:
    """Return the mean of the metric over the targets on which it is defined. `answers` is from `compute_answers`."""
    task, metric = decider.task, decider.metric
    y_true = task.get_true_values(y) if task.kind == TaskKind.NUMBERS else y.astype(int)
    target_count = y.shape[1]
    if metric.is_pooled:
        cell_weight = np.repeat(fill_weights(sample_weight, len(y)), target_count)
        return metric(y_true.ravel(), answers.ravel(), cell_weight)
    target_metrics = [metric] * target_count
    if len(metric.quantiles) > 1:
        target_metrics = [make_pinball_metric([quantile]) for quantile in metric.quantiles]
    target_answers = answers.T if answers.shape[1] == target_count else np.hsplit(answers, target_count)
    scores = [
        target_metric(target_true, target_pred, sample_weight, metric_column)
        for target_metric, target_true, target_pred in zip(target_metrics, y_true.T, target_answers, strict=True)
    ]
    return average_scores(scores)


def describe_metric(task: Task, metric: Metric) -> Spec:
    """Return the plain values from which `build_decider` rebuilds `metric` for one target of `task`."""
    spec: Spec = {
        "name": metric.name,
        "task_kind": str(task.kind),
        "label_count": max(map(len, task.labels), default=0),
        "transform": task.transform,
    }
    if metric.is_custom:
        spec["custom"] = {
            "function": metric.function,
            "takes": str(metric.input_kind),
            "higher_is_better": metric.higher_is_better,
        }
        spec["is_grouped"] = metric.is_grouped
    elif metric.binary_only:  # On one target of a multilabel task, both macro and micro F1 are the binary F1.
        spec["name"] = "f1"
    return spec


def build_decider(spec: Spec) -> Decider:
    """Invert `describe_metric`. The function of a custom metric has been instantiated with the other parameters."""
    if "custom" in spec:
        metric = replace(build_custom_metric(spec["name"], **spec["custom"]), is_grouped=spec["is_grouped"])
    else:
        metric = find_metric(spec["name"])
    labels = tuple(map(str, range(spec["label_count"])))
    return Decider(Task(TaskKind(spec["task_kind"]), ("target",), (labels,), spec["transform"]), metric)
