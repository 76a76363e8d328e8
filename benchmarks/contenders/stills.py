"""1080p frames to a PNG or JPEG file each."""

import functools
import io
import itertools
import pkgutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import av
import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch.utils.data import DataLoader

from benchmarks.contenders.dataloader import Files
from benchmarks.contenders.pipeline import open_pipeline
from benchmarks.contenders.stereo import RANGE
from benchmarks.float_depth import UNITS_PER_METER
from benchmarks.timing import in_threads, repeated, steady
from benchmarks.trial import Result, Spread, Trial, usable_cores
from benchmarks.verify import verify
from framepipe import Batch, Pipeline
from framepipe.process import Stereo
from framepipe.run import run

QUALITY = 95
STEREO_SLACK = 0.001  # the share of values that a last bit of depth may move
MOST_FRAMES = {"cuda:0": 2048, "cpu": 256}
STAGES = {  # those up to `close` share the loop's thread, and the others add up over threads of their own
    "catalog": "framepipe.loader.pipeline:Pipeline._set_up",
    "start": "framepipe.run.job:start",
    "loop": "framepipe.run.job:Job.consume",
    "loop_process": "framepipe.process.chain:Chain.__call__",
    "loop_stamps": "framepipe.run.job:_Outputs._pass",
    "loop_queue": "framepipe.run.targets:FileWork.write",
    "loop_pack": "framepipe.write.stills:Png.pack",
    "loop_stage": "framepipe.write.background:Background.stage",
    "drain": "framepipe.write.driver:Driver.close",
    "finish": "framepipe.run.job:Job.finish",
    "close": "framepipe.loader.pipeline:Pipeline.close",
    "stamps": "framepipe.run.inputs:Inputs.stamps",
    "gpu_wait": "framepipe.write.background:Staged.arrays",
    "fetch": "framepipe.write.cuda_stills.strips:Strips.files",
    "host_encode": "framepipe.write.stills:Png.encode",
    "write": "framepipe.write.file_writer:write_files",
    "journal": "framepipe.run.record:Journal.finished",
}


def with_framepipe(trial: Trial, stream: str, suffix: str, source: str = "rgb") -> Result:
    """Whole runs, from listing the files until the last is in place. The figures are of the last run."""

    def whole_run(folder: str, stop: int) -> int:
        unit = {"units_per_meter": UNITS_PER_METER} if stream == "depth" else {}
        output = {stream: {"path": f"{folder}/{{name}}{suffix}", **unit}}
        reports.append(run(_pipeline(trial, stream, source, stop=stop, output=output)))
        return int(reports[-1].samples)

    reports: list[Any] = []
    results, frames = [], MOST_FRAMES[trial.device]
    with tempfile.TemporaryDirectory(dir=trial.work) as folder:
        whole_run(folder, frames // 8)
    for repeat in range(repeats := min(trial.repeats, 2)):
        with tempfile.TemporaryDirectory(dir=trial.work) as folder, _timed_stages() as seconds:
            result = repeated(replace(trial, repeats=1), functools.partial(whole_run, folder, frames))
            results.append(result)
            if repeat == repeats - 1:
                files = sorted(Path(folder).glob(f"*{suffix}"))
                assert len(files) == reports[-1].samples
                result.checked, size = _check(trial, stream, source, files)
    result.figures = {"size_percent": size, "run_s": len(files) / result.rate.median, **seconds}
    return replace(
        result, rate=Spread.of([each.rate.median for each in results]), decoders=reports[-1].decoders
    )


def opencv_alone(trial: Trial, stream: str, suffix: str, source: str = "rgb") -> Result:
    """The same frames, ready in memory, with a thread on each core. Nothing is read or written."""
    cv2.setNumThreads(0)
    frames, trial = _frames(trial, stream, source), replace(trial, seconds=trial.seconds / 2)

    def encoded(first: int) -> Iterator[int]:
        for number in itertools.count(first):
            yield int(cv2.imencode(suffix, frames[number % len(frames)])[0])

    return steady(trial, in_threads([encoded(core) for core in range(usable_cores())]), burst=usable_cores())


def torchvision_alone(trial: Trial) -> Result:
    """nvJPEG on frames that are ready on the GPU, where its files stay too."""
    from torchvision.io import encode_jpeg

    frames = [
        _planes(frame[..., ::-1].copy()).contiguous().to(trial.device)
        for frame in _frames(trial, "img", "rgb")
    ]
    trial = replace(trial, seconds=trial.seconds / 2)
    return steady(trial, (len(encode_jpeg(frames, QUALITY)) for _ in itertools.count()))


def with_dataloader(trial: Trial) -> Result:
    """A worker on each core reads, and as many threads write: without the start or the end."""
    cv2.setNumThreads(0)
    cores, inputs = usable_cores(), trial.files("rgb/*")
    files = Files(lambda path: (torch.from_numpy(np.asarray(cv2.imread(path))),), inputs)
    loader = DataLoader(files, sampler=itertools.cycle(range(len(inputs))), num_workers=cores)

    def written(folder: str, pool: ThreadPoolExecutor) -> Iterator[int]:
        waiting = []
        for number, [frame] in enumerate(loader):
            waiting.append(pool.submit(cv2.imwrite, f"{folder}/{number}.png", frame[0].numpy()))
            if len(waiting) > 2 * cores:
                yield int(waiting.pop(0).result())

    with tempfile.TemporaryDirectory(dir=trial.work) as folder, ThreadPoolExecutor(cores) as pool:
        return steady(replace(trial, seconds=2 * trial.seconds), written(folder, pool), burst=cores)


def _pipeline(trial: Trial, stream: str, source: str, **keys: Any) -> Pipeline:
    if stream == "img":
        return open_pipeline(trial, img=source, depth=None, **keys)
    process = [{"stereo": RANGE}] if stream == "stereo" else []
    return open_pipeline(trial, depth_keys={"units_per_meter": UNITS_PER_METER}, process=process, **keys)


@contextmanager
def _timed_stages() -> Iterator[dict[str, float]]:
    seconds: dict[str, float] = defaultdict(float)

    def timed(stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keys: Any) -> Any:
            start = time.perf_counter()
            result = function(*arguments, **keys)
            spent = time.perf_counter() - start
            seconds[f"{stage}_s"] += spent
            return result

        return call

    with ExitStack() as stack:
        for stage, name in STAGES.items():
            stack.enter_context(patch(name.replace(":", "."), timed(stage, pkgutil.resolve_name(name))))
        yield seconds


def _frames(trial: Trial, stream: str, source: str, count: int = 8) -> list[NDArray[Any]]:
    """In OpenCV's layout."""
    if source.endswith(".mp4"):
        with av.open(str(trial.folder / source)) as container:
            return [
                frame.to_ndarray(format="bgr24")
                for frame in itertools.islice(container.decode(video=0), count)
            ]
    files = trial.files("depth/*" if stream == "depth" else "rgb/*")[:count]
    return [np.asarray(cv2.imread(file, cv2.IMREAD_UNCHANGED)) for file in files]


def _check(trial: Trial, stream: str, source: str, files: list[Path]) -> tuple[int, float]:
    """Pillow must find the inputs' pixels in some files. Gives how many, and their size beside OpenCV's."""

    def check(number: int) -> tuple[int, int]:
        file, found = files[number], np.array(Image.open(files[number]))
        if source.endswith(".mp4"):
            verify([Batch(_planes(found)[None], file=[f"{trial.folder / source}#{number}"])], None)
        elif np.mean(found != _expected(trial, stream, file)) > (STEREO_SLACK if stream == "stereo" else 0):
            raise ValueError(f"{file.name} does not show its input")
        bgr = found[..., ::-1] if found.ndim == 3 else found
        return file.stat().st_size, len(cv2.imencode(file.suffix, bgr)[1])

    with ThreadPoolExecutor() as pool:
        ours, usual = zip(
            *pool.map(check, {0, len(files) // 3, len(files) // 2, len(files) - 1}), strict=True
        )
    return len(ours), 100 * sum(ours) / sum(usual)


def _expected(trial: Trial, stream: str, file: Path) -> NDArray[Any]:
    img, depth = (trial.folder / name / f"{file.stem}.png" for name in ("rgb", "depth"))
    pixels = np.array(Image.open(depth if stream == "depth" else img))
    if stream == "stereo":
        metres = (np.array(Image.open(depth)) / UNITS_PER_METER).astype(np.float32)
        colour, far = (
            _planes(pixels)[None].to(trial.device),
            torch.from_numpy(metres)[None, None].to(trial.device),
        )
        return Stereo(**RANGE)(Batch(colour, far, valid=far > 0))["stereo"][0].permute(1, 2, 0).cpu().numpy()
    if file.suffix == ".jpg":  # with the loss that libjpeg gives it
        usual = cv2.imencode(".jpg", pixels[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, QUALITY))[1]
        return np.array(Image.open(io.BytesIO(usual.tobytes())))
    return pixels


def _planes(pixels: NDArray[Any]) -> torch.Tensor:
    return torch.from_numpy(pixels).permute(2, 0, 1)
