"""From a stream's compact pixels to the tensors that the user gets."""

import torch
from torch import Tensor

from framepipe.config.encoding import FrameRange
from framepipe.config.stream import Stream
from framepipe.convert.lookup import Lookup, lookup_for
from framepipe.convert.rule import apply_rule
from framepipe.decode.block import Block

_CODES = (torch.uint8, torch.int16)


class Finisher:
    """Converts one stream's unpacked blocks on the current stream, and never waits for the device."""

    def __init__(self, stream: Stream, device: torch.device) -> None:
        self._stream, self._device = stream, device
        self._image = stream.kind == "image"
        self._bytes_as_they_are = self._image and stream.dtype in (None, "uint8")
        self._ranged = isinstance(stream.encoding, FrameRange)
        self._lookups: dict[tuple[torch.dtype, int], Lookup] = {}

    def __call__(self, block: Block) -> tuple[Tensor, Tensor | None]:
        """Values, and for all but an image their validity: contiguous, and in storage of their own."""
        pixels = block.pixels
        if self._image and pixels.shape[1] == 1:
            pixels = pixels.expand(-1, 3, -1, -1)
        if self._bytes_as_they_are and block.bits == 8 and pixels.dtype == torch.uint8:
            return _copy(pixels), None
        if pixels.dtype in _CODES and not (self._ranged and block.value_range is not None):
            key = pixels.dtype, block.bits
            if key not in self._lookups:
                self._lookups[key] = lookup_for(self._stream, *key, self._device)
            return self._lookups[key](pixels)
        values, valid = apply_rule(block, self._stream)
        if valid is None:
            return _copy(values.expand(pixels.shape)), None
        return values.contiguous(), valid.contiguous()


def _copy(pixels: Tensor) -> Tensor:
    return pixels.clone(memory_format=torch.contiguous_format)
