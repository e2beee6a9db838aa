"""`inspect`, `adversarial` and `report`: describe the dataset and the results without training a member."""

from pathlib import Path

import pandas as pd

from stackyard import console
from stackyard.errors import format_values
from stackyard.members.context import Context
from stackyard.metrics.kinds import MetricInput
from stackyard.reporting.analysis import data as data_analysis
from stackyard.reporting.analysis import train_test
from stackyard.schema.time import AbsentRows, TimeSchema
from stackyard.stages.session import Session
from stackyard.store.atomic import write_bytes

_MAX_COLUMNS = 100
_ANSWER_DESCRIPTIONS: dict[str, str] = {
    MetricInput.PROBABILITIES: "probabilities",
    MetricInput.NUMBERS: "numbers",
    MetricInput.RANKING: "the most probable labels in one cell",
}


def run_inspect(session: Session) -> pd.DataFrame:
    context = session.context
    console.print_table(["what", "set by", "understood as"], _describe_dataset(context))
    for name, (link, train_share, test_share, count, evidence) in data_analysis.side_tables(context).iterrows():
        console.print_message(f"Link {name}: {link}", "bold")
        if count:  # A lookup under another link adds its columns through that link.
            console.print_message(f"  {count} columns, for {train_share:.0%} of train and {test_share:.0%} of test.")
        if evidence:
            console.print_message(f"  Evidence: {evidence}")
    columns = data_analysis.columns(context)
    _print_frame(columns.head(_MAX_COLUMNS).round(3))
    if len(columns) > _MAX_COLUMNS:
        console.print_message(f"… and {len(columns) - _MAX_COLUMNS} more columns.")
    for warning in data_analysis.warnings(context):
        console.print_warning(warning)
    if session.store.schema_path.exists():
        path = session.get_display_path(session.store.schema_path)
        console.print_message(f"Schema: {path}. To correct anything above, edit it, or a copy passed as schema=FILE.")
    return columns


def run_adversarial(session: Session) -> pd.DataFrame:
    context = session.context
    validation = train_test.adversarial(context)
    console.print_message(validation.summary, "bold")
    _print_frame(validation.columns.head(10).round(3))
    if len(validation.scores):
        console.print_message(f"CV {context.metric.name} on all rows, and on the 20% most like test:")
        _print_frame(validation.scores)
    if validation.recommends_weights and context.data.sample_weight is None:
        console.print_message("To give such rows more weight in training and scoring: weight=adversarial")
    return validation.scores


def run_report(session: Session) -> Path:
    from stackyard.reporting.analysis.report import render_report

    path = session.resolve_output_path(session.settings.to) if session.settings.to else session.store.report_path
    write_bytes(path, render_report(session.context).encode())
    console.print_message(f"Report: {session.get_display_path(path)}", "bold green")
    return path


def _print_frame(frame: pd.DataFrame) -> None:
    console.print_table([frame.index.name, *frame], list(frame.itertuples(name=None)))


def _describe_dataset(context: Context) -> list[list[str]]:
    """Return rows of a topic, the schema key or override that sets it, and its current value."""
    data, metric = context.data, context.metric
    id_description, task_description = data.layout.id, data.task.description
    if not data.layout.train_id:
        id_description += " (row numbers, where a file has no id)"
    if data.task.labels:
        task_description += f": {format_values(data.task.labels[0], 12)}"
    direction = "higher" if metric.higher_is_better else "lower"
    answers = _ANSWER_DESCRIPTIONS.get(metric.input_kind, "labels")
    rows = [
        ["id", "submission.test_id", id_description],
        ["target", "task.targets", ", ".join(data.task.targets)],
        ["task", "task.classes", task_description],
        ["metric", "task.metric", f"{metric.name} ({direction} is better)"],
        ["weight", "task.weight", data.layout.weight or ""],
        ["time", "time", _describe_time(data.time) if data.time else ""],
        ["folds", "cv=", context.folds.description],
        [
            "submission",
            "submission",
            f"{len(data.form.ids):,} rows of {answers}, under {format_values(data.form.header)}",
        ],
    ]
    return [row for row in rows if row[-1]]


def _describe_time(time: TimeSchema) -> str:
    values = {
        "columns": format_values(time.columns),
        "format": time.format,
        "zone": time.zone,
        "frequency": time.frequency,
        "series": format_values(time.series or ()),
        "horizon": time.horizon,
        "gap": time.gap,
        "absent_rows": time.absent_rows == AbsentRows.ZERO and time.absent_rows,
    }
    return "; ".join(f"{key}: {value}" for key, value in values.items() if value)
