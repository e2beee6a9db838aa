"""Divides the cores between the parallel jobs of a Hydra launcher."""

import time
from pathlib import Path
from typing import cast

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from stackyard.engine.machine import count_available_cores
from stackyard.store.store import Store
from stackyard.workspace import Workspace


def run_in_slot(stage: str, job_count: int, swept_keys: list[str], config: DictConfig) -> None:
    """Wait for a free slot, and run one job of a launcher with that slot's share of the cores."""
    hydra_config = cast(DictConfig, HydraConfig.get())
    core_count = config.engine.workers or count_available_cores()
    slot_count = min(job_count, core_count)
    if (parallel_job_count := hydra_config.launcher.get("n_jobs", 1)) > 0:
        slot_count = min(slot_count, parallel_job_count)
    store = Store(Path(config.output).absolute())
    while not (lock := next(filter(None, (store.try_lock(f"slot-{index}") for index in range(slot_count))), None)):
        time.sleep(0.1)
    try:
        overrides = [*hydra_config.overrides.task, f"engine.workers={core_count // slot_count}"]
        Workspace().run_job(stage, overrides, {}, swept_keys)
    finally:
        lock.release()
