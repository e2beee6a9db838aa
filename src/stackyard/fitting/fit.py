"""The job that workers run: one member on one fold and one bag."""

import time
from dataclasses import replace

import numpy as np

from stackyard.arrays import Array
from stackyard.config.models import Encoding
from stackyard.digest import hash_array, hash_values
from stackyard.engine.jobs import Shared
from stackyard.engine.scratch import ScratchCache
from stackyard.errors import UserError
from stackyard.features.sharing import enable_result_sharing
from stackyard.fitting.bag_model import TEST, FittedBag
from stackyard.fitting.jobs import FitJob, FitResult
from stackyard.fitting.matrices import Matrices, MatrixBuilder, build_matrices
from stackyard.fitting.step_results import StepResults
from stackyard.fitting.target_model import import_library
from stackyard.members.fits import FitInfo
from stackyard.members.recipe import Recipe
from stackyard.models.base import select_block
from stackyard.store import pickles
from stackyard.usercode.file_tracking import run_user_code

_TRAINING_LOSS_ROWS = 500


def get_fold_matrices(job: FitJob, scratch: ScratchCache, shared: Shared) -> list[Matrices]:
    """Return the matrices of the job's model and of its margin model. Each is built once for all workers."""

    def get_matrices(recipe: Recipe, key: str) -> Matrices:
        def build() -> Matrices:
            results = StepResults(scratch, job.cache, job.directory)
            with (
                enable_result_sharing(results),
                run_user_code(recipe.sources, job.directory, results.untracked_directories) as dependencies,
            ):
                data, folds = shared(job.context_key)
                matrices = build_matrices(MatrixBuilder(recipe, data, folds, shared), job, results, shared)
            return replace(matrices, file_dependencies=results.file_dependencies | dependencies)

        return build() if recipe.model.encoding == Encoding.PREDICTIONS else scratch.get_or_compute(key, build)

    return list(map(get_matrices, filter(None, [job.recipe, job.recipe.margin]), job.matrix_keys))


def run_fit(scratch: ScratchCache, shared: Shared, threads: int, job: FitJob) -> FitResult:
    start_time = time.perf_counter()
    matrices = get_fold_matrices(job, scratch, shared)
    main = matrices[0]
    with run_user_code(job.recipe.sources, job.directory, [scratch.directory]) as dependencies:
        import_library(job.recipe.model)
        preparing_seconds, cpu_start_time = time.perf_counter() - start_time, time.process_time()
        model = FittedBag(job.recipe, job, matrices, threads)
        training_end_time = time.perf_counter()
        validation = _predict_validation(model, replace(job, deadline=None), matrices, threads)
        test = model.predict([part.test for part in matrices])
        sample = np.arange(0, len(main.train), -(-len(main.train) // _TRAINING_LOSS_ROWS))
        in_sample = model.predict([select_block(part.train.x, sample) for part in matrices])
        library_seconds = time.process_time() - cpu_start_time
        if not (np.isfinite(validation).all() and np.isfinite(test).all()):
            raise UserError("The model predicted NaN or infinity. Check its parameters and features.")
        importances = model.compute_importances(main.names)
        serialized = _serialize_model(model, job.model_mb)
    info = FitInfo(
        seconds=time.perf_counter() - start_time,
        library_seconds=library_seconds,
        row_count=len(main.train),
        best_iterations=[target.iterations[TEST] for target in model.models],
        last_iteration=model.last_iteration,
        seeded=any(getattr(target.learner, "seeded", True) for target in model.models if target.learner),
        fingerprint=hash_values([hash_array(values.astype(np.float32)) for values in (validation, test)]),
        training_loss=float(main.task.compute_row_losses(main.train.y[sample], in_sample, job.recipe.loss).mean()),
        importances=importances,
        preparing_seconds=preparing_seconds,
        warnings=main.warnings,
        round_seconds=model.round_seconds,
        predicting_seconds=time.perf_counter() - training_end_time,
    )
    pipelines = {
        key: part.pipeline
        for key, part in zip(job.matrix_keys, matrices, strict=True)
        if part.pipeline and job.returns_pipelines
    }
    return FitResult(
        validation, test, info, serialized, pipelines, main.file_dependencies | dependencies, model.cutoffs
    )


def _predict_validation(model: FittedBag, job: FitJob, matrices: list[Matrices], threads: int) -> Array:
    main = matrices[0]
    y_pred = np.empty((len(main.validation), len(main.task.outputs)))
    for half, rows in enumerate(main.holdout.validation_halves):
        if main.holdout.cross_fit_indices is not None:
            other_half = replace(main, train=main.train.select_rows(main.holdout.cross_fit_indices[half]))
            model = FittedBag(job.recipe, job, [other_half], threads)
        y_pred[rows] = model.predict([select_block(part.validation.x, rows) for part in matrices], half)
    return y_pred


def _serialize_model(model: FittedBag, max_megabytes: float) -> bytes | None:
    if not max_megabytes:
        return None
    for target in model.models:
        if target.learner:
            target.learner.truncate_to_iteration(target.iterations[TEST])
    return pickles.serialize_object(model, max_megabytes)
