"""1080p frames and depth to a side-by-side H.264 video. All use the same processor and encoder settings."""

import itertools
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from benchmarks.contenders.pipeline import open_pipeline
from benchmarks.float_depth import UNITS_PER_METER
from benchmarks.timing import repeated, steady
from benchmarks.trial import Result, Trial, usable_cores
from framepipe import Batch, Pipeline
from framepipe.process import Stereo
from framepipe.process.pictures import nearest
from framepipe.run import run
from framepipe.write.encoders import CRF, PRESET
from framepipe.write.packing import pack_yuv420

RANGE: dict[str, Any] = {"near": 0.5, "far": 4.0}
ENCODERS_AT_ONCE = 3


def with_framepipe(trial: Trial) -> Result:
    """Whole runs: listing the files, decoding, processing, encoding and joining."""
    with tempfile.TemporaryDirectory() as folder:
        video = Path(folder, "stereo.mp4")
        keys = {"process": [{"stereo": RANGE}], "output": {"stereo": video}}
        run(_pipeline(trial, stop=4 * trial.batch_size, **keys))
        reports = []

        def whole_run() -> int:
            reports.append(run(_pipeline(trial, **keys), overwrite=True))
            return reports[-1].samples

        result = repeated(trial, whole_run)
        result.decoders, result.checked = reports[-1].decoders, _check(trial, video)
    return result


def alone(trial: Trial, depth_size: tuple[int, int] | None = None, **options: Any) -> Result:
    """The processor on batches that are ready on the device, more than its cache holds."""
    with _pipeline(trial, stop=2 * trial.batch_size) as pipe:
        batches = list(pipe)
    if depth_size:
        for batch in batches:
            assert batch.depth is not None
            batch.depth, batch.valid = nearest(batch.depth, depth_size), None
    processor = Stereo(**options)
    result = steady(trial, (len(processor(batch)["stereo"]) for batch in itertools.cycle(batches)))
    first = Batch(batches[0].img[:1], batches[0]["depth"][:1])
    here, on_cpu = (Stereo(**options)(each)["stereo"].cpu() for each in (first, first.to("cpu")))
    assert torch.equal(here, on_cpu)
    result.checked = 1
    return result


def with_script(trial: Trial) -> Result:
    """A DataLoader, the processor on the device, and PyAV: without its start or its end."""
    workers, processor = min(4, usable_cores()), Stereo(**RANGE)
    pairs = _Pairs(trial)
    endless = itertools.cycle(range(len(pairs)))
    loader = DataLoader(pairs, trial.batch_size, sampler=endless, num_workers=workers, prefetch_factor=1)

    def batches(container: Any) -> Iterator[int]:
        stream = None
        for img, depth in loader:
            img, depth = img.to(trial.device), depth.to(trial.device)
            views = processor(Batch(img, depth, valid=depth > 0))["stereo"]
            for view in views.permute(0, 2, 3, 1).contiguous().cpu().numpy():
                stream = stream or _add_stream(container, view.shape[1], view.shape[0])
                container.mux(stream.encode(av.VideoFrame.from_ndarray(view, "rgb24")))
            yield len(views)

    with tempfile.TemporaryDirectory() as folder, av.open(str(Path(folder, "stereo.mp4")), "w") as container:
        return steady(trial, batches(container), burst=workers, ahead=1)


def encoder_alone(trial: Trial) -> Result:
    """The same frames, ready in memory as YUV. Several encoders share them: one leaves cores idle."""
    processor = Stereo(**RANGE)
    with _pipeline(trial) as pipe:
        frames = [frame for batch in pipe for frame in pack_yuv420(processor(batch)["stereo"]).cpu().numpy()]

    def encode(part: Any) -> None:
        with av.open("unused", "w", format="null") as container:
            stream = _add_stream(container, frames[0].shape[1], frames[0].shape[0] * 2 // 3)
            for number in part:
                stream.encode(av.VideoFrame.from_numpy_buffer(frames[number], "yuv420p"))
            stream.encode(None)

    def whole_run() -> int:
        with ThreadPoolExecutor(ENCODERS_AT_ONCE) as pool:
            list(pool.map(encode, np.array_split(np.arange(len(frames)), ENCODERS_AT_ONCE)))
        return len(frames)

    return repeated(trial, whole_run)


class _Pairs(Dataset[tuple[torch.Tensor, torch.Tensor]]):
    def __init__(self, trial: Trial) -> None:
        self.files = list(zip(trial.files("rgb/*"), trial.files("depth/*"), strict=True))

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        img, depth = (np.asarray(cv2.imread(file, cv2.IMREAD_UNCHANGED)) for file in self.files[index])
        rgb = torch.from_numpy(cv2.cvtColor(img, cv2.COLOR_BGR2RGB)).permute(2, 0, 1)
        return rgb, torch.from_numpy(depth.astype(np.float32) / UNITS_PER_METER)[None]


def _pipeline(trial: Trial, **keys: Any) -> Pipeline:
    return open_pipeline(trial, depth_keys={"units_per_meter": UNITS_PER_METER}, **keys)


def _add_stream(container: Any, width: int, height: int) -> Any:
    options = {"crf": str(CRF), "preset": PRESET, "x264-params": "cpu-independent=1"}  # as framepipe has it
    stream = container.add_stream("libx264", rate=30, options=options)
    context = stream.codec_context
    context.width, context.height, context.thread_type = width, height, "AUTO"
    return stream


def _check(trial: Trial, video: Path) -> int:
    """All frames are there, and the first few show what a plain decode gives, but for the codec's loss."""
    pairs, processor, checked = _Pairs(trial), Stereo(**RANGE), 4
    with av.open(str(video)) as container:
        assert container.streams.video[0].frames == len(pairs)
        for index, frame in zip(range(checked), container.decode(video=0), strict=False):
            img, depth = (each[None].to(trial.device) for each in pairs[index])
            view = processor(Batch(img, depth, valid=depth > 0))["stereo"]
            wanted = pack_yuv420(view)[0].cpu().numpy()
            assert np.abs(frame.to_ndarray().astype(int) - wanted).mean() < 3
    return checked
