"""The state of one command: its settings, and the competition that they open."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from stackyard import console
from stackyard.config.catalog import Catalog
from stackyard.config.settings import MemberOptions, Selection, Settings
from stackyard.engine.jobs import Engine
from stackyard.errors import UserError
from stackyard.fitting.context import FittingContext
from stackyard.members.builder import RecipeBuilder
from stackyard.members.context import Context
from stackyard.members.registry import MemberInfo
from stackyard.metrics.catalog import find_metric
from stackyard.metrics.loading import adapt_metric, load_metric
from stackyard.reporting.views import refresh_views
from stackyard.stages.data_loading import CompetitionLoader
from stackyard.stages.naming import Overrides
from stackyard.stages.persisted_settings import PersistedSettings
from stackyard.store.store import Store
from stackyard.usercode.file_tracking import FileDependencyTracker
from stackyard.usercode.fingerprints import CodeReader


@dataclass
class Session:
    directory: Path
    settings: Settings
    overrides: Overrides
    catalog: Catalog
    objects: dict[str, Any]
    store: Store
    engine: Engine
    started: float
    quiet: bool = False
    is_inspection: bool = False
    swept_keys: Sequence[str] = ()  # if this is one job of a sweep

    def get_elapsed_seconds(self) -> float:
        return time.monotonic() - self.started

    def resolve_path(self, path_setting: str) -> Path:
        return self.directory / Path(path_setting).expanduser()

    def resolve_output_path(self, path_setting: str) -> Path:
        path = self.resolve_path(path_setting)
        if any(
            path.resolve().is_relative_to(directory.resolve())
            for directory in (self.resolve_path(self.settings.input), self.store.root)
        ):
            raise UserError(
                f"to={path_setting} is inside input/ or the store, which are not written to. Choose another path."
            )
        return path

    @property
    def submission_path(self) -> Path:
        if self.settings.to:
            return self.resolve_output_path(self.settings.to)
        return self.store.submission_path

    def get_display_path(self, path: Path) -> Path:
        if path.is_relative_to(Path.cwd()):
            return path.relative_to(Path.cwd())
        return path

    @cached_property
    def context(self) -> FittingContext:
        persisted = PersistedSettings(self.store, self.overrides, self.directory)
        self.settings = settings = persisted.apply_settings(self.settings)
        metric = None
        if settings.metric:
            code_reader = CodeReader(self.file_tracker, self.objects)
            metric = load_metric(settings.metric, self.catalog, code_reader, self.file_tracker)
        loader = CompetitionLoader(
            self.get_display_path(self.resolve_path(settings.input)), settings, self.store, persisted.stated
        )
        data = loader.load_competition(metric)
        self.settings = settings = replace(settings, drop=list(data.schema.task.drop))
        metric = adapt_metric(metric or find_metric(str(data.assumed_metric)), data.task, data.form.per_class)
        context = FittingContext(
            self.resolve_path(settings.input),
            self.store,
            data,
            loader.load_folds(data),
            metric,
            self.file_tracker,
            settings.read,
            settings.drop,
            engine=self.engine,
            engine_settings=settings.engine,
            model_mb=settings.model_mb,
            cache_mb=settings.cache_mb,
        )
        if not self.quiet:
            self._print_introduction(context)
            is_experiment = settings.trial or self.is_inspection or "drop" in self.swept_keys
            persisted.save_settings(context, settings, self.is_inspection, keeps_drop=not is_experiment)
            self.warn_of_assumed_metric(context)
        return context

    @staticmethod
    def _print_introduction(context: Context) -> None:
        data = context.data
        console.print_message(
            f"{len(data.y):,} training and {len(data.test):,} test rows, {len(data.get_feature_names())} features. "
            f"Target {', '.join(data.task.targets)}: {data.task.description}, scored by {context.metric.name} on "
            f"{context.folds.description}."
        )
        for note in data.notes:
            console.print_message(note)

    @cached_property
    def builder(self) -> RecipeBuilder:
        context, settings = self.context, self.settings
        options = settings.extract_section(MemberOptions)
        return RecipeBuilder(
            context, self.catalog, self.objects, options, settings.budget, self.engine.cores, asdict(settings)
        )

    @property
    def selection(self) -> Selection:
        return self.settings.extract_section(Selection)

    @cached_property
    def file_tracker(self) -> FileDependencyTracker:
        return FileDependencyTracker(self.store, self.directory, self.resolve_path(self.settings.input))

    @staticmethod
    def warn_of_assumed_metric(context: Context) -> None:
        if context.data.assumed_metric:
            console.print_warning(
                f"No metric has been given, so {context.metric.name} is assumed. "
                "Name the competition's own with metric=NAME."
            )

    def make_member_info(self, base: str, origin: str) -> MemberInfo:
        """Return the info of the command's single member: `name=`, or else `base` followed by the overrides."""
        name = self.settings.name
        return self.overrides.make_member_info(name or base, origin, bool(name), swept_keys=self.swept_keys)

    def print_summary(self) -> pd.DataFrame:
        board, statistics = refresh_views(self.context), self.context.statistics
        table = board.head(40).dropna(axis=1, how="all")
        table = table[[name for name in table if (table[name] != "").any()]]
        table = table.replace({"overrides": r"model\.params\."}, "", regex=True)
        if len(board):
            console.print_table(list(table), table.to_numpy().tolist())
        if len(board) > len(table):
            console.print_message(f"… and {len(board) - len(table)} more in leaderboard.csv")
        console.print_message(f"Fits: {statistics.fitted} computed, {statistics.reused} reused.")
        console.log.info("Seconds inside the models' fit and predict: %.2f", statistics.library_seconds)
        if statistics.failures:
            console.print_message(
                f"Failed, and left out: {', '.join(statistics.failures)}. The causes are above.", "red"
            )
        return board
