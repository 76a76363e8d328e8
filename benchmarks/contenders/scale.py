"""framepipe on many files, on frames that grow, and over many epochs."""

import time
from dataclasses import replace
from pathlib import Path

import torch

from benchmarks.contenders.pipeline import open_pipeline
from benchmarks.timing import repeated
from benchmarks.trial import Result, Trial
from benchmarks.usage import MB, PeakMemory, device_peak, resident_mb
from benchmarks.verify import verify
from framepipe import Batch

SAMPLE_MEDIA = Path(__file__).parents[2] / "sample_media"


def first_batch(trial: Trial) -> Result:
    """From `Pipeline(...)` to a finished batch, CUDA's own start included, so it is timed only once."""
    figures: dict[str, float] = {}
    held: list[tuple[object, Batch]] = []  # keeps the loop open: its shutdown is not part of the wait

    def run() -> int:
        before, start = resident_mb(), time.perf_counter()
        with PeakMemory(resident_mb, interval_s=0.01) as memory:
            pipeline = open_pipeline(trial)
        figures["catalog_s"] = time.perf_counter() - start
        figures["catalog_mb"], figures["catalog_peak_mb"] = resident_mb() - before, memory.mb - before
        loop = iter(pipeline)
        held.append((loop, next(loop)))
        return 1

    result = repeated(replace(trial, repeats=1), run)
    result.figures = {**figures, "seconds": 1 / result.rate.median}
    result.checked = verify([batch for _, batch in held], trial.folder / "depth")
    return result


def growing_frames(trial: Trial, *, memory_limit: str) -> Result:
    """The peaks of one epoch, over a process that has loaded one tiny frame, and so its code."""
    with open_pipeline(trial, memory_limit=memory_limit) as pipeline:
        first = pipeline.fetch([0])
    last = first

    def epoch() -> int:
        nonlocal last
        for batch in pipeline:
            last = batch
        return len(pipeline) * trial.batch_size

    before = resident_mb()
    with pipeline, device_peak(trial.device) as memory, PeakMemory(resident_mb, interval_s=0.005) as host:
        result = repeated(replace(trial, repeats=1), epoch)
        result.decoders = pipeline.stats()["frames"]
    result.figures = {**memory, "host_growth_mb": host.mb - before}
    result.checked = verify([first, last], trial.folder / "depth")
    return result


def many_epochs(trial: Trial) -> Result:
    """How much memory grows after the first tenth of the epochs, which fill the allocators' pools."""
    with open_pipeline(trial, root=SAMPLE_MEDIA, shuffle=True) as pipeline:

        def epochs(count: int) -> int:
            return sum(len(batch.file) for _ in range(count) for batch in pipeline)

        early = trial.sizes.epochs // 10
        epochs(early)
        host, device = resident_mb(), torch.cuda.memory_reserved()
        result = repeated(replace(trial, repeats=1), lambda: epochs(trial.sizes.epochs - early))
        result.figures["host_growth_mb"] = resident_mb() - host
        result.figures["device_growth_mb"] = (torch.cuda.memory_reserved() - device) / MB
        result.decoders = pipeline.stats()["frames"]
    return result
