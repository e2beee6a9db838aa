"""An open competition, with the workers that fit members on it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import pandas as pd

from stackyard.config.settings import EngineSettings
from stackyard.config.specs import Spec
from stackyard.dataset.columns import ColumnReader
from stackyard.digest import hash_values
from stackyard.engine.jobs import Engine
from stackyard.errors import UserError
from stackyard.features.custom import convert_to_plain_frame
from stackyard.fitting.extra import ExtraRows, read_extra_rows
from stackyard.inference.columns import read_inferred_columns
from stackyard.io.formats import read_table
from stackyard.io.tables import Table
from stackyard.members.context import Context
from stackyard.members.recipe import ExtraSpec, InputFile, PseudoSpec, Recipe, get_extra_key
from stackyard.store.step_cache import StepCache
from stackyard.usercode.loading import OBJECT

type Loaders = dict[str, Callable[[], Any]]


@dataclass
class FitStatistics:
    """The work that one command did."""

    fitted: int = 0
    reused: int = 0
    library_seconds: float = 0.0
    failures: dict[str, str] = field(default_factory=dict)


@dataclass(kw_only=True)
class FittingContext(Context):
    engine: Engine
    engine_settings: EngineSettings
    model_mb: float
    cache_mb: float
    statistics: FitStatistics = field(default_factory=FitStatistics)
    _extra_rows: dict[str, ExtraRows] = field(default_factory=dict)

    @property
    def cache(self) -> StepCache | None:
        """None on a cluster, whose workers do not share this disk."""
        if self.engine.shares_memory:
            return StepCache(self.store.step_cache_directory, self.cache_mb)
        return None

    @property
    def shared_key(self) -> str:
        """The key under which workers hold the data and folds. Workers may outlive an edit to a side table."""
        return hash_values(self.key, self.data.derived_key)

    def restore_columns(self, recipe: Recipe | None) -> Self:
        """Return a context without the derived and side columns that were added after `recipe` was made."""
        data = self.dataset.restore_columns(recipe.derived_key) if recipe else self.data
        if data is self.data:
            return self
        context = replace(self, data=data, _extra_rows={})
        context.members = self.members
        return context

    def get_shared_loaders(self, recipe: Recipe) -> Loaders:
        """Return the loaders of the competition, and of the tables, extra rows and labels that `recipe` uses."""
        loaders: Loaders = {self.shared_key: lambda: (self.data, self.folds)}
        loaders |= {file.key: partial(self._load_step_table, file) for file in recipe.step_tables}
        if recipe.extra:
            loaders[get_extra_key(recipe.extra, self.shared_key)] = partial(self._load_extra_rows, recipe.extra)
        if recipe.pseudo:
            loaders[recipe.pseudo["key"]] = partial(self._load_pseudo_labels, recipe.pseudo)
        return loaders

    def _load_pseudo_labels(self, spec: PseudoSpec) -> dict[str, Any]:
        if arrays := self.store.pseudo_labels.read(spec["key"]):
            return arrays
        raise UserError(f"The pseudo-labels from {spec['teacher']} are missing or damaged. Train with pseudo= again.")

    def _read_unchanged_file(self, file: InputFile) -> Table:
        if self.hash_input_file(file.name, file.purpose) != file.key:
            raise UserError(f"{file.name} has changed since this member was trained. Train it again.")
        return read_table(self.find_input_file(file.name), self.read.encoding)

    def _load_step_table(self, file: InputFile) -> pd.DataFrame:
        return convert_to_plain_frame(read_inferred_columns(self._read_unchanged_file(file), self.read))

    def _load_extra_rows(self, spec: ExtraSpec) -> ExtraRows:
        if spec["key"] not in self._extra_rows:
            reader = ColumnReader(self._read_unchanged_file(InputFile.from_extra(spec)), self.read)
            rows = read_extra_rows(reader, self.data, self.folds, self.store.scratch_directory)
            self._extra_rows[spec["key"]] = rows
        return self._extra_rows[spec["key"]]

    def describe_extra_rows(self, spec: ExtraSpec) -> Spec:
        """Return the number of extra rows, and whether they include test rows. A rerun does not read them again."""

        def describe_rows() -> Spec:
            extra = self._load_extra_rows(spec)
            return {"rows": len(extra.y), "holds_test": extra.holds_test}

        return dict(self.store.checks.get_or_compute(spec["key"], describe_rows))

    def store_objects(self, recipe: Recipe) -> None:
        for key in recipe.object_keys:
            if pickled := recipe.sources.get(OBJECT + key):
                self.store.objects.write(key, pickled.encode())

    def attach_objects(self, recipe: Recipe) -> Recipe:
        """Return a stored `recipe` with the notebook objects that the current user stored for it."""
        pickles = {key: self.store.objects.read(key) for key in recipe.object_keys}
        objects = {OBJECT + key: pickled.decode() for key, pickled in pickles.items() if pickled}
        return replace(recipe, sources=recipe.sources | objects)
