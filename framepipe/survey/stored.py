"""How a file stores a frame, before any key of its stream applies."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np
import torch

from framepipe import storage
from framepipe.catalog.source import Media, Source
from framepipe.catalog.video.index import VideoIndex
from framepipe.config.stream import Stream
from framepipe.decode.block import Block
from framepipe.decode.choose import candidates, open_decoder
from framepipe.decode.protocol import Declined, Request
from framepipe.errors import DecodeError

_CHANNELS = {1: "grey", 2: "two channels", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True)
class Stored:
    format: str
    """The file's extension, or a video's codec."""
    block: Block
    """The one frame."""

    @property
    def bits(self) -> int:
        """0 for floats and signed integers."""
        return self.block.bits

    @property
    def channels(self) -> int:
        return self.block.pixels.shape[1] if self.block.yuv is None else 3

    def __str__(self) -> str:
        yuv = self.block.yuv
        if yuv is not None:
            layout = f"YUV, {yuv.matrix}, {'full' if yuv.full_range else 'limited'} range"
        else:
            layout = _CHANNELS.get(self.channels, f"{self.channels} channels")
        numbers = f"{self.bits}-bit" if self.bits else str(self.block.pixels.dtype).removeprefix("torch.")
        return f"{self.format}, {numbers} {layout}"


def read_stored(
    path: str, media: Media, stream: Stream, number: int = 0, video: VideoIndex | None = None
) -> Stored:
    """Decode one frame on the host. Raises its `DecodeError`."""
    with closing(open_decoder(candidates("cpu", media)[0], torch.device("cpu"), 1)) as decoder:
        encoded = None if media >= Media.STACK else next(storage.read_files([path]))
        (outcome,) = decoder.decode(Request([path], [number], media, stream, video, encoded))
    if isinstance(outcome, DecodeError):
        raise outcome
    if isinstance(outcome, Declined):
        raise DecodeError(f"'{path}' cannot be decoded: {outcome.reason}.")
    if video is not None:
        return Stored(f"{video.codec.removesuffix('video')} video", outcome.block)
    return Stored("JPEG" if media == Media.JPEG else PurePath(path).suffix[1:].upper(), outcome.block)


def read_frame(source: Source, frame: int, stream: Stream) -> Stored:
    """`read_stored` for one of a source's frames."""
    (file,), (number,) = (each.tolist() for each in source.locate(np.array([frame])))
    return read_stored(source.paths[file], Media(source.media[file]), stream, number, source.videos.get(file))
