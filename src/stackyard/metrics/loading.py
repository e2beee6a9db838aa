"""Resolves `metric=` to a built-in metric, a file in conf/metrics/ or a Python function, and adapts it to the task."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np

from stackyard.arrays import Array
from stackyard.config.catalog import Catalog
from stackyard.config.specs import Spec
from stackyard.errors import UserError, require_choice
from stackyard.metrics.catalog import (
    GROUP_PREFIX,
    METRICS,
    Metric,
    build_custom_metric,
    find_metric,
    make_pinball_metric,
)
from stackyard.metrics.kinds import MetricInput, TaskKind
from stackyard.metrics.task import QuantileTask, Task
from stackyard.usercode.file_tracking import FileDependencyTracker
from stackyard.usercode.fingerprints import CodeReader

_REQUIRED_KEYS = ("takes", "higher_is_better")
_CUSTOM_INPUTS = (MetricInput.PROBABILITIES, MetricInput.LABELS, MetricInput.NUMBERS)


def load_metric(name: str, catalog: Catalog, code_reader: CodeReader, file_tracker: FileDependencyTracker) -> Metric:
    custom_names = catalog.list_choices("metrics")
    if name in code_reader.objects:
        function = code_reader.objects[name]
        if function.__module__.startswith("sklearn.") and (builtin := _find_builtin_metric(name)):
            return builtin
        spec = {key: getattr(function, key) for key in (*_REQUIRED_KEYS, "loss") if hasattr(function, key)}
        spec["_target_"] = name
    elif name in custom_names:
        spec = catalog.load_spec("metrics", name)
        if missing_keys := {"_target_", *_REQUIRED_KEYS} - set(spec):
            raise UserError(f"conf/metrics/{name}.yaml needs the keys {', '.join(sorted(missing_keys))}.")
    else:
        return find_metric(name, custom_names)
    spec = code_reader.add_fingerprints(spec)
    import_context = partial(file_tracker.run_user_code, spec, code_reader.sources)
    return replace(_parse_custom_metric(name, spec), sources=code_reader.sources, import_context=import_context)


def _find_builtin_metric(name: str) -> Metric | None:
    try:
        return find_metric(name)
    except UserError:
        return None


def _parse_custom_metric(name: str, spec: Spec) -> Metric:
    function = dict(spec)
    takes = function.pop("takes", MetricInput.NUMBERS)
    higher_is_better = function.pop("higher_is_better", False)
    loss = function.pop("loss", None)
    require_choice("kind of metric input", takes, _CUSTOM_INPUTS)
    if loss:
        require_choice("loss", loss, ["squared", "absolute"] if takes == MetricInput.NUMBERS else ["log"])
    metric = build_custom_metric(name, function, takes, higher_is_better, loss)
    return replace(metric, undeclared=tuple(key for key in _REQUIRED_KEYS if key not in spec))


def set_input_kind(metric: Metric, input_kind: MetricInput) -> Metric:
    """Return the custom `metric`, which did not declare `takes`, for predictions of `input_kind`."""
    if input_kind == MetricInput.NUMBERS:
        return metric
    return replace(metric, input_kind=input_kind, loss="log", fits_decision=input_kind == MetricInput.LABELS)


def make_grouped_metric(metric: Metric) -> Metric:
    """Return the variant of `metric` that is computed within groups."""
    if metric.is_grouped or metric.is_custom:
        return replace(metric, is_grouped=True)
    if grouped := _find_builtin_metric(GROUP_PREFIX + metric.name):
        return grouped
    raise UserError(
        f"metric={metric.name} is not computed within groups, so group= does not apply. Use map, ndcg, pearson, "
        "spearman or a custom metric. group=auto forgets the column, and cv.group= only keeps groups in one fold."
    )


def adapt_metric(metric: Metric, task: Task, per_class: bool = False) -> Metric:
    """Return the variant of `metric` that scores `task`. `per_class` says that the sample has a column per class."""
    if "takes" in metric.undeclared and task.class_count:
        takes_labels = task.class_count > 2 and not per_class
        metric = set_input_kind(metric, MetricInput.LABELS if takes_labels else MetricInput.PROBABILITIES)
    if task.group_column:
        metric = make_grouped_metric(metric)
    if "higher_is_better" in metric.undeclared:
        metric = replace(metric, higher_is_better=_measure_direction(metric, task))
    if metric.is_custom:
        return replace(metric, undeclared=())
    if isinstance(task, QuantileTask):
        return make_pinball_metric(task.quantiles)
    if metric.name in ("gini", "normalized_gini"):
        return METRICS["normalized_gini" if task.kind == TaskKind.NUMBERS else "gini"]
    if task.class_count == 2 and len(task.targets) > 1:
        return _make_multilabel_metric(metric)
    return metric


def _make_multilabel_metric(metric: Metric) -> Metric:
    """On a multilabel task, macro F1 is the mean of the labels' F1 scores, and micro F1 is the F1 of all cells."""
    if metric.name in ("f1_macro", "f1_micro"):
        return replace(METRICS["f1"], name=metric.name, is_pooled=metric.name == "f1_micro")
    if metric.is_balanced:  # No sample weights balance several targets.
        return replace(metric, equals_loss=False)
    return metric


def _measure_direction(metric: Metric, task: Task) -> bool:
    """Return whether `metric` is higher for accurate predictions of a synthetic target than for inaccurate ones."""
    y_true: Array = np.arange(10 * max(task.class_count, 2)) % (task.class_count or 10)
    candidates = [y_true, np.roll(y_true, 1)]
    if metric.input_kind == MetricInput.NUMBERS:
        y_true = y_true + 1.0
        candidates = [y_true + np.resize([0.01, -0.01], len(y_true)), y_true[::-1] * 1.1]
    elif metric.input_kind == MetricInput.PROBABILITIES:
        encode_target = task.get_objective().encode_target
        candidates = [np.squeeze(0.9 * encode_target(labels) + 0.1 / task.class_count) for labels in candidates]
    with warnings.catch_warnings(action="ignore"):
        accurate, inaccurate = (metric(y_true, y_pred, None, np.arange(len(y_true)) // 10) for y_pred in candidates)
    if not (accurate > inaccurate or accurate < inaccurate):
        raise UserError(
            f"The metric '{metric.name}' gives {accurate:g} for accurate predictions and {inaccurate:g} for "
            f"inaccurate ones. State its direction: {metric.name}.higher_is_better = True (or False)."
        )
    return accurate > inaccurate
