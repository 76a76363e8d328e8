"""PyTorch's DataLoader: as most scripts use it, and tuned."""

import functools
import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from benchmarks import float_depth
from benchmarks.timing import steady
from benchmarks.trial import Result, Trial, usable_cores

Sample = tuple[torch.Tensor, ...]


class Files(Dataset[Sample]):
    def __init__(self, read: Callable[..., Sample], *streams: Sequence[str]) -> None:
        self.read, self.samples = read, list(zip(*streams, strict=True))

    def __getitem__(self, index: int) -> Sample:
        return self.read(*self.samples[index])


def usual(trial: Trial) -> Result:
    """Four workers, a batch of one, Pillow, float32, and a blocking copy."""
    workers = 4
    files = Files(_read_floats, trial.files("rgb/*"), trial.files("depth/*"))
    batches = _endless(files, trial, batch_size=1, num_workers=workers)
    return steady(trial, (len(batch[0]) for batch in batches), burst=workers)


def tuned(trial: Trial) -> Result:
    batches = tuned_batches(trial, trial.files("rgb/*"), trial.files("depth/*"))
    return steady(trial, (len(batch[0]) for batch in batches), burst=usable_cores(), ahead=1)


def resized_crops(trial: Trial, *, size: list[int], scale: list[float]) -> Result:
    read = functools.partial(_read_cropped, size, scale)
    batches = tuned_batches(trial, trial.files("rgb/*"), trial.files("depth/*"), read=read)
    return steady(trial, (len(batch[0]) for batch in batches), burst=usable_cores(), ahead=1)


def tuned_batches(
    trial: Trial, *streams: Sequence[str], read: Callable[..., Sample] | None = None
) -> Iterator[Sample]:
    """A worker a core, OpenCV, pinned memory, and the files' own numbers in OpenCV's own layout."""
    cv2.setNumThreads(0)
    options = {"num_workers": usable_cores(), "pin_memory": trial.device != "cpu"}
    return _endless(Files(read or _read_stored, *streams), trial, batch_size=trial.batch_size, **options)


def _endless(files: Files, trial: Trial, **options: Any) -> Iterator[Sample]:
    """One epoch without end, so that no worker ever restarts or runs dry."""
    torch.empty(1, device=trial.device)  # batches would pile up while CUDA starts
    order = itertools.cycle(range(len(files.samples)))
    loader = DataLoader(files, sampler=order, **options)
    pinned = loader.pin_memory
    return (tuple(tensor.to(trial.device, non_blocking=pinned) for tensor in batch) for batch in loader)


def _read_floats(img: str, depth: str) -> Sample:
    colour = np.asarray(Image.open(img).convert("RGB"), dtype=np.float32) / 255
    distance = np.asarray(Image.open(depth), dtype=np.float32)
    return torch.from_numpy(colour).permute(2, 0, 1), torch.from_numpy(distance)[None]


def _read_cropped(size: list[int], scale: list[float], img: str, depth: str) -> Sample:
    """One random box of both: colour is filtered, and depth takes the nearest pixel."""
    colour, distance = (each.numpy() for each in _read_stored(img, depth))
    rows, columns = distance.shape
    height = width = rows + columns
    while height > rows or width > columns:
        area, ratio = rows * columns * random.uniform(*scale), (4 / 3) ** random.uniform(-1, 1)
        height, width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
    top, left = random.randint(0, rows - height), random.randint(0, columns - width)
    box = np.s_[top : top + height, left : left + width]
    colour = cv2.resize(colour[box], size[::-1], interpolation=cv2.INTER_AREA)
    distance = cv2.resize(distance[box], size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return torch.from_numpy(colour), torch.from_numpy(distance), torch.from_numpy(distance != 0)


def _read_stored(*paths: str) -> Sample:
    arrays: list[Any] = [
        float_depth.read(path)
        if path.endswith(float_depth.SUFFIXES)
        else cv2.imread(path, cv2.IMREAD_UNCHANGED)
        for path in paths
    ]
    return tuple(torch.from_numpy(array.view(np.int16) if array.itemsize == 2 else array) for array in arrays)
