"""Runs every level of a stored ensemble on new rows."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from stackyard import console
from stackyard.arrays import Array
from stackyard.engine.jobs import format_error
from stackyard.engine.scratch import ScratchCache
from stackyard.errors import UserError, format_override, format_values
from stackyard.features.sharing import enable_result_sharing
from stackyard.fitting.bag_model import FittedBag
from stackyard.fitting.context import FittingContext
from stackyard.fitting.fit import get_fold_matrices
from stackyard.fitting.jobs import FitJob
from stackyard.fitting.matrices import MatrixBuilder, build_matrices
from stackyard.fitting.postprocess import apply_postprocess
from stackyard.fitting.scheduler import repair_predictions, repair_training
from stackyard.fitting.step_results import StepResults
from stackyard.fitting.training import Training
from stackyard.members.fits import Slot, get_fit_name, get_matrix_names
from stackyard.members.kinds import Origin
from stackyard.members.recipe import Recipe, get_extra_key
from stackyard.members.registry import Member
from stackyard.store import pickles
from stackyard.usercode.loading import enable_imports, load_objects

_PROBE_ROW_COUNT = 64
_PROBE_TOLERANCE = 1e-3  # relative to the spread of the stored predictions


def predict_rows(context: FittingContext, top: Member, frame: pd.DataFrame, fold: int | None = None) -> Array:
    """Return the predictions of `top` for `frame`. With `fold`, use only the first bag of that fold's models."""
    lineage = context.members.get_lineage(top)
    if imported := [member.name for member in lineage if member.recipe is None]:
        raise UserError(
            f"{top.name} holds the imported predictions {format_values(imported)}, which have no model to run on new "
            f"rows.\nStack and blend without them ({format_override('exclude', imported[:1])}) and submit again, or "
            "choose another member with name=."
        )
    predictions: dict[str, Array] = {}
    with context.store.open_scratch_directory() as directory:
        for member in lineage:
            member_context = context.restore_columns(member.recipe)
            columns = frame if member_context is context else frame[list(member_context.data.columns)]
            rows = _Rows(columns, [predictions[key] for key in member.inputs])
            predictions[member.key] = _predict_member(member_context, member, rows, fold, ScratchCache(directory))
    return predictions[top.key]


@dataclass(frozen=True)
class _Rows:
    frame: pd.DataFrame
    inputs: list[Array]  # the predictions of a stacker's inputs for these rows


def _predict_member(
    context: FittingContext, member: Member, rows: _Rows, fold: int | None, scratch: ScratchCache
) -> Array:
    if member.info.origin == Origin.INTERIM:
        return _predict_interim_stack(context, member, rows)
    training = repair_training(context, member)
    recipe, directory = training.recipe, context.file_tracker.directory
    context.file_tracker.require_unchanged(recipe.to_record(), member.name)
    predictor = _Predictor(training, scratch, rows)
    try:
        with (
            enable_imports(recipe.sources, directory),
            threadpool_limits(1),
            enable_result_sharing(StepResults(scratch, context.cache, directory)),
        ):
            load_objects(recipe.sources)  # If one cannot be loaded, neither can the models, and a refit would fail.
            if fold is None:
                predictions = training.aggregate_over_test_folds(predictor.predict)
            else:
                predictions = predictor.predict((fold, 0))
    except Exception as error:
        raise UserError(f"{member.name} could not predict these rows. {format_error(error)}") from None
    return apply_postprocess(recipe, context, predictions, lambda: rows.frame)


def _predict_interim_stack(context: FittingContext, member: Member, rows: _Rows) -> Array:
    content = context.store.models.read(member.key)
    if content is None:
        raise UserError("The model of the interrupted run's submission is gone. Run `stackyard stack` and `submit`.")
    predictions: Array = pickles.deserialize_object(content)(rows.inputs)
    return predictions


class _MissingModelError(Exception):
    pass


class _Predictor:
    """Predicts with a member's stored models, and refits those that are missing or no longer work."""

    def __init__(self, training: Training, scratch: ScratchCache, rows: _Rows) -> None:
        self.training, self.context, self.scratch, self.rows = training, training.context, scratch, rows
        self._shared: dict[str, Any] = {}
        self._matrices: dict[tuple[int, str], list[Any]] = {}
        self._has_reported_refit = False
        # The key changes with stackyard's code and with the versions of the libraries.
        current_key = training.recipe.compute_fit_key(self.context.key)
        self._upgrade_suffix = "" if current_key == training.member.fit_key else f"-{current_key}"

    def predict(self, slot: Slot) -> Array:
        # After an upgrade, an old model must never be given a new pipeline's columns, or the reverse. So either both
        # reproduce the stored predictions, or both are refitted and stored under other keys.
        suffix = ""
        if self._upgrade_suffix and not self._reproduces_stored_predictions(slot):
            suffix = self._upgrade_suffix
        if (slot[0], suffix) not in self._matrices:
            self._matrices = {(slot[0], suffix): self._transform_rows(self.rows, slot, suffix, can_refit=True)}
        key = get_fit_name(self.training.member, slot) + suffix
        model = self._load_model(key)
        if model is None:
            job = self._make_refit_job(slot)
            model = FittedBag(job.recipe, job, get_fold_matrices(job, self.scratch, self.load_shared), 1)
            self._store_model(key, model, self.context.model_mb)
        predictions: Array = model.predict(self._matrices[slot[0], suffix])
        return predictions

    def _reproduces_stored_predictions(self, slot: Slot) -> bool:
        """Return whether the stored pipelines and model give the stored predictions for the first test rows."""
        expected = self.training.load_fit(slot)["test"]
        tolerance = _PROBE_TOLERANCE * expected.std(axis=0) + 1e-6 * np.abs(expected).mean(axis=0)
        try:
            model = self._load_model(get_fit_name(self.training.member, slot))
            if model is None:
                return False
            actual = model.predict(self._transform_rows(self._probe_rows, slot, "", can_refit=False))
            return bool((np.abs(actual - expected[:_PROBE_ROW_COUNT]) <= tolerance).all())
        except Exception:  # An object from another version of a library can fail in any way.
            return False

    @cached_property
    def _probe_rows(self) -> _Rows:
        inputs = [self.load_shared(key).test[:_PROBE_ROW_COUNT] for key in self.training.member.inputs]
        return _Rows(self.context.data.test.iloc[:_PROBE_ROW_COUNT], inputs)

    def _transform_rows(self, rows: _Rows, slot: Slot, suffix: str, can_refit: bool) -> list[Any]:
        """Return the matrix of `rows` for the model, followed by that for its margin model."""
        context, matrices = self.context, []
        recipes: list[Recipe] = list(filter(None, [self.training.recipe, self.training.recipe.margin]))
        for recipe, key in zip(recipes, get_matrix_names(self.training.member, slot[0]), strict=True):
            builder = MatrixBuilder(recipe, context.data, context.folds, self.load_shared)
            if builder.pipeline and (pipeline := self._load_model(key + suffix)):
                builder.pipeline = pipeline
            elif builder.pipeline and not can_refit:
                raise _MissingModelError
            elif builder.pipeline:
                job = self._make_refit_job(slot)
                results = StepResults(self.scratch, context.cache, context.file_tracker.directory)
                build_matrices(builder, job, results, self.load_shared)
                self._store_model(key + suffix, builder.pipeline, 5 * context.model_mb)
            extra = [self.load_shared(get_extra_key(recipe.extra, context.shared_key)).frame] if recipe.extra else []
            matrices.append(builder.transform_new(rows.frame, rows.inputs, extra))
        return matrices

    def load_shared(self, key: str) -> Any:
        if key not in self._shared:
            if load := self.context.get_shared_loaders(self.training.recipe).get(key):
                self._shared[key] = load()
            else:
                self._shared[key] = repair_predictions(self.context, self.context.members.get_by_key(key))
        return self._shared[key]

    def _load_model(self, key: str) -> Any:
        content = self.context.store.models.read(key)
        try:
            with warnings.catch_warnings(action="ignore"):  # about library versions, which `predict` verifies itself
                return content and pickles.deserialize_object(content)
        except Exception:  # Another version of a library, or of Python, wrote it.
            return None

    def _store_model(self, key: str, model: object, megabytes: float) -> None:
        if content := pickles.serialize_object(model, megabytes):
            self.context.store.models.write(key, content)

    def _make_refit_job(self, slot: Slot) -> FitJob:
        if not self._has_reported_refit:
            self._has_reported_refit = True
            causes = "absent, over model_mb, damaged or another user's."
            if self._upgrade_suffix:
                causes = (
                    "absent or do not work with this version of stackyard, Python or a library. "
                    "Its predictions may differ from the stored ones."
                )
            console.print_message(f"Refitting {self.training.member.name}: its stored models are {causes}")
        return self.training.make_job(slot)
