"""From a stream's compact pixels to the tensors that the user gets."""

from collections.abc import Callable

import cv2
import numpy as np
import torch
from torch import Tensor

from framepipe.config.encoding import FrameRange
from framepipe.config.stream import Stream
from framepipe.convert.lookup import KERNELS, DeviceLookup, Finished, HostLookup, tabulate
from framepipe.convert.rule import apply_rule
from framepipe.convert.walk import kernels_if_possible
from framepipe.decode.block import Block

_CODES = (torch.uint8, torch.int16)


class Finisher:
    """Converts one stream's unpacked blocks on the current stream, and never waits for the device."""

    def __init__(self, stream: Stream, device: torch.device) -> None:
        self._stream, self._device = stream, device
        self._image = stream.kind == "image"
        self._bytes_as_they_are = self._image and stream.dtype in (None, "uint8")
        self._ranged = isinstance(stream.encoding, FrameRange)
        self._lookups: dict[tuple[torch.dtype, int, bool], Callable[[Tensor], Finished]] = {}

    def __call__(self, block: Block) -> Finished:
        """Values, and for all but an image their validity: contiguous, and in storage of their own."""
        pixels = block.pixels
        if self._image and pixels.shape[1] == 1:
            pixels = pixels.expand(-1, 3, -1, -1)
        if self._bytes_as_they_are and block.bits == 8 and pixels.dtype == torch.uint8:
            return _copy_on_host(pixels) if pixels.is_cpu else _copy(pixels), None
        if pixels.dtype in _CODES and not (self._ranged and block.value_range is not None):
            key = pixels.dtype, block.bits, block.limited
            if key not in self._lookups:
                self._lookups[key] = self._lookup(*key)
            return self._lookups[key](pixels)
        values, valid = apply_rule(block, self._stream)
        if valid is None:
            return _copy(values.expand(pixels.shape)), None
        return values.contiguous(), valid.contiguous()

    def _lookup(self, codes: torch.dtype, bits: int, limited: bool) -> Callable[[Tensor], Finished]:
        values, valid = tabulate(self._stream, codes, bits, limited)
        if self._device.type != "cpu":
            return DeviceLookup(values, valid, kernels_if_possible(KERNELS, self._device))
        return HostLookup(
            values, valid, (1 << bits) - 1 if self._image else self._stream.units_per_meter or 1
        )


def _copy(pixels: Tensor) -> Tensor:
    return pixels.clone(memory_format=torch.contiguous_format)


def _copy_on_host(pixels: Tensor) -> Tensor:
    source = pixels.numpy()
    result = np.empty(source.shape, np.uint8)
    if source.strides[1::2] == (1, 3):  # interleaved, which only OpenCV splits with vector instructions
        for frame, planes in zip(source, result, strict=True):
            cv2.split(frame.transpose(1, 2, 0), list(planes))
    else:
        result[...] = source
    return torch.from_numpy(result)
