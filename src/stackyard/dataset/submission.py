"""Fills in a submission from predictions, as the schema states it."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.errors import UserError, format_override, format_values, require_choice
from stackyard.metrics.decisions import Decider, Decision
from stackyard.metrics.functions import get_top_classes
from stackyard.metrics.kinds import MetricInput
from stackyard.metrics.task import Task
from stackyard.schema.answers import AnswerColumn


@dataclass
class SampleRows:
    ids: pd.Series
    order: Array  # the index of the test row of each id
    copied: dict[str, pd.Series]  # the other id columns, as the sample spells them


@dataclass(frozen=True)
class SubmissionForm:
    header: list[str]
    id: str | None
    answers: dict[str, int]  # the index of each answer column's target or, with `per_class`, of its class
    per_class: bool
    labels: tuple[tuple[str, ...], ...]  # per target, as they are submitted
    ids: pd.Series
    order: Array  # the index of the test row of each submitted row
    copied: dict[str, pd.Series] = field(default_factory=dict)  # the other id columns
    percent: dict[str, str] = field(default_factory=dict)  # the suffix of each column that is in percent
    spelling_error: str | None = None  # why the labels cannot be written
    has_header: bool = True

    def check_spelling(self) -> None:
        """Raise a `UserError` if it is unknown how the labels are to be written."""
        if self.spelling_error:
            raise UserError(self.spelling_error)

    def check_predictions(self, predictions: Array) -> None:
        if len(predictions) != len(self.order) or not np.isfinite(predictions).all():
            raise UserError(
                "The predictions have empty or infinite cells, so nothing was written. "
                "Choose another member with name=."
            )

    def fill_submission(self, decider: Decider, predictions: Array, decision: Decision) -> pd.DataFrame:
        self.check_predictions(predictions)
        self.check_spelling()
        answers = self._format_answers(decider, predictions[self.order], decision)
        columns = {name: answers[index] for name, index in self.answers.items()}
        for name, suffix in self.percent.items():
            columns[name] = np.char.add(np.char.mod("%.8g", 100 * columns[name]), suffix)
        columns |= {name: values.to_numpy() for name, values in (self.copied | {self.id or "": self.ids}).items()}
        return pd.DataFrame({name: columns[name] for name in self.header})

    def serialize(self, submission: pd.DataFrame) -> bytes:
        """Return the result of `fill_submission` as a CSV file."""
        return bytes(submission.to_csv(index=False, header=self.has_header, lineterminator="\n").encode())

    def _format_answers(self, decider: Decider, predictions: Array, decision: Decision) -> list[Array]:
        """Return the column of each target or, with `per_class`, of each class."""
        answers = decider.compute_answers(decision, predictions)
        expand_probabilities = decider.task.get_objective().expand_probabilities
        if decider.outputs_labels and self.per_class:
            return [(answers[:, 0] == index).astype(int) for index in range(len(self.labels[0]))]
        if decider.outputs_labels:
            return [np.array(labels)[codes] for labels, codes in zip(self.labels, answers.T, strict=True)]
        if self.per_class:
            return list(expand_probabilities(answers).T)
        if decider.metric.input_kind == MetricInput.RANKING:
            top_classes = get_top_classes(expand_probabilities(answers), decider.metric.options["k"])
            return [np.array([" ".join(row) for row in np.array(self.labels[0])[top_classes]])]
        return list(answers.T)


def build_submission_form(
    task: Task,
    answers: dict[str, AnswerColumn],
    header: list[str],
    id_name: str | None,
    rows: SampleRows,
    has_header: bool = True,
) -> SubmissionForm:
    """Return the form whose answer columns are `answers`, and whose other columns are the ids in `rows`."""
    _check_answer_columns(task, answers, [name for name in header if name != id_name and name not in rows.copied])
    indices = {}
    labels = list(task.labels)
    spelling_error = None
    for name, column in answers.items():
        indices[name] = target_index = task.targets.index(column.target)
        if column.label is not None:
            indices[name] = task.labels[0].index(column.label)
        elif column.spelling and labels:
            labels[target_index] = tuple(column.spelling.get(label, label) for label in task.labels[target_index])
        elif column.ambiguous and labels:
            spelling_error = _describe_ambiguity(name, sorted(task.labels[target_index]))
    return SubmissionForm(
        header,
        id_name,
        indices,
        per_class=any(column.label is not None for column in answers.values()),
        labels=tuple(labels),
        ids=rows.ids,
        order=rows.order,
        copied=rows.copied,
        percent={name: column.percent for name, column in answers.items() if column.percent is not None},
        spelling_error=spelling_error,
        has_header=has_header,
    )


def _check_answer_columns(task: Task, answers: dict[str, AnswerColumn], expected_names: list[str]) -> None:
    if set(answers) != set(expected_names):
        raise UserError(
            f"submission.answers in the schema has the columns {format_values(answers)}, but the sample has "
            f"{format_values(expected_names)}. Correct the entry, or remove it to have it inferred."
        )
    per_class = any(column.label is not None for column in answers.values())
    classes = task.labels[0] if task.class_count and len(task.targets) == 1 else ()
    for name, column in answers.items():
        require_choice(f"target, for submission.answers.{name}, named", column.target, task.targets)
        if per_class:
            require_choice(f"class, for submission.answers.{name}.label, named", column.label, classes)


def _describe_ambiguity(name: str, labels: list[str]) -> str:
    return (
        f"The sample's column '{name}' has 0 and 1 where train has {format_values(labels)}. Say which is which, with "
        f"the label for 1 last: {format_override('classes', labels)} or {format_override('classes', labels[::-1])}"
    )
