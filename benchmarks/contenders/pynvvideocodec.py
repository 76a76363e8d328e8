"""NVIDIA's PyNvVideoCodec: bare decoders, and the scripts that a careful user would build on them."""

import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import PyNvVideoCodec as nvc
import torch
from torch.utils.dlpack import from_dlpack

from benchmarks.contenders.dataloader import tuned_batches
from benchmarks.timing import in_threads, steady
from benchmarks.trial import NVDEC_ENGINES, Result, Trial, usable_cores


def one_decoder(trial: Trial) -> Result:
    """NV12 frames left in the decoder's own memory: no conversion, no batch."""
    return steady(trial, _counted(trial), burst=trial.batch_size)


def every_engine(trial: Trial) -> Result:
    """The hardware's ceiling: that same loop on every engine, each decoding the whole file by itself."""
    return steady(trial, in_threads([_counted(trial) for _ in range(NVDEC_ENGINES)]), burst=NVDEC_ENGINES)


def with_depth_video(trial: Trial) -> Result:
    """A decoder and a thread for each file: RGB from one, luma from the other."""
    depth = _batches(trial, "depth.mp4", nvc.OutputColorType.NATIVE, lambda nv12: nv12[: len(nv12) * 2 // 3])
    pairs = zip(_ahead(_colour(trial)), _ahead(depth), strict=True)
    return steady(trial, (len(img) for img, _ in pairs))


def with_depth_png(trial: Trial) -> Result:
    """A decoder for the video, beside the tuned DataLoader for the depth files."""
    depth = tuned_batches(trial, trial.files("depth/*"))
    pairs = zip(_ahead(_colour(trial)), depth, strict=True)
    return steady(trial, (len(img) for img, _ in pairs), burst=usable_cores(), ahead=3)


def _counted(trial: Trial) -> Iterator[int]:
    frames = _frames(trial.folder / "rgb.mp4", nvc.OutputColorType.NATIVE, torch.cuda.Stream())
    return (1 for _ in frames)


def _colour(trial: Trial) -> Iterator[torch.Tensor]:
    return _batches(trial, "rgb.mp4", nvc.OutputColorType.RGBP, lambda rgb: rgb)


def _batches(
    trial: Trial, name: str, layout: Any, part: Callable[[torch.Tensor], torch.Tensor]
) -> Iterator[torch.Tensor]:
    stream = torch.cuda.Stream()
    frames = _frames(trial.folder / name, layout, stream)
    while True:
        with torch.cuda.stream(stream):
            # Cloned, because the decoder reuses a frame's memory at the next packet.
            copies = [
                part(from_dlpack(frame)).clone() for frame in itertools.islice(frames, trial.batch_size)
            ]
            batch = torch.stack(copies)
        stream.synchronize()
        yield batch


def _frames(path: Path, layout: Any, stream: torch.cuda.Stream) -> Iterator[Any]:
    """The file's frames, over and over, from one decoder."""
    torch.cuda.synchronize()  # makes torch's context current in this thread, for the decoder to share
    decoder = nvc.CreateDecoder(
        codec=nvc.cudaVideoCodec.H264,
        cudastream=stream.cuda_stream,
        usedevicememory=True,
        outputColorType=layout,
    )
    while True:
        for packet in nvc.CreateDemuxer(str(path)):
            if packet.bsl:  # the last packet is empty, and would end the decoder's stream
                yield from decoder.Decode(packet)


def _ahead(batches: Iterator[torch.Tensor]) -> Iterator[torch.Tensor]:
    """Make the next batch in a thread while this one is used."""
    pool = ThreadPoolExecutor(1)
    coming = pool.submit(next, batches)
    while True:
        ready, coming = coming, pool.submit(next, batches)
        yield ready.result()
