"""Which device a pipeline uses, and where CUDA must not be used at all."""

import os

import torch
from torch.utils.data import get_worker_info

from framepipe.errors import DeviceError

_USE_IT_DIRECTLY = (
    "Loop over the Pipeline in the main process: it decodes in parallel by itself.",
    "To keep a DataLoader, use device='cpu' in its workers and wrap it: framepipe.prefetch(loader)",
)


def resolve_device(wanted: str | torch.device) -> torch.device:
    """The CPU or one numbered GPU. Without a number: the local rank's GPU, else torch's current one."""
    automatic = wanted == "auto"
    device = torch.device("cuda" if automatic else wanted)
    if device.type != "cuda":
        return device
    # Unlike is_available(), this initialises nothing, so it is safe in a worker.
    count = torch.cuda.device_count()
    if count or not automatic:
        refuse_cuda_in_workers()
    if not count or not torch.cuda.is_available():
        if automatic:
            return torch.device("cpu")
        why = "no NVIDIA GPU and driver were found" if torch.version.cuda else "this PyTorch is a CPU build"
        raise DeviceError(
            f"device is {str(wanted)!r}, but {why}.",
            "Set device: auto or cpu, or run `framepipe doctor` to see what is missing.",
        )
    index = _default_index(count) if device.index is None else device.index
    if index >= count:
        raise DeviceError(
            f"device is {str(wanted)!r}, but this process sees {count} GPU(s).",
            f"Choose cuda:0 to cuda:{count - 1}, or check CUDA_VISIBLE_DEVICES.",
        )
    return torch.device("cuda", index)


def refuse_cuda_in_workers() -> None:
    """Raise where starting CUDA would crash, or would give every worker a context of its own."""
    if get_worker_info() is not None:
        raise DeviceError("framepipe cannot deliver CUDA tensors in a DataLoader worker.", *_USE_IT_DIRECTLY)
    if torch.cuda._is_in_bad_fork():
        raise DeviceError(
            "framepipe cannot use CUDA in a fork of a process that had already started CUDA.",
            "Start this process with multiprocessing's 'spawn' method, or use device='cpu' in it.",
        )


def _default_index(count: int) -> int:
    current = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
    if current:  # the program chose it
        return current
    # A launcher that shows each rank its own GPU alone leaves count at 1.
    local_rank = os.environ.get("LOCAL_RANK", "")
    return int(local_rank) % count if local_rank.isdigit() else 0
