"""The messages between the parent and a worker. Importing this module imports no model library."""

from dataclasses import dataclass
from pathlib import Path

from stackyard.arrays import Array
from stackyard.members.fits import FitInfo
from stackyard.members.recipe import Recipe
from stackyard.store.step_cache import StepCache
from stackyard.usercode.file_tracking import FileDependencies


@dataclass(frozen=True)
class FitJob:
    recipe: Recipe
    context_key: str  # the key under which the competition and its folds are shared
    directory: Path  # the competition's
    matrix_keys: list[str]  # for the model, and then for its margin model
    fold: int
    bag: int
    iterations: list[int] | None = None  # per target, for a fit that has no validation rows
    model_mb: float = 0.0
    returns_pipelines: bool = False
    gpu_fits: int = 1
    cache: StepCache | None = None
    deadline: float | None = None  # the `time.time()` at which training is cut off


@dataclass
class FitResult:
    validation: Array
    test: Array
    info: FitInfo
    model: bytes | None
    pipelines: dict[str, bytes]
    file_dependencies: FileDependencies
    cutoffs: list[int]  # per target, the iteration at which training was cut off, or 0
