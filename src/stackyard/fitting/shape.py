"""Estimates a fit's time and memory from the table's size and the `cost` in the model's YAML file."""

from dataclasses import dataclass

from stackyard.config.models import Encoding, ModelCost
from stackyard.dataset.competition import Competition
from stackyard.features.step import StepCost, StepScope
from stackyard.fitting.context import FittingContext
from stackyard.members.recipe import Recipe

_NANOSECOND = 1e-9
_COLUMNS_PER_NUMBER: dict[str, int] = {Encoding.RAMPS: 8, Encoding.SPLINES: 3}
_COLUMNS_PER_DATE = 12
_TYPICAL_MAX_ROUNDS = 500  # A booster usually stops early, long before its limit.


@dataclass(frozen=True)
class FitShape:
    training_rows: float
    predicted_rows: float
    columns: float  # approximately, after the feature steps and the encoding
    targets: int
    width: int  # outputs per target
    feature_seconds: float  # per fold, shared by all members with the same features and encoding
    shared_seconds: dict[str, float]  # by step, shared by all members and folds

    def estimate_fixed_seconds(self, cost: ModelCost) -> float:
        return 0.02 + _NANOSECOND * cost.setup * self.training_rows * self.columns * self.targets

    def estimate_round_seconds(self, cost: ModelCost) -> float:
        """Return the training time of one round."""
        row_cost = self.training_rows * (cost.row + cost.cell * self.columns)
        return self._scale_to_outputs(cost, cost.round + row_cost + cost.column * self.columns)

    def estimate_prediction_seconds(self, cost: ModelCost) -> float:
        """Return the prediction time that one round adds."""
        return self._scale_to_outputs(cost, cost.predict * self.predicted_rows)

    def _scale_to_outputs(self, cost: ModelCost, nanoseconds: float) -> float:
        return float(_NANOSECOND * nanoseconds * self.targets * self.width**cost.classes)

    def estimate_seconds(self, recipe: Recipe) -> float:
        """Return the time of a fit whose matrices exist."""
        cost = recipe.cost
        round_seconds = self.estimate_round_seconds(cost) + self.estimate_prediction_seconds(cost)
        return self.estimate_fixed_seconds(cost) + min(get_max_rounds(recipe), _TYPICAL_MAX_ROUNDS) * round_seconds

    @property
    def peak_bytes(self) -> float:
        """The memory of a process, the fold's frame and matrix, and a library's copies of them."""
        row_bytes = 20 * self.columns + 40 * self.targets * self.width
        return 300e6 + (self.training_rows + self.predicted_rows) * row_bytes

    @property
    def timeout(self) -> float:
        """The seconds after which a fit is considered hung."""
        return 1800 + self.training_rows * self.columns * self.targets * self.width / 1000


def get_max_rounds(recipe: Recipe) -> int:
    """Return the value of the parameter that `cost.rounds` names, or 1 if there is none."""
    return int(recipe.model.params.get(recipe.cost.rounds or "") or 1)


def estimate_shape(context: FittingContext, recipe: Recipe) -> FitShape:
    data, task = context.data, context.data.task
    costs = {step.name: step.build_step({}).estimate_cost(data) for step in recipe.steps if not step.is_custom}
    costs |= {step.name: StepCost() for step in recipe.steps if step.is_custom}
    columns = float(len(recipe.inputs) * len(task.outputs))
    if recipe.reads_features and recipe.model.encoding != Encoding.TERMS:
        columns += _count_encoded_columns(data, recipe.model.encoding)
    step_columns = sum(cost.columns for cost in costs.values())
    if all(step.step_class.scope == StepScope.FOLD for step in recipe.steps):
        step_columns *= _COLUMNS_PER_NUMBER.get(recipe.model.encoding, 1)
    columns += step_columns

    validation_rows = context.folds.validation_row_count / context.folds.folds_per_repeat
    rows = float(context.folds.train_row_count)
    if recipe.extra:
        rows += context.describe_extra_rows(recipe.extra)["rows"]
    if recipe.pseudo:
        rows += len(data.test) * (2 if task.class_count and recipe.pseudo["soft"] else 1)
    rows = min(rows, recipe.model.max_rows or rows)
    predicted_rows = validation_rows + len(data.test)

    feature_seconds = sum(cost.per_fold + cost.per_row * (rows + predicted_rows) for cost in costs.values())
    feature_seconds += 20 * _NANOSECOND * columns * (rows + predicted_rows)
    shared_seconds = {name: cost.once for name, cost in costs.items()}
    width = task.get_objective().width
    return FitShape(rows, predicted_rows, columns, len(task.targets), width, feature_seconds, shared_seconds)


def _count_encoded_columns(data: Competition, encoding: str) -> int:
    count = 0
    for name in data.get_feature_names():
        column = data.columns[name]
        if column.levels is None:
            count += _COLUMNS_PER_NUMBER.get(encoding, 1) * (_COLUMNS_PER_DATE if column.kind == "date" else 1)
        elif encoding == Encoding.CODES and len(column.levels) > 16:
            count += 2 + min(len(data.task.outputs), 4)
        elif encoding in (Encoding.CODES, Encoding.LEVELS, Encoding.SPLINES, Encoding.FRAME):
            count += 1
        else:
            count += min(len(column.levels), 24)
    return count
