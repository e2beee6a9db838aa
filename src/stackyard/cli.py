"""The command line: parses the arguments, runs a stage, and prints errors."""

import atexit
import gc
import io
import os
import sys
import time
from contextlib import suppress
from functools import partial

from stackyard.errors import UserError, require_choice
from stackyard.stages import STAGES

_SETTINGS_HELP = """\
Common settings (conf/config.yaml has them all; `stackyard run --cfg job` prints them):
  metric=auc|logloss|accuracy|qwk|map3|rmse|rmsle|mae|…   target=  id=  drop=[…]  cv=  schema=FILE
  portfolio=quick|default|best   budget=SECONDS   model=   features=   name=   seed=
  bag.count=  bag.rows=  bag.columns=   tune.trials=   engine=local|dask   device=cpu|gpu
  input=DIR  output=DIR
-m sweeps over listed values: stackyard train -m model=lightgbm,xgboost bag.rows=0.6,0.9"""
_SWEEP_FLAGS = {"-m", "--multirun"}
_INTERRUPTED_EXIT_CODE = 130
_GC_THRESHOLD = 100_000  # With the default, collections take a tenth of the time of importing the libraries.


def run_program() -> None:
    """Run `main` as the process's entry point, and exit without the interpreter's slow teardown of the libraries."""
    exit_code = 1

    def exit_immediately() -> None:
        with suppress(OSError):  # The reader of a pipe may have exited.
            sys.stdout.flush()
        os._exit(exit_code)

    atexit.register(exit_immediately)  # The first handler to be registered runs last.
    try:
        exit_code = main()
    except SystemExit as error:  # from Hydra's argument parser
        exit_code = int(bool(error.code))


def main(arguments: list[str] | None = None) -> int:
    start_time = time.monotonic()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # The terminal's encoding may lack a character of a column name.
    if arguments is None:
        arguments = sys.argv[1:]
    if not arguments or arguments[0] == "help" or {"-h", "--help"} & set(arguments):
        stages = "\n".join(f"  {name:<12} {stage.purpose}" for name, stage in STAGES.items())
        print(f"Usage: stackyard STAGE [-m] key=value …\n\nStages:\n{stages}\n\n{_SETTINGS_HELP}")
        return 0
    if arguments == ["--version"]:
        from importlib.metadata import version

        print(version("stackyard"))
        return 0
    try:
        _run_command(arguments, start_time)
    except UserError as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Stopped. Every finished fit is kept, and the same command continues from there.", file=sys.stderr)
        return _INTERRUPTED_EXIT_CODE
    return 0


def _run_command(arguments: list[str], start_time: float) -> None:
    is_sweep = not _SWEEP_FLAGS.isdisjoint(arguments)
    stage, *overrides = [argument for argument in arguments if argument not in _SWEEP_FLAGS] or [""]
    require_choice("stage", stage, STAGES)
    gc.set_threshold(_GC_THRESHOLD)

    from stackyard.engine.machine import ONE_THREAD

    os.environ.update(ONE_THREAD)  # The cores are reserved for the fits. This must precede the import of NumPy.

    from stackyard.workspace import Workspace

    if any(override.startswith(("-", "hydra/", "hydra.")) for override in overrides):
        from stackyard.config.launching import run_with_hydra
        from stackyard.launcher_slots import run_in_slot
        from stackyard.migrations.format_1 import migrate_output

        run_with_hydra(overrides, is_sweep, migrate_output, partial(run_in_slot, stage))
    elif is_sweep:
        Workspace().sweep(stage, *overrides)
    else:
        Workspace().run_job(stage, overrides, {}, start_time=start_time)
