"""The schema: everything that decides how a competition is read. A field that is None is left to inference."""

from dataclasses import dataclass, field
from enum import StrEnum

from stackyard.schema.answers import AnswerColumn
from stackyard.schema.relationships import Relationship
from stackyard.schema.shift import ShiftedFeatures
from stackyard.schema.tables import TableSchema
from stackyard.schema.time import TimeSchema

TRAIN, TEST, SAMPLE, LABELS = "train", "test", "sample", "labels"
MAIN_TABLES = (TRAIN, TEST, SAMPLE, LABELS)
"""The reserved keys of `Schema.tables`. Every other table is a side table."""

ADVERSARIAL_WEIGHT = "adversarial"


class RowMatch(StrEnum):
    """How the rows of the sample submission are matched to test rows."""

    ID = "id"  # by the id column, or else by the copied columns
    ID_WITH_TRAIN = "id_with_train"  # as ID, but the sample also lists training rows, which get their known targets
    GROUP = "group"  # as ID, but several test rows share an id, and their predictions are averaged
    POSITION = "position"  # both files list the rows in the same order
    ROW_NUMBER = "row_number"  # the id counts the test rows, from `first_id`
    TEMPLATE = "template"  # the id is `id_template`, filled in from the test row
    RANKED_ROWS = "ranked_rows"  # `copied` is a query and an item, and each query's rows are sorted by the prediction
    RANKED_LISTS = "ranked_lists"  # as RANKED_ROWS, but with a row per query that lists its items
    EXAMPLE = "example"  # the sample only shows the form
    PERIODS = "periods"  # the sample has a row per series and a column per future period, and defines the test rows


@dataclass(frozen=True)
class TaskSchema:
    targets: tuple[str, ...] | None = None
    metric: str | None = None
    classes: tuple[str, ...] | None = None  # lowest grade first, or the positive class last
    weight: str | None = None  # a column, an expression over columns, or "adversarial"
    group: str | None = None  # the column within whose values the metric is computed
    drop: tuple[str, ...] = ()
    train_only: tuple[str, ...] = ()  # never features, but folds and lags may use them


@dataclass(frozen=True)
class SubmissionSchema:
    """Once `rows` and `copied` are both set, no id is inferred: an id field that is None means that there is none."""

    rows: RowMatch | None = None
    test_id: str | None = None  # the id column of test, and of train if it has one
    sample_id: str | None = None  # the id column of the sample
    copied: dict[str, str] | None = None  # the test column for each further id column of the sample
    id_template: str | None = None  # such as "{store}_{date}"; "{}" is the row number, and "{:04}" pads it
    first_id: int | None = None
    test_columns: tuple[str, ...] | None = None  # with no test file, the columns of the sample that are the test rows
    answers: dict[str, AnswerColumn] | None = None


@dataclass(frozen=True)
class Schema:
    task: TaskSchema = field(default_factory=TaskSchema)
    submission: SubmissionSchema = field(default_factory=SubmissionSchema)
    forecast: bool | None = None  # False: not a forecast, so `time` is not inferred
    time: TimeSchema | None = None
    relationships: tuple[Relationship, ...] | None = None
    excluded_features: tuple[ShiftedFeatures, ...] | None = None
    tables: dict[str, TableSchema] = field(default_factory=dict)

    @property
    def side_tables(self) -> dict[str, TableSchema]:
        return {name: table for name, table in self.tables.items() if name not in MAIN_TABLES}
