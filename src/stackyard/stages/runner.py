"""Opens a `Session` for each command, and keeps the workers alive between commands."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from stackyard.config.compose import load_settings, open_catalog
from stackyard.config.keywords import Keywords
from stackyard.config.overrides import get_override_key
from stackyard.config.settings import EngineSettings
from stackyard.config.specs import Spec
from stackyard.engine.jobs import Engine
from stackyard.engine.local import LocalEngine
from stackyard.engine.machine import count_available_cores, require_gpu
from stackyard.errors import UserError, require_choice
from stackyard.migrations.format_1 import migrate_output
from stackyard.stages import STAGES, check_stage_keys
from stackyard.store.store import Store

if TYPE_CHECKING:
    from stackyard.stages.session import Session

_PRELOADED_MODULES = ["stackyard.fitting.fit", "stackyard.models.lightgbm", "stackyard.models.perceptron"]


class Runner:
    """`overrides` and `keywords` apply to every command in the competition's `directory`."""

    def __init__(self, directory: Path, overrides: Sequence[str], keywords: Spec) -> None:
        self.directory = directory
        self.overrides = overrides
        self.keywords = keywords
        self._engines: dict[str, Engine] = {}
        self._metric_functions: dict[str, object] = {}  # for later commands, since output/ remembers only a name
        self._user_count = 0

    @contextmanager
    def keep_workers(self) -> Iterator[None]:
        """Keep the workers alive until the outermost of these contexts exits."""
        self._user_count += 1
        try:
            yield
        finally:
            self._user_count -= 1
            while self._engines and not self._user_count:
                self._engines.popitem()[1].close()

    @contextmanager
    def open_session(
        self, stage: str | None, overrides: Sequence[str], keywords: Spec, start_time: float
    ) -> Iterator["Session"]:
        """Without a `stage`, the session prints no description of the data and persists no setting."""
        objects = Keywords()
        merged = [*self.overrides, *objects.convert_to_overrides(self.keywords)]
        merged += [*overrides, *objects.convert_to_overrides(keywords)]
        merged = list({get_override_key(override): override for override in merged}.values())
        if objects.metric_name:
            self._metric_functions[objects.metric_name] = objects.objects[objects.metric_name]
        catalog = open_catalog(self.directory, merged)
        if stage:
            check_stage_keys(stage, [*map(get_override_key, overrides), *(key.replace("__", ".") for key in keywords)])
        settings = objects.apply_objects(load_settings(catalog, merged))
        store = self._open_store(settings.input, settings.output)
        if settings.device == "gpu" and not settings.engine.address:
            require_gpu()
        with _translate_os_errors(store.output), self.keep_workers():
            engine = self._get_engine(settings.engine, store)
            if stage and STAGES[stage].starts_workers and not store.fits.directory.exists():
                engine.start_workers()  # They import their libraries while this process imports its own.

            from stackyard.stages.naming import Overrides
            from stackyard.stages.session import Session

            with store.open_for_command():
                yield Session(
                    self.directory,
                    settings,
                    Overrides([*merged, *objects.display_overrides]),
                    catalog,
                    self._metric_functions | objects.objects,
                    store,
                    engine,
                    start_time,
                    quiet=stage is None,
                    is_inspection=stage == "inspect",
                )

    def _open_store(self, input_setting: str, output_setting: str) -> Store:
        input_directory = (self.directory / Path(input_setting).expanduser()).resolve()
        output_directory = self.directory / Path(output_setting).expanduser()
        if output_directory.resolve().is_relative_to(input_directory) and input_directory != self.directory.resolve():
            raise UserError(
                f"output={output_setting} is inside input={input_setting}, which is never written. "
                "Choose another directory."
            )
        with _translate_os_errors(output_directory):
            migrate_output(output_directory)
        return Store(output_directory)

    def _get_engine(self, settings: EngineSettings, store: Store) -> Engine:
        key = f"{settings} {store.output}"
        if key not in self._engines:
            require_choice("engine.kind", settings.kind, ["local", "dask"])
            core_count = settings.workers or count_available_cores()
            if settings.kind == "dask":
                from stackyard.engine.dask import DaskEngine

                self._engines[key] = DaskEngine(settings.address, core_count, _PRELOADED_MODULES)
            else:
                log_path = store.worker_log_path
                self._engines[key] = LocalEngine(core_count, store.scratch_directory, log_path, _PRELOADED_MODULES)
        return self._engines[key]


@contextmanager
def _translate_os_errors(output_directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise UserError(
                f"The disk that holds {output_directory} is full. "
                "Every finished fit is kept: free some space and run the command again."
            ) from None
        if error.errno == errno.EFBIG:
            raise UserError(
                f"A file in {output_directory} would be larger than this system allows. "
                "Every finished fit is kept: raise the limit that `ulimit -f` shows, and run the command again."
            ) from None
        if error.filename is None:
            raise
        raise UserError(
            f"Cannot use {error.filename2 or error.filename}: {error.strerror}. Check the path and its permissions."
        ) from None
