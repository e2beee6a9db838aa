"""The cores, memory and GPU that this process may use, container limits included."""

import shutil
import subprocess
from pathlib import Path

from stackyard.errors import UserError

ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)
_CGROUP_FILES = {  # by controller: version 2 has none
    "": ("memory.max", "anon"),
    "memory": ("memory.limit_in_bytes", "total_rss"),
}


def count_available_cores() -> int:
    import loky

    return int(loky.cpu_count())


def measure_idle_cores() -> float:
    """Return the number of idle cores among those that this process may use, measured over 50 ms."""
    import psutil

    loads, process = psutil.cpu_percent(0.05, percpu=True), psutil.Process()
    affinity = process.cpu_affinity() if hasattr(process, "cpu_affinity") else range(len(loads))
    return float(sum(1 - loads[core] / 100 for core in affinity if core < len(loads)))


def get_available_memory(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """Return the available bytes. SLURM and systemd set limits on the control group of the process, or on a parent."""
    import psutil

    available = int(psutil.virtual_memory().available)
    lines = membership.read_text().splitlines() if membership.exists() else []
    group_paths = {controller: path for _, controller, path in (line.split(":", 2) for line in lines)}
    for controller, (limit_file, usage_key) in _CGROUP_FILES.items():
        group_path = Path(group_paths.get(controller, "").lstrip("/"))
        for group in (root / controller / part for part in (group_path, *group_path.parents)):
            if (group / limit_file).exists() and (limit := (group / limit_file).read_text().strip()).isdigit():
                statistics = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
                available = min(
                    available, int(limit) - int(statistics.get(usage_key, 0))
                )  # Cached files can be evicted.
    return available


def require_gpu() -> None:
    tool = shutil.which("nvidia-smi")
    if not tool or b"GPU" not in subprocess.run([tool, "-L"], capture_output=True, check=False).stdout:
        raise UserError("device=gpu needs an NVIDIA GPU, and nvidia-smi lists none on this machine. Use device=cpu.")
