"""What a decoder is asked, and what it may answer."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Protocol

import torch

from framepipe.catalog.source import Media
from framepipe.config.stream import Stream
from framepipe.decode.block import Frame
from framepipe.errors import DecodeError

if TYPE_CHECKING:
    from framepipe.catalog.video.index import VideoIndex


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
    video: "VideoIndex | None" = None
    scratch_limit: int = 1 << 28
    """Bytes that the decoder may use beside its result. It works in parts to stay within them."""


@dataclass(frozen=True)
class Declined:
    """The frame may be sound, but it is not for this decoder."""

    reason: str


Outcome = Frame | Declined | DecodeError


@dataclass(frozen=True)
class Appetite:
    """The requests that keep a decoder's hardware busy."""

    group: int
    """Frames in one request."""
    lanes: int
    """Requests at once."""
    lane_bytes: int = 0
    """Memory that each lane holds between requests."""
    scratch: float = 3
    """Working memory, as a multiple of the frames that a request delivers."""
    group_bytes: int = 1 << 62
    """A request takes fewer frames than `group`, down to one, if they would come to more than this."""


class Decoder(Protocol):
    """Called from several threads at once. A decoder never picks the order.

    Decoders inherit from this, for the defaults of `pays`, `rest` and `close`.
    """

    name: ClassVar[str]
    media: ClassVar[frozenset[Media]]
    on_gpu: ClassVar[bool]
    takes_turns: ClassVar[bool] = False
    """Whether all that is slow in `decode` happens inside `device.turns.step_aside`."""

    def __init__(self, device: torch.device, threads: int) -> None:
        """Get ready to serve `device` with a share of `threads` cores.

        Raises a `DeviceError` that says why and what to install, if it cannot work here.
        """

    def appetite(self, video: "VideoIndex | None") -> Appetite:
        """For this video, or for files that are not videos."""

    def pays(self, request: Request) -> bool:
        """Whether this decoder beats the next one on a lone request, with its set-up counted."""
        return True

    def decode(self, request: Request) -> list[Outcome]:
        """An outcome for each frame, in order.

        A GPU decoder queues its work on the current stream, which the caller waits for. A host
        decoder returns host tensors, best from `device.transfer.host_empty`; the caller uploads them.
        """

    def rest(self) -> None:
        """An epoch has ended: close every file, and keep only what is slow to make again."""
        return

    def close(self) -> None:
        """Release every file, thread and buffer. No `decode` is running, and none follows."""
        return
