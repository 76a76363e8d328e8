"""What a file format does for the writers."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from fractions import Fraction

from framepipe.batch import Batch
from framepipe.config.output import Output
from framepipe.write.packing import Frame, Packed
from framepipe.write.timeline import Timeline

AddFrame = Callable[[Frame, int], None]
"""Takes a frame and its number in the joined file."""


@dataclass
class Format:
    """Packs a field on the device, then saves its frames on the host, from several threads at once."""

    output: Output
    field: str

    def pack(self, batch: Batch) -> Packed:
        raise NotImplementedError

    def save(self, path: str, frame: Frame) -> None:
        """Write a file that holds one sample."""
        raise NotImplementedError


class Joinable(Format):
    """A format that holds many samples in one file, made of segments that are written independently."""

    def segment(self, path: str, rate: Fraction) -> AbstractContextManager[AddFrame]:
        raise NotImplementedError

    def join(self, path: str, segments: Sequence[str], timeline: Timeline) -> None:
        raise NotImplementedError
