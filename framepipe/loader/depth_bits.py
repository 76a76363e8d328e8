"""8-bit depth among deeper files is a preview, or has been clipped, so no one unit suits both."""

import logging
import threading
from collections.abc import Iterator

import numpy as np

from framepipe import storage
from framepipe.catalog.source import Media
from framepipe.config.encoding import Disparity
from framepipe.config.stream import Stream
from framepipe.convert.unpack import Faults
from framepipe.decode.block import Block, Frame
from framepipe.decode.choose import Decoders
from framepipe.loader.inputs import Input

_FRAMES_ASKED = 16
_REMEDY = "Leave out the odd files with a glob, or export them again."

_log = logging.getLogger("framepipe")


def is_shallow(block: Block) -> bool:
    return 0 < block.bits <= 8


def takes_codes_as_numbers(stream: Stream) -> bool:
    """The other encodings span a range with whatever bits a file has, or ask for certain bits."""
    return stream.kind == "depth" and (stream.encoding is None or isinstance(stream.encoding, Disparity))


def has_unit(stream: Stream) -> bool:
    return bool(stream.units_per_meter or stream.encoding)


def mixed_warning(name: str, file: str) -> str:
    return (
        f"{name} mixes 8-bit files with deeper ones, so their values are unlikely to share a unit.\n"
        f"  One kind is that of '{file}'. {_REMEDY}"
    )


class DepthBits:
    """Holds a stream's blocks to the bits of a fixed spread of its frames, whichever is decoded first.

    The stream is deep if any of those is. With a unit, the other kind is refused; without, it is warned of.
    """

    def __init__(self, name: str, input: Input, decoders: Decoders) -> None:
        self._name, self._input, self._decoders = name, input, decoders
        self._usual: tuple[str, bool] | None = None
        """A frame, and whether it is shallow."""
        self._asked = self._warned = False
        self._lock = threading.Lock()

    def faults(self, stored: Block, unpacked: Block) -> Faults:
        with self._lock:
            if not self._asked:
                self._usual, self._asked = self._find_usual(), True
        if self._usual is None or self._usual[1] == is_shallow(stored):
            return {}
        file, shallow = self._usual
        # An empty frame, which stands in for a missing one, is the same in any unit.
        rows = np.flatnonzero(unpacked.pixels.flatten(1).ne(0).any(1).tolist()).tolist()
        if not has_unit(self._input.streams[self._name]):
            with self._lock:
                if rows and not self._warned:
                    self._warned = True
                    _log.warning("%s", mixed_warning(self._name, file))
            return {}
        own, usual = ("more than 8", "8") if shallow else (stored.bits, "more")
        fault = (
            f"it has {own} bits, but '{file}' has {usual}, so one unit cannot suit both.\n"
            f"  {_REMEDY} For the values as stored, set no unit."
        )
        return dict.fromkeys(rows, fault)

    def _find_usual(self) -> tuple[str, bool] | None:
        usual = None
        for file, block in self._spread():
            if not is_shallow(block):
                return file, False
            if usual is None and block.pixels.any():
                usual = file, True
        return usual

    def _spread(self) -> Iterator[tuple[str, Block]]:
        """The first frame of some files, where it is sound."""
        source = self._input.source
        rows = np.linspace(0, len(self._input.frames) - 1, _FRAMES_ASKED).round().astype(np.int64)
        for file in dict.fromkeys(source.locate(self._input.frames[rows])[0].tolist()):
            frames, media = source.first[file : file + 1], Media(source.media[file])
            encoded = None if media >= Media.STACK else next(storage.read_files([source.paths[file]]))
            (outcome,) = self._decoders.chain("cpu", media)[0].decode(self._input.request(frames, encoded))
            if isinstance(outcome, Frame):
                yield source.names(frames)[0], outcome.block
