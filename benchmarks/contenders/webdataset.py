"""The webdataset package in a DataLoader, tuned as that is: a worker a core, OpenCV and pinned memory."""

from typing import Any

import cv2
import numpy as np
import torch
import webdataset
from torch.utils.data import DataLoader

from benchmarks.timing import steady
from benchmarks.trial import Result, Trial, usable_cores


def tuned(trial: Trial) -> Result:
    """Each worker draws shards without end, so that none runs dry."""
    cv2.setNumThreads(0)
    torch.empty(1, device=trial.device)  # batches would pile up while CUDA starts
    samples = webdataset.WebDataset(trial.files("*.tar"), resampled=True, shardshuffle=False).map(_decode)
    workers, pinned = usable_cores(), trial.device != "cpu"
    loader = DataLoader(samples, trial.batch_size, num_workers=workers, pin_memory=pinned)
    batches = ([tensor.to(trial.device, non_blocking=pinned) for tensor in batch] for batch in loader)
    return steady(trial, (len(batch[0]) for batch in batches), burst=workers, ahead=1)


def _decode(sample: dict[str, Any]) -> tuple[torch.Tensor, ...]:
    files = (np.frombuffer(sample[key], np.uint8) for key in ("png", "depth.png"))
    arrays: list[Any] = [cv2.imdecode(file, cv2.IMREAD_UNCHANGED) for file in files]
    return tuple(torch.from_numpy(array.view(np.int16) if array.itemsize == 2 else array) for array in arrays)
