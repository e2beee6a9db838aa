"""An open competition: its data, folds and metric, and its stored members."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

from stackyard.config.reading import ReadSettings
from stackyard.dataset.competition import Competition
from stackyard.digest import hash_file, hash_values
from stackyard.errors import UserError
from stackyard.inference.files import find_input_file
from stackyard.members.dataset_version import DatasetVersion
from stackyard.members.recipe import InputFile, Recipe
from stackyard.members.registry import MemberRegistry
from stackyard.metrics.catalog import Metric
from stackyard.store.store import Store
from stackyard.usercode.file_tracking import FileDependencyTracker
from stackyard.validation.folds import FoldPlan
from stackyard.validation.scoring import Scorer

# The settings under `read` that are part of an input file's key.
_READ_KEYS = ("train", "test", "sample", "encoding", "decimal", "dayfirst")


@dataclass
class Context:
    input_directory: Path
    store: Store
    data: Competition
    folds: FoldPlan
    metric: Metric
    file_tracker: FileDependencyTracker
    read: ReadSettings
    drop: list[str]  # the columns that no submitted member may have learned from
    bundled_files: dict[str, Path] = field(default_factory=dict)  # by name; they take precedence over the input's

    @cached_property
    def key(self) -> str:
        return hash_values(self.data.key, self.folds.key)

    @cached_property
    def dataset(self) -> DatasetVersion:
        return DatasetVersion(self.store, self.data)

    @cached_property
    def members(self) -> MemberRegistry:
        return MemberRegistry(self.store, self.key, self.dataset)

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.data, self.metric)

    @cached_property
    def _file_hashes(self) -> dict[str, str]:
        return {}

    def should_refit(self, recipe: Recipe) -> bool:
        """Return whether the test rows are predicted by a fit on all rows, rather than by the folds' fits."""
        return recipe.refit or self.folds.requires_final_fit

    def find_input_file(self, name: str) -> Path:
        return self.bundled_files.get(name) or find_input_file(self.input_directory, name)

    def hash_input_file(self, name: str, purpose: str) -> str:
        if name not in self._file_hashes:
            self._file_hashes[name] = hash_file(self.find_input_file(name))
        read = {key: value for key, value in asdict(self.read).items() if key in _READ_KEYS}
        return hash_values(purpose, self._file_hashes[name], read, self.data.key)

    def is_input_unchanged(self, file: InputFile) -> bool:
        try:
            return self.hash_input_file(file.name, file.purpose) == file.key
        except UserError:  # The file is gone.
            return False
