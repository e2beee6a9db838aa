"""The role of each column of train, test and the sample."""

from dataclasses import dataclass

from stackyard.dataset.columns import natural_order
from stackyard.io.tables import UNNAMED, Table
from stackyard.schema.schema import RowMatch, Schema


@dataclass(frozen=True)
class Layout:
    """Column names are train's, except for `test_id`, `sample_id` and `copied`."""

    id: str  # the name of the id in stored predictions
    train_id: str | None
    test_id: str | None
    sample_id: str | None
    targets: list[str]
    weight: str | None  # None for an expression
    features: list[str]
    train_only: list[str]
    copied: dict[str, str]  # the test column for each further id column of the sample


def build_layout(schema: Schema, train: Table) -> Layout:
    task, submission = schema.task, schema.submission
    id_name = submission.test_id or submission.sample_id
    train_id = id_name and train.find_column(id_name)
    weight = task.weight and train.find_column(task.weight)
    targets = [train.require_column(name) for name in task.targets or ()]
    train_only = [train.require_column(name) for name in task.train_only]
    excluded = {train_id, weight, *targets, *train_only}
    features = [name for name in train.columns if name not in excluded and not name.startswith(UNNAMED)]
    default_id = "row_id" if submission.rows == RowMatch.PERIODS else "id"  # There, `id` names the series.
    return Layout(
        id=train_id or id_name or default_id,
        train_id=train_id,
        test_id=submission.test_id,
        sample_id=submission.sample_id,
        targets=targets,
        weight=weight,
        features=sorted(features, key=natural_order),
        train_only=train_only,
        copied=dict(submission.copied or {}),
    )
