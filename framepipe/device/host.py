"""How much of the machine this process may use."""

import math
import os
from pathlib import Path

import psutil
import torch

_CGROUP = Path("/sys/fs/cgroup")


def usable_cores(cgroup: Path = _CGROUP) -> int:
    """The cores left by this process's affinity and its container's quota."""
    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
    for names in (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")):
        for quota, period in _limits(cgroup, names):
            cores = min(cores, math.ceil(quota / period))
    return max(cores, 1)


def free_memory(device: torch.device, cgroup: Path = _CGROUP) -> int:
    """Bytes that could still be allocated on `device`."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    free = int(psutil.virtual_memory().available)
    # A container's usage counts the page cache, which gives way, so only its limit is telling.
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        for (limit,) in _limits(cgroup, (name,)):
            free = min(free, limit)
    return free


def _limits(cgroup: Path, names: tuple[str, ...]) -> list[list[int]]:
    """The numbers in these files, for this process's control group and each one above it that has a limit."""
    own = Path(_text(Path("/proc/self/cgroup")).rpartition("0::/")[2].strip())
    found = [
        " ".join(_text(cgroup / group / name) for name in names).split() for group in (own, *own.parents)
    ]
    return [[*map(int, words)] for words in found if words and all(map(str.isdigit, words))]


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
