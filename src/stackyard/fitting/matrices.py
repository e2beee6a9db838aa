"""Builds the feature matrices of one fold, in a worker."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from stackyard.arrays import Array
from stackyard.config.models import Encoding
from stackyard.dataset.competition import Competition
from stackyard.dataset.forecast import YEAR_DAYS
from stackyard.digest import hash_values
from stackyard.engine.jobs import Shared
from stackyard.engine.scratch import ScratchCache
from stackyard.errors import UserError
from stackyard.features.base import FoldTarget, summarise_target
from stackyard.features.blocks import concatenate_features, concatenate_matrices
from stackyard.features.history.keys import SeriesKeys, SeriesLayout
from stackyard.features.history.trend import compute_unconfirmed_share
from stackyard.features.pipeline import Pipeline
from stackyard.features.step import Features, StepScope
from stackyard.fitting.jobs import FitJob
from stackyard.fitting.rows import TrainingRows, select_training_rows
from stackyard.fitting.step_results import StepResults
from stackyard.members.recipe import Recipe, get_extra_key
from stackyard.metrics.groups import select_metric_column
from stackyard.metrics.task import Task, decode_targets
from stackyard.models.base import Matrix, Rows
from stackyard.store import pickles
from stackyard.usercode.file_tracking import FileDependencies
from stackyard.validation.folds import FoldPlan
from stackyard.validation.holdout import Holdout

_BLOCK_ROWS = 250_000
_MIN_MAPPED_CELLS = 50_000_000
_MAX_MAPPED_COLUMNS = 500  # Every mapped column holds a file open.


@dataclass
class Matrices:
    task: Task
    train: Rows
    validation: Rows
    test: Matrix
    holdout: Holdout
    groups: Array | None  # of the training rows
    is_ordered: bool
    names: list[str]  # the source of every column
    categorical: list[int]
    pipeline: bytes | None
    trial_count: float | None
    warnings: list[str]
    series: SeriesLayout | None = None
    file_dependencies: FileDependencies = field(default_factory=dict)


class MatrixBuilder:
    """Converts rows, and the predictions of a recipe's input members for them, to the recipe's matrix."""

    def __init__(self, recipe: Recipe, data: Competition, folds: FoldPlan, shared: Shared) -> None:
        self.recipe, self.data = recipe, data
        self.series_keys = SeriesKeys(folds.forecast, data) if recipe.model.history and folds.forecast else None
        self.pipeline = None
        if recipe.model.encoding != Encoding.PREDICTIONS:
            tables = {table["key"]: shared(table["key"]) for step in recipe.steps for table in step.tables.values()}
            steps = {step.key: step.build_step(tables) for step in recipe.steps}
            kinds = {name: column.kind for name, column in data.columns.items()}
            drop = []
            if recipe.reads_features:
                drop = [*recipe.drop, *data.get_hidden_columns(recipe.keep_id, bool(recipe.derived_key))]
            self.pipeline = Pipeline(steps, kinds, drop, recipe.model.encoding, recipe.model.sparse)

    def select_columns(self, frame: pd.DataFrame) -> pd.DataFrame:
        if not self.recipe.reads_features:
            return frame[[]]
        return frame if self.recipe.derived_key else frame.drop(columns=self.data.derived_columns, errors="ignore")

    def fit_transform(self, part: Features, inputs: list[Array], target: FoldTarget, train_indices: Array) -> Matrix:
        """`part` starts with the rows `train_indices` of train. Any further rows are extra or pseudo-labelled."""
        if self.pipeline is None:
            return _concatenate_inputs(inputs)
        is_extra = (np.arange(len(part)) >= len(train_indices)).astype(float)
        x = self.pipeline.fit_transform(part, target, self._build_appended_columns(inputs, is_extra))
        return self._prepend_series_keys(x, part.frame, train_indices)

    def transform(self, part: Features, inputs: list[Array]) -> Matrix:
        if self.pipeline is None:
            return _concatenate_inputs(inputs)
        blocks = []
        for start in range(0, len(part), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            block = part.select_rows(rows)
            appended = self._build_appended_columns([values[rows] for values in inputs], np.zeros(len(block)))
            blocks.append(self._prepend_series_keys(self.pipeline.transform(block, appended), part.frame.iloc[rows]))
        return concatenate_matrices(blocks)

    def transform_new(self, frame: pd.DataFrame, inputs: list[Array], extra: list[pd.DataFrame]) -> Matrix:
        """Transform rows that were not part of the fit. `extra` has the frames of the recipe's extra rows."""
        frame, pipeline = self.select_columns(frame), self.pipeline
        if pipeline is None:
            return _concatenate_inputs(inputs)
        if any(step.scope == StepScope.TABLE for step in pipeline.stateless_steps):
            part = self._prepare_with_whole_table(pipeline, frame, extra)
        else:
            part = pipeline.prepare_new_rows(frame, [])
        return self.transform(pipeline.apply_custom_steps(part), inputs)

    def _prepare_with_whole_table(self, pipeline: Pipeline, frame: pd.DataFrame, extra: list[pd.DataFrame]) -> Features:
        """Rows of the test file get the features that they got in the fit, where the step saw the whole test file."""
        preceding = [self.select_columns(table) for table in (self.data.train, *extra)]
        test = self.select_columns(self.data.test)
        test_hashes, hashes = (pd.util.hash_pandas_object(table, index=False) for table in (test, frame))
        if not hashes.isin(test_hashes).all():
            return pipeline.prepare_new_rows(frame, preceding)
        unique = test_hashes.drop_duplicates()
        test_indices = pd.Series(unique.index, unique).loc[hashes].to_numpy()
        return pipeline.prepare_new_rows(test, preceding).select_rows(test_indices)

    def _prepend_series_keys(self, x: Matrix, frame: pd.DataFrame, train_indices: Array | None = None) -> Matrix:
        return np.hstack([self.series_keys.encode_rows(frame, train_indices), x]) if self.series_keys else x

    def _build_appended_columns(self, inputs: list[Array], is_extra: Array) -> pd.DataFrame:
        objective = self.data.task.get_objective()
        columns = {
            f"{key}:{index}": column
            for key, values in zip(self.recipe.inputs, inputs, strict=True)
            for index, column in enumerate(objective.apply_link(values).T)
        }
        if self.recipe.extra and self.recipe.extra["flag"]:
            columns["is_extra"] = is_extra
        return pd.DataFrame(columns, copy=False)

    def describe_columns(self) -> tuple[list[str], list[int], SeriesLayout | None]:
        """Return the source of every column, the indices of the categorical ones, and a forecaster's layout."""
        if self.pipeline is None:
            return [key for key in self.recipe.inputs for _ in self.data.task.outputs], [], None
        names, categorical = self.pipeline.names, self.pipeline.encoder.categorical
        if self.series_keys is None:
            return names, categorical, None
        offset = self.series_keys.layout.width
        clocks = tuple(offset + index for index, name in enumerate(names) if name in self.pipeline.clocks)
        layout = replace(self.series_keys.layout, clocks=clocks)
        return ["(series)"] * offset + names, [offset + index for index in categorical], layout


def build_matrices(builder: MatrixBuilder, job: FitJob, results: StepResults, shared: Shared) -> Matrices:
    data, folds = shared(job.context_key)
    fold, recipe, pipeline = folds.get_fold(job.fold), builder.recipe, builder.pipeline
    if recipe.derived_key not in ("", data.derived_key):
        raise UserError(
            "Its side tables, or the reading of its columns, have changed since it was trained. Train it again."
        )
    # A repeat stacks only its own OOF columns. The models of other repeats have seen this fold's labels.
    oofs = {key: shared(key).oof[fold.repeat] for key in recipe.dependencies}
    extra = shared(get_extra_key(recipe.extra, job.context_key)) if recipe.extra else None
    pseudo_labels = shared(recipe.pseudo["key"]) if recipe.pseudo else None
    rows = select_training_rows(recipe, data, folds, job.fold, oofs, extra, pseudo_labels)

    frames = [builder.select_columns(frame) for frame in (data.train, data.test)]
    if extra:
        frames.append(builder.select_columns(extra.frame))
    table_key = hash_values(data.key, recipe.derived_key, recipe.extra and recipe.extra["key"], list(frames[0]))
    parts = pipeline.prepare_frames(frames, table_key, results) if pipeline else map(Features, frames)
    labelled, test, *extra_parts = parts
    train = _select_rows_with_mapping(labelled, rows.train_indices, results.scratch)
    if extra or recipe.pseudo:
        added = [part.select_rows(rows.extra_indices) for part in extra_parts]
        train = concatenate_features([train, *added, test.select_rows(rows.pseudo_indices)])
    indices = fold.validation_indices
    validation, target = labelled.select_rows(indices), _build_fold_target(data.task, folds, rows)
    if not recipe.model.history:  # A forecaster damps its own trend.
        target.trend_damping = _compute_trend_damping(folds, rows)
    if pipeline:
        fold_key = hash_values(table_key, recipe.compute_rows_key(job.context_key), job.fold)
        train, validation, test = pipeline.fit_custom_steps([train, validation, test], target, fold_key, results)
    warnings = list(_iter_lag_warnings(train.frame, validation.frame, list(frames[0]))) if folds.is_time_ordered else []

    x = builder.fit_transform(
        train, [oofs[key][rows.train_indices] for key in recipe.inputs], target, rows.train_indices
    )
    del train
    validation_x = x[:0]
    if len(indices):
        validation_x = builder.transform(validation, [oofs[key][indices] for key in recipe.inputs])
    train_metric_column = select_metric_column(getattr(data, "metric_column", None), rows.train_indices, len(rows.y))
    metric_column = select_metric_column(getattr(data, "metric_column", None), indices)
    names, categorical, series = builder.describe_columns()
    return Matrices(
        task=data.task,
        train=Rows(x, rows.y, rows.sample_weight, metric_column=train_metric_column),
        validation=Rows(validation_x, data.y[indices], data.get_sample_weight(indices), metric_column=metric_column),
        test=builder.transform(test, [shared(key).test for key in recipe.inputs]),
        holdout=rows.holdout,
        groups=rows.groups,
        is_ordered=folds.is_time_ordered,
        names=names,
        categorical=categorical,
        pipeline=pickles.serialize_object(pipeline, 5 * job.model_mb) if job.model_mb else None,
        trial_count=rows.trial_count,
        warnings=warnings,
        series=series,
    )


def _concatenate_inputs(inputs: list[Array]) -> Array:
    return np.ascontiguousarray(np.concatenate([values.T for values in inputs]).T)


def _build_fold_target(task: Task, folds: FoldPlan, rows: TrainingRows) -> FoldTarget:
    labels = (
        pd.DataFrame(rows.y.astype(int), columns=task.targets) if task.class_count else decode_targets(task, rows.y)
    )
    signals = summarise_target(task.encode_targets(rows.y))
    is_ordered = folds.inner_folds_are_ordered
    return FoldTarget(signals, rows.sample_weight, rows.inner_folds, is_ordered, labels.squeeze(axis=1), rows.times)


def _compute_trend_damping(folds: FoldPlan, rows: TrainingRows) -> float:
    forecast = folds.forecast
    if not (forecast and forecast.days) or rows.times is None:
        return 0.0
    year_periods = round(YEAR_DAYS / forecast.days)
    return compute_unconfirmed_share(int(rows.times.max()) + 1, forecast.gap + forecast.horizon, year_periods)


def _iter_lag_warnings(train: pd.DataFrame, validation: pd.DataFrame, input_columns: list[str]) -> Iterator[str]:
    for name in train.columns.intersection(validation.columns).difference(input_columns):
        missing_fraction = validation[name].isna().mean()
        if missing_fraction > 0.5 and missing_fraction > train[name].isna().mean() + 0.25:
            yield (
                f"'{name}' is missing for {missing_fraction:.0%} of a fold's scored rows, and for far fewer training "
                "rows. A lag must be at least as long as the horizon."
            )


def _select_rows_with_mapping(part: Features, rows: Array, scratch: ScratchCache) -> Features:
    """Select `rows`, into memory-mapped files if they are many: a copy per worker would need more memory than a fit."""
    frame = part.frame
    if len(rows) * frame.shape[1] < _MIN_MAPPED_CELLS or frame.shape[1] > _MAX_MAPPED_COLUMNS:
        return part.select_rows(rows)
    columns = {
        name: scratch.map_rows(values.to_numpy(), rows) if values.dtype.kind == "f" else values.array[rows]
        for name, values in frame.items()
    }
    return Features(pd.DataFrame(columns, copy=False), {name: block[rows] for name, block in part.blocks.items()})
