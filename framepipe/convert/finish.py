"""From a stream's compact pixels to the tensors that the user gets."""

from dataclasses import replace
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from framepipe.config.encoding import FrameRange
from framepipe.config.stream import Stream
from framepipe.convert.lookup import KERNELS, DeviceLookup, Finished, HostLookup, tabulate
from framepipe.convert.rule import apply_rule
from framepipe.convert.walk import as_array, kernels_if_possible
from framepipe.decode.block import Block

_CODES = (torch.uint8, torch.int16)


class Finisher:
    """Converts one stream's unpacked blocks on the current stream, and never waits for the device."""

    def __init__(self, stream: Stream, device: torch.device) -> None:
        self._stream, self._device = stream, device
        self._image = stream.kind == "image"
        self._bytes_as_they_are = self._image and stream.dtype in (None, "uint8")
        self._ranged = isinstance(stream.encoding, FrameRange)
        self._lookups: dict[tuple[torch.dtype, int, bool], HostLookup | DeviceLookup] = {}
        self._examples: dict[object, Finished] = {}

    def __call__(self, block: Block) -> Finished:
        """Values, and for all but an image their validity: contiguous, and in storage of their own."""
        pixels = self._pixels(block)
        if self._is_copy(block):
            return _copy(pixels), None
        if lookup := self._lookup(block):
            return lookup(pixels)
        values, valid = apply_rule(block, self._stream)
        if valid is None:
            return _copy(values.expand(pixels.shape)), None
        return values.contiguous(), valid.contiguous()

    def into(self, block: Block, values: NDArray[Any], valid: NDArray[np.bool_] | None) -> None:
        """The same on the host, written into these arrays. `values` holds bits, as from `as_array`."""
        if self._is_copy(block):
            _copy_on_host(self._pixels(block).numpy(), values)
        elif isinstance(lookup := self._lookup(block), HostLookup):
            lookup.into(self._pixels(block), values, valid)
        else:
            finished, flags = self(block)
            values[...] = as_array(finished)
            if valid is not None:
                valid[...] = flags

    def example(self, block: Block) -> Finished:
        """One finished pixel, for the types and channels that such a block gives."""
        key = block.pixels.dtype, block.pixels.shape[1], block.bits, block.limited, block.value_range is None
        if key not in self._examples:
            corner = block.rows(0, 1)
            self._examples[key] = self(replace(corner, pixels=corner.pixels[..., :1, :1]))
        return self._examples[key]

    def _pixels(self, block: Block) -> Tensor:
        return (
            block.pixels.expand(-1, 3, -1, -1) if self._image and block.pixels.shape[1] == 1 else block.pixels
        )

    def _is_copy(self, block: Block) -> bool:
        return self._bytes_as_they_are and block.bits == 8 and block.pixels.dtype == torch.uint8

    def _lookup(self, block: Block) -> HostLookup | DeviceLookup | None:
        if block.pixels.dtype not in _CODES or (self._ranged and block.value_range is not None):
            return None
        key = block.pixels.dtype, block.bits, block.limited
        if key not in self._lookups:
            values, valid = tabulate(self._stream, *key)
            if self._device.type == "cpu":
                divisor = (1 << block.bits) - 1 if self._image else self._stream.units_per_meter or 1
                self._lookups[key] = HostLookup(values, valid, divisor)
            else:
                self._lookups[key] = DeviceLookup(values, valid, kernels_if_possible(KERNELS, self._device))
        return self._lookups[key]


def _copy(pixels: Tensor) -> Tensor:
    if not (pixels.is_cpu and pixels.dtype == torch.uint8):
        return pixels.clone(memory_format=torch.contiguous_format)
    result = np.empty(pixels.shape, np.uint8)
    _copy_on_host(pixels.numpy(), result)
    return torch.from_numpy(result)


def _copy_on_host(source: NDArray[Any], target: NDArray[Any]) -> None:
    if source.strides[1::2] == (1, 3):  # interleaved, which only OpenCV splits with vector instructions
        for frame, planes in zip(source, target, strict=True):
            cv2.split(frame.transpose(1, 2, 0), list(planes))
    else:
        target[...] = source
