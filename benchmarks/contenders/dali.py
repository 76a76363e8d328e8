"""NVIDIA DALI. Its batches stay in its own memory and layout, which spares it a copy."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from nvidia.dali import fn, pipeline_def, types

from benchmarks.timing import in_threads, steady
from benchmarks.trial import NVDEC_ENGINES, WINDOW, Result, Trial, usable_cores

QUEUE = 2


def stills(trial: Trial) -> Result:
    """A thread a core, and batches four times the others', which keep those threads busy."""

    def graph() -> tuple[Any, Any]:
        img, _ = fn.readers.file(files=trial.files("rgb/*"))
        depth, _ = fn.readers.file(files=trial.files("depth/*"))
        return (
            fn.decoders.image(img, device="mixed"),
            fn.decoders.image(depth, device="mixed", output_type=types.ANY_DATA, dtype=types.UINT16),
        )

    return steady(trial, _batches(graph, 4 * trial.batch_size, usable_cores()), ahead=QUEUE + 1)


def video(trial: Trial) -> Result:
    """A sequence is a whole group of pictures, so that no frame is decoded twice."""
    frames = trial.sizes.gop

    def graph() -> Any:
        return fn.experimental.readers.video(
            device="gpu", filenames=trial.files("rgb.mp4"), sequence_length=frames
        )

    return steady(trial, (frames * count for count in _batches(graph, 1, 4)), ahead=QUEUE + 1)


def windows(trial: Trial) -> Result:
    """A reader drives one NVDEC engine, so each engine gets a pipeline with a share of the videos.

    This reader seeks several times faster than the experimental one. It shuffles its list of windows
    too, so the buffer of decoded ones can be small.
    """

    def reader(files: list[str]) -> Iterator[int]:
        def graph() -> Any:
            return fn.readers.video(
                device="gpu", filenames=files, sequence_length=WINDOW, random_shuffle=True, initial_fill=2
            )

        return _batches(graph, 1, 1)

    files = trial.files("*/rgb.mp4")
    readers = [reader(files[first::NVDEC_ENGINES]) for first in range(min(NVDEC_ENGINES, len(files)))]
    return steady(trial, in_threads(readers), burst=len(readers), ahead=QUEUE + 2)


def _batches(graph: Callable[[], Any], batch_size: int, threads: int) -> Iterator[int]:
    torch.cuda.init()
    options = {"batch_size": batch_size, "num_threads": threads, "prefetch_queue_depth": QUEUE}
    pipeline = pipeline_def(graph, device_id=0, **options)()
    while True:
        yield len(pipeline.run()[0])  # returns once the batch is complete on the GPU
