"""torchcodec, on NVDEC where there is a GPU."""

import random
from collections.abc import Iterator
from typing import Any

import torch
from torchcodec.decoders import VideoDecoder

from benchmarks.timing import in_threads, steady
from benchmarks.trial import NVDEC_ENGINES, WINDOW, Result, Trial


def video(trial: Trial) -> Result:
    def batches() -> Iterator[int]:
        decoder = _open(str(trial.folder / "rgb.mp4"), trial)
        while True:
            for first in range(0, len(decoder), trial.batch_size):
                yield _read(decoder, first, trial.batch_size)

    return steady(trial, batches())


def windows(trial: Trial) -> Result:
    """Two threads an NVDEC engine, so that one decodes while the other opens a file.

    torchcodec keeps a pool of hardware decoders, so opening a file does not create one.
    """
    files = trial.files("*/rgb.mp4")

    def reader(seed: int) -> Iterator[int]:
        draw = random.Random(seed)
        if trial.device != "cpu":
            torch.cuda.set_stream(torch.cuda.Stream())
        while True:
            decoder = _open(draw.choice(files), trial)
            _read(decoder, WINDOW * draw.randrange(len(decoder) // WINDOW), WINDOW)
            del decoder  # back to the pool
            yield 1

    readers = [reader(seed) for seed in range(2 * NVDEC_ENGINES)]
    return steady(trial, in_threads(readers), burst=len(readers))


def _open(path: str, trial: Trial) -> Any:
    """The approximate mode skips a scan of the file, and is exact on these constant-rate videos."""
    return VideoDecoder(path, device=trial.device, seek_mode="approximate")


def _read(decoder: Any, first: int, count: int) -> int:
    frames = decoder.get_frames_in_range(first, first + count)
    if decoder.cpu_fallback:
        raise RuntimeError(f"torchcodec did not use NVDEC: {decoder.cpu_fallback}")
    return len(frames)
