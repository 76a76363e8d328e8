"""What a file format does for the writers."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from fractions import Fraction

from framepipe.batch import Batch
from framepipe.config.output import Output
from framepipe.config.schema import Config
from framepipe.write.budget import MOST_AT_ONCE
from framepipe.write.packing import Packed, PackedSample
from framepipe.write.timeline import Timeline

AddFrame = Callable[[PackedSample, int], None]
"""Takes a frame and its number in the joined file."""


@dataclass
class Format:
    """Packs a field on the device, then saves its frames on the host, from several threads at once."""

    output: Output
    field: str
    config: Config | None = None
    """The keys under which the frames were read, where they are known."""

    def pack(self, batch: Batch) -> Packed:
        raise NotImplementedError

    def save(self, path: str, frame: PackedSample) -> None:
        """Write a file that holds one sample."""
        raise NotImplementedError


class Joinable(Format):
    """A format that holds many samples in one file, made of segments that are written independently."""

    def begin(self, first: str, sequence: str, segment_frames: int, finished: Sequence[str]) -> None:
        """A file starts with the sample from `first`. Its segments must match those that are `finished`."""

    def at_once(self, frame_bytes: int) -> int:
        """How many neighbouring segments may be written together."""
        return MOST_AT_ONCE

    def check(self, timeline: Timeline) -> None:
        """Before the first frame, refuse or warn of what `join` could not keep."""

    def segment(self, path: str, rate: Fraction) -> AbstractContextManager[AddFrame]:
        raise NotImplementedError

    def join(self, path: str, segments: Sequence[str], timeline: Timeline) -> None:
        raise NotImplementedError
