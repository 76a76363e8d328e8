"""framepipe, through the public `Pipeline` with its default settings."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil
import torch

from benchmarks.seccomp import forbid_io_uring
from benchmarks.timing import clock, whole_epochs
from benchmarks.trial import WINDOW, Result, Trial
from benchmarks.usage import device_peak, resident_mb
from benchmarks.verify import frame_number, verify
from framepipe import Batch, Pipeline
from framepipe.config.layer import merge
from framepipe.config.load import parse_settings


def open_pipeline(
    trial: Trial,
    img: str = "rgb",
    depth: str | None = "depth",
    dtype: str = "uint8",
    depth_keys: dict[str, Any] | None = None,
    **keys: Any,
) -> Pipeline:
    keys = {"root": str(trial.folder), "batch_size": trial.batch_size, "device": trial.device, **keys}
    keys |= {"img": {"path": img, "dtype": dtype}, "depth": depth and {"path": depth, **(depth_keys or {})}}
    return Pipeline(**merge(keys, parse_settings(trial.settings)))


def load(
    trial: Trial,
    *,
    depth: str | None = "depth",
    step: Callable[[Batch], object] | None = None,
    originals: Path | None = None,
    **keys: Any,
) -> Result:
    """Time whole epochs, then check the first, middle and last batch of the last one.

    `originals` holds the colour files to check against, where those that are read are not loose.
    """
    before = resident_mb()
    pipeline = open_pipeline(trial, depth=depth, **keys)
    catalog_mb = resident_mb() - before
    kept: dict[int, Batch] = {}
    files: dict[int, list[Any]] = {}
    places = {0, len(pipeline) // 2, len(pipeline) - 1}

    def epoch() -> Iterator[int]:
        for place, batch in enumerate(pipeline):
            if step:
                step(batch)
            if place in places:
                kept[place], files[place] = _ends(batch), batch.file
            yield len(batch.file)

    with pipeline, device_peak(trial.device) as memory:
        result = whole_epochs(trial, epoch)
        stats = pipeline.stats()
    result.decoders = stats["frames"]
    result.figures |= {"catalog_mb": catalog_mb, **memory}
    # Where the time went, the warm-up included: it tells what limits a case that misses its target.
    result.figures |= {f"{stage}_s": seconds for stage, seconds in stats["seconds"].items()}
    if not pipeline.config.shuffle:
        _check_order(files, pipeline.config.batch_size)
    if originals:
        for batch in kept.values():
            batch.file[:] = [str(originals / Path(str(file)).name) for file in batch.file]
    if not pipeline.config.transforms:  # a plain decode cannot know the random draws
        result.checked = verify(list(kept.values()), trial.folder / depth if depth else None)
    return result


def windows(trial: Trial) -> Result:
    window = {"length": WINDOW, "stride": WINDOW}
    return load(trial, root=trial.files("*"), img="rgb.mp4", depth=None, window=window, shuffle=True)


def on_few_cores(trial: Trial, *, cores: int) -> Result:
    process = psutil.Process()
    process.cpu_affinity(process.cpu_affinity()[:cores])
    torch.set_num_threads(cores)
    return load(trial)


def without_io_uring(trial: Trial) -> Result:
    forbid_io_uring()
    return load(trial)


def cached(trial: Trial) -> Result:
    """Later epochs, beside a first one that is timed once everything but the cache is warm."""
    result = load(trial, cache="device")
    with open_pipeline(trial, cache="device") as pipeline:
        for name in ("first_epoch_rate", "second_epoch_rate"):
            start = clock()
            samples = sum(len(batch.file) for batch in pipeline)
            result.figures[name] = samples / (clock() - start)
    return result


def _ends(batch: Batch) -> Batch:
    """The samples that get checked, on the host. More, or on the GPU, would count as framepipe's memory."""
    ends = slice(None, None, max(len(batch.file) - 1, 1))
    depth = None if batch.depth is None else batch.depth[ends].to("cpu", non_blocking=True, copy=True)
    return Batch(batch.img[ends].to("cpu", non_blocking=True, copy=True), depth, batch.file[ends])


def _check_order(batches: dict[int, list[Any]], batch_size: int) -> None:
    for place, files in batches.items():
        numbers = [frame_number(str(file)) for file in files]
        if numbers != list(range(place * batch_size, place * batch_size + len(numbers))):
            raise ValueError(f"batch {place} is out of order: it holds frames {numbers}")
