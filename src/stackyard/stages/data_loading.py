"""Opens the competition: from the cache, from its stored schema, or by inference."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from stackyard.config.settings import Settings
from stackyard.dataset.columns import expand_patterns
from stackyard.dataset.competition import Competition
from stackyard.dataset.loading import load_competition
from stackyard.digest import hash_file, hash_values
from stackyard.errors import UserError, format_values
from stackyard.inference.adversarial import compute_adversarial_weights
from stackyard.inference.files import Listing, find_input_file, list_input_files, resolve_file_names
from stackyard.io.formats import SUFFIX
from stackyard.io.input_files import InputFiles
from stackyard.keys import get_library_version, hash_package_source
from stackyard.metrics.catalog import Metric, find_metric
from stackyard.metrics.kinds import MetricInput
from stackyard.metrics.loading import make_grouped_metric, set_input_kind
from stackyard.migrations.format_1_dataset import keep_format_1_columns
from stackyard.migrations.format_1_readings import find_format_1_reading
from stackyard.schema.conversion import find_differences, from_plain, to_plain
from stackyard.schema.editing import get_value, remove_value
from stackyard.schema.schema import TRAIN, Schema
from stackyard.stages.stated_schema import StatedSchema
from stackyard.store import pickles
from stackyard.store.store import Store
from stackyard.validation.folds import FoldPlan
from stackyard.validation.repository import FoldRepository

_MAX_CACHED_MB = 2000
_LARGE_FILE_BYTES = 50 * 2**20


@dataclass(frozen=True)
class StoredReading:
    """The result of inference for one content of input/ and one set of overrides."""

    schema: Schema
    notes: tuple[str, ...]
    input_kind: MetricInput  # of the metric, which a custom one need not declare
    data_key: str  # under which the members of this reading are indexed
    code_hash: str  # of the inference code with which `schema` was last compared
    differences: tuple[str, ...] = ()  # the keys for which that code infers another value


@dataclass
class CompetitionLoader:
    input_directory: Path
    settings: Settings
    store: Store
    stated: StatedSchema = field(default_factory=StatedSchema)

    def load_competition(self, metric: Metric | None) -> Competition:
        """Return the competition. Its `schema.task.drop` is `drop=` with the patterns expanded."""
        try:
            data = self._load_with_cache(metric)
        except UserError as error:
            if not self.stated.origin:
                raise
            raise UserError(f"{error}\nThe schema is from {self.stated.origin}. schema=auto forgets it.") from None
        names = [*data.columns, *data.train_only_columns]
        drop = [name for pattern in self.settings.drop for name in expand_patterns([pattern], names) or [pattern]]
        data.schema = replace(data.schema, task=replace(data.schema.task, drop=tuple(dict.fromkeys(drop))))
        data.assumed_metric = None if metric else data.schema.task.metric
        data.file_hashes = self._file_hashes
        return data

    def load_folds(self, data: Competition) -> FoldPlan:
        return self._folds.load_folds(data)

    @cached_property
    def _folds(self) -> FoldRepository:
        cv = self.settings.cv
        return FoldRepository(self.store, cv, find_input_file(self.input_directory, cv.file) if cv.file else None)

    @cached_property
    def _inputs(self) -> InputFiles:
        return InputFiles(self.input_directory, self.store.archives_directory)

    @cached_property
    def _statement(self) -> dict[str, Any]:
        return self.stated.apply_overrides(self.settings)

    @cached_property
    def _stated_tables(self) -> dict[str, tuple[str, ...]]:
        tables = from_plain(Schema, remove_value(self._statement, "relationships")).tables
        return {name: table.files for name, table in tables.items()}

    @cached_property
    def _listing(self) -> Listing:
        return list_input_files(self._inputs, bool(self._stated_tables.get(TRAIN)))

    @cached_property
    def _file_hashes(self) -> dict[str, str]:
        """Return the hash of every input file that may hold a table."""
        paths = [self._inputs.get_container(name) for name in self._listing.files if SUFFIX.search(name)]
        for name in (name for names in self._stated_tables.values() for name in names):
            try:
                paths += map(self._inputs.get_container, resolve_file_names([name], self._inputs, self._listing.files))
            except UserError:
                continue  # It is in a listed archive, or else inference reports it.
        return {self._inputs.get_name(path): self._hash_input_file(path) for path in dict.fromkeys(paths)}

    def _hash_input_file(self, path: Path) -> str:
        """A large file is hashed again only when its metadata has changed."""
        status = path.stat()
        if status.st_size < _LARGE_FILE_BYTES:
            return hash_file(path)
        key = hash_values(str(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        return str(self.store.checks.get_or_compute(key, lambda: hash_file(path)))

    def _compute_reading_key(self, metric: Metric | None) -> str:
        """Hash everything that inference depends on, except for its code, `drop=` and files that are not tables."""
        settings, cv = self.settings, self.settings.cv
        fold_settings: list[object] = [cv.column, cv.group, cv.requires_forecast, cv.allows_forecast]
        fold_settings += [cv.time, cv.series, cv.horizon, cv.gap] if cv.requires_forecast else []
        statement = remove_value(self._statement, "task.drop")
        other_settings = [settings.read, settings.related, settings.keep, metric and metric.identity]
        return hash_values(self._file_hashes, statement, fold_settings, other_settings)

    def _load_with_cache(self, metric: Metric | None) -> Competition:
        reading_key, code_hash = self._compute_reading_key(metric), hash_package_source(__name__)
        versions = [get_library_version(name) for name in ("pandas", "pyarrow", "numpy")]
        key = hash_values(
            reading_key, self.settings.drop, str(self.input_directory), self._listing, code_hash, versions
        )
        cache = self.store.dataset_cache
        if not self.stated.refresh and (content := cache.read(key)):
            cached: Competition = pickles.deserialize_object(content)
            return cached
        data = self._load_or_infer(metric, reading_key, hash_values(code_hash, self._listing))
        max_mb = _MAX_CACHED_MB if data.related else _MAX_CACHED_MB / 5  # A large plain table is parsed as fast.
        if (data.train.size + data.test.size) * 8 < max_mb * 2**20 and (
            content := pickles.serialize_object(data, max_mb)
        ):
            for older_key in cache.list_keys():
                cache.remove(older_key)
            cache.write(key, content)
        return data

    def _load_or_infer(self, metric: Metric | None, key: str, code_hash: str) -> Competition:
        """A stored reading is kept while members depend on it, even if newer code would infer another."""
        record = None if self.stated.refresh else self.store.schemas.read(key)
        stored = record and from_plain(StoredReading, record)
        if stored and _depends_on_drop(stored.schema, self.settings.drop):
            stored = None
        if stored and stored.code_hash == code_hash:
            return self._load_reading(stored, metric)
        from stackyard.inference.pipeline import infer_competition  # A cached rerun is faster without it.

        has_members = bool(stored and self.store.list_context_keys())
        try:
            data, used_metric = infer_competition(
                self._statement, self.settings, metric, self._inputs, self._listing, self.store.scratch_directory
            )
        except UserError:
            if stored and has_members:
                return self._load_reading(stored, metric)
            raise
        inferred = StoredReading(data.schema, tuple(data.notes), used_metric.input_kind, data.key, code_hash)
        if not stored and (earlier := self._find_format_1_reading(data, used_metric)):
            stored, has_members = replace(inferred, schema=earlier[0], data_key=earlier[1], notes=earlier[2]), True
        reading = inferred
        if stored and has_members:
            differences = _list_differences(stored.schema, data.schema)
            if differences or stored.data_key != data.key:
                reading = replace(stored, code_hash=code_hash, differences=differences or ("the values of some cells",))
        self.store.schemas.write(key, to_plain(reading))
        return data if reading is inferred else self._load_reading(reading, metric)

    def _find_format_1_reading(self, data: Competition, metric: Metric) -> tuple[Schema, str, tuple[str, ...]] | None:
        """Return the schema, data key and notes of migrated members, unless the user has stated another reading."""
        has_stated_kinds = get_value(self._statement, "tables.train.columns")
        if "format_1" not in self.store.state or self.stated.refresh or has_stated_kinds:
            return None
        may_swap_classes = not get_value(self._statement, "task.classes")
        load = partial(self.load_schema, metric=metric)
        reading = find_format_1_reading(data, self._inputs, load, self._folds, may_swap_classes)
        if self.stated.origin or self.settings.keep:
            return reading
        return keep_format_1_columns(self.store, reading, data, self._inputs, load, self.settings.related)

    def _load_reading(self, reading: StoredReading, metric: Metric | None) -> Competition:
        task = reading.schema.task
        if metric is None or not metric.is_custom:
            metric = find_metric(str(task.metric))
        elif "takes" in metric.undeclared:
            metric = set_input_kind(metric, reading.input_kind)
        data = self.load_schema(reading.schema, make_grouped_metric(metric) if task.group else metric)
        data.key, data.notes = reading.data_key, list(reading.notes)
        if reading.differences:
            data.notes.append(
                "This output/ keeps the reading that its members were made on. A new one would differ in "
                f"{format_values(reading.differences)}. To adopt it and train again: schema=refresh"
            )
        return data

    def load_schema(self, schema: Schema, metric: Metric) -> Competition:
        """Load the input files as the complete `schema` states, with no inference."""
        schema = replace(schema, task=replace(schema.task, drop=tuple(self.settings.drop)))
        return load_competition(schema, self._inputs, metric, self.store.scratch_directory, compute_adversarial_weights)


def _depends_on_drop(schema: Schema, drop: list[str]) -> bool:
    """Return whether `drop` may select other targets than `schema` has. Only columns that test lacks can do so."""
    names = [*(schema.task.targets or ()), *schema.task.train_only]
    return set(expand_patterns(drop, names)) != set(expand_patterns(schema.task.drop, names))


def _list_differences(first: Schema, second: Schema) -> tuple[str, ...]:
    """Return the dotted keys whose values differ, ignoring `task.drop` and the texts that give evidence."""
    first_plain, second_plain = (remove_value(to_plain(schema), "task.drop") for schema in (first, second))
    equal_lists = [key for key in ("relationships", "excluded_features") if getattr(first, key) == getattr(second, key)]
    return tuple(path for path in find_differences(first_plain, second_plain) if path not in equal_lists)
