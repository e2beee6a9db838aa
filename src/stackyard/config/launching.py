"""Passes a command to Hydra itself, for its flags (--cfg, --info) and its launchers."""

import argparse
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest.mock import patch

import hydra
from hydra.errors import HydraException
from omegaconf import DictConfig

from stackyard.config.compose import load_settings, open_catalog
from stackyard.config.overrides import expand_sweep, find_swept_keys, normalise_override
from stackyard.errors import UserError


def run_with_hydra(
    arguments: list[str],
    is_sweep: bool,
    check_output: Callable[[Path], None],
    run_job: Callable[[int, list[str], DictConfig], None],
) -> None:
    """Call `run_job(job_count, swept_keys, config)` for each job, after `check_output` on every output directory."""
    overrides = [argument for argument in arguments if "=" in argument and not argument.startswith(("-", "hydra"))]
    catalog = open_catalog(Path.cwd(), overrides)
    combinations = expand_sweep(overrides) if is_sweep else [overrides]
    for combination in combinations:
        check_output(Path(load_settings(catalog, combination).output))
    job = partial(run_job, len(combinations), find_swept_keys(combinations))

    @hydra.main(str(catalog.directories[-1]), "config", version_base="1.3")
    def run_application(config: DictConfig) -> None:
        job(config)

    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises errors, and does not print them and exit.
    normalised = {override: normalise_override(override, is_sweep) for override in overrides}
    sys.argv = ["stackyard", *["-m"] * is_sweep, *(normalised.get(argument, argument) for argument in arguments)]
    try:
        # Python 3.14 validates help texts, and one of Hydra 1.3's is not a string.
        with patch.object(argparse.ArgumentParser, "_check_help", create=True):
            run_application()
    except HydraException as error:
        raise UserError(f"Hydra cannot run this: {str(error).partition('Config search path')[0].strip()}") from None
