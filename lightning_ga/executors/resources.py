"""What this machine, or the container around this process, has to offer."""

import os
from contextlib import suppress
from pathlib import Path

import joblib
import psutil
import torch

from lightning_ga.core.errors import InputError
from lightning_ga.core.fork import KEPT_BY_MALLOC
from lightning_ga.core.settings import TrainerArguments
from lightning_ga.core.threads import short_spin

# The files with a control group's memory limit and use, for versions 2 and 1.
_CGROUP_FILES = {
    "": ("memory.max", "memory.stat", "anon"),
    "memory": ("memory.limit_in_bytes", "memory.stat", "total_rss"),
}


def cores() -> int:
    """Physical cores, within this process's affinity and its container's quota."""
    return int(min(joblib.cpu_count(), joblib.cpu_count(only_physical_cores=True)))


def worker_environment(threads: int) -> dict[str, str]:
    """The environment variables that a worker process needs before it imports torch."""
    return {
        **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads)),
        **dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(KEPT_BY_MALLOC)),
        **short_spin(),
        # CUDA would put all streams in 8 queues, where they wait for each other.
        "CUDA_DEVICE_MAX_CONNECTIONS": os.environ.get("CUDA_DEVICE_MAX_CONNECTIONS", "32"),
    }


def free_memory(root: Path = Path("/")) -> int:
    """The bytes that new processes may take, within the limit of every control group around this one."""
    free = psutil.virtual_memory().available
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        limit, stat, used = _CGROUP_FILES[controller]
        group = Path(path.lstrip("/"))
        for each in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / controller / each
            with suppress(OSError, ValueError):  # No such group here, or a limit of "max".
                counts = dict(map(str.split, (folder / stat).read_text().splitlines()))
                free = min(free, int((folder / limit).read_text()) - int(counts[used]))
    return free


def choose_devices(trainer: TrainerArguments) -> tuple[str, list[int]]:
    """The accelerator's name, and the indices of the devices to use."""
    available = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    wanted = {"auto": ("cuda", "mps", "cpu"), "gpu": ("cuda", "mps")}.get(trainer.accelerator, (trainer.accelerator,))
    name = next((each for each in wanted if available[each]), None)
    if name is None:
        raise InputError(
            f"trainer.accelerator: '{trainer.accelerator}' was asked for, but torch sees no GPU. Use auto or cpu."
        )
    if name != "cuda" or trainer.devices == "auto":
        return name, list(range(available[name]))
    devices = list(trainer.devices if isinstance(trainer.devices, tuple) else range(int(trainer.devices)))
    if not devices or max(devices) >= available[name]:
        raise InputError(f"trainer.devices: {trainer.devices} was asked for, but torch sees {available[name]} GPUs.")
    return name, devices
