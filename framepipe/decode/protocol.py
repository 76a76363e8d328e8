"""What a decoder is asked, and what it answers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from framepipe.catalog.source import Media
from framepipe.catalog.video.index import VideoIndex
from framepipe.config.stream import Stream
from framepipe.decode.block import Block, Frame
from framepipe.errors import DecodeError
from framepipe.storage.encoded import Encoded

UNUSED = -1
"""In place of a row of the request: this frame of a block stands for none."""


@dataclass(frozen=True)
class Request:
    """Still files, or ascending frames of one video or stack.

    A video's frames all follow the same keyframe. Requests for one keyframe's frames never run at
    the same time, so a later one can carry on from where the last one left an open decoder.
    """

    paths: list[str]
    """Each frame's file."""
    numbers: list[int]
    """Each frame's number in its file."""
    media: Media
    stream: Stream
    video: VideoIndex | None = None
    encoded: Encoded | None = None
    """The bytes of still files. A clip is opened through `storage`, and read piece by piece."""

    def take(self, rows: Sequence[int]) -> "Request":
        """These ascending rows."""
        if len(rows) == len(self.paths):
            return self
        paths, numbers = [self.paths[row] for row in rows], [self.numbers[row] for row in rows]
        return replace(self, paths=paths, numbers=numbers, encoded=self.encoded and self.encoded.take(rows))


class Declined(NamedTuple):
    """The frame may be sound, but it is not for this decoder."""

    reason: str


class Decoded:
    """The answer for a whole request. A row that is declined or has an error is in no block that counts."""

    def __init__(self, request: Request) -> None:
        self._count = len(request.paths)
        self.blocks: list[tuple[Block, Sequence[int]]] = []
        """Each with the ascending row of the request, or `UNUSED`, for each of its frames."""
        self.declined: dict[int, str] = {}
        self.errors: dict[int, DecodeError] = dict(request.encoded.errors) if request.encoded else {}

    def add(self, block: Block, rows: Sequence[int] | NDArray[np.int64]) -> None:
        self.blocks.append((block, rows.tolist() if isinstance(rows, np.ndarray) else rows))

    def decline(self, rows: Sequence[int], reason: str) -> "Decoded":
        self.declined |= {row: reason for row in rows if row not in self.errors}
        return self

    def __getitem__(self, row: int) -> Frame | Declined | DecodeError:
        """One row's outcome, for callers that are in no hurry."""
        if row in self.errors:
            return self.errors[row]
        if row in self.declined:
            return Declined(self.declined[row])
        return next(Frame(block, rows.index(row)) for block, rows in self.blocks if row in rows)

    def __iter__(self) -> Iterator[Frame | Declined | DecodeError]:
        return map(self.__getitem__, range(self._count))


@dataclass(frozen=True)
class Capacity:
    """The requests that keep a decoder's hardware busy, and the memory that they take."""

    group: int
    """The most frames in one request. It has fewer where memory is short."""
    lanes: int
    """Requests at once."""
    scratch: float = 1
    """Working memory, as a multiple of the frames that a request delivers."""
    frame_scratch: int = 1 << 14
    """Further working memory, in bytes for each frame."""
    lane_bytes: int = 0
    """Memory that each lane holds between requests."""
    useful_bytes: int = 1 << 62
    """Frames in flight, with their scratch, beyond which it gets no faster."""
    queued: float = 1
    """The requests for each lane that its memory is cut into. More keep lanes of uneven speed busy."""

    def for_frames(self, frame_bytes: int, file_bytes: int) -> tuple[int, int]:
        """The lanes for such frames, and what one takes as it is decoded. Its file counts as scratch."""
        return self.lanes, frame_bytes + max(int(self.scratch * frame_bytes) + self.frame_scratch, file_bytes)


class Decoder(Protocol):
    """Called from several threads at once. A decoder never picks the order, nor the size of a request.

    Decoders inherit from this, for the defaults of `pays`, `rest` and `close`.
    """

    name: ClassVar[str]
    media: ClassVar[frozenset[Media]]
    on_gpu: ClassVar[bool]

    def __init__(self, device: torch.device, threads: int) -> None:
        """Get ready to serve `device` with a share of `threads` cores.

        Raises a `DeviceError` that says why and what to install, if it cannot work here.
        """

    def capacity(self, video: VideoIndex | None) -> Capacity:
        """For this video, or for files that are not videos."""

    def pays(self, request: Request) -> bool:
        """Whether this decoder beats the next one on a lone request, with its set-up counted."""
        return True

    def decode(self, request: Request) -> Decoded:
        """A GPU decoder queues its work on the current stream, which the caller waits for.

        A host decoder gives host tensors, best from `device.transfer.host_empty`; the caller uploads them.
        """

    def rest(self) -> None:
        """An epoch has ended: close every file, and keep only what is slow to make again."""
        return

    def close(self) -> None:
        """Release every file, thread and buffer. No `decode` is running, and none follows."""
        return
