"""The kinds of task and of metric."""

from enum import StrEnum


class TaskKind(StrEnum):
    """The type of the target."""

    CLASSES = "classes"
    ORDERED = "ordered"
    NUMBERS = "numbers"


class MetricInput(StrEnum):
    """The form of prediction that a metric scores."""

    PROBABILITIES = "probabilities"
    LABELS = "labels"
    RANKING = "ranking"  # the classes, most probable first
    ORDERED = "ordered"  # ordered labels
    NUMBERS = "numbers"
