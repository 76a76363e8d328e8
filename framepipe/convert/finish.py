"""From a stream's compact pixels to the tensors that the user gets."""

from collections.abc import Sequence

import torch

from framepipe.config.encoding import FrameRange
from framepipe.config.stream import Stream
from framepipe.convert.lookup import (
    KERNELS,
    Finished,
    HostLookup,
    KernelLookup,
    Lookup,
    RangedLookup,
    TorchLookup,
    tabulate,
)
from framepipe.convert.rule import apply_rule
from framepipe.convert.walk import kernels_if_possible
from framepipe.decode.block import Block, Run, join_runs

_CODES = (torch.uint8, torch.int16)


class Finisher:
    """Converts one stream's unpacked blocks on the current stream, and never waits for the device."""

    def __init__(self, stream: Stream, device: torch.device, threads: int = 1) -> None:
        self._stream, self._device, self._threads = stream, device, threads
        self._image = stream.kind == "image"
        self._lookups: dict[object, Lookup | None] = {}

    def __call__(self, block: Block) -> Finished:
        """Values, and for all but an image their validity: contiguous, and in storage of their own."""
        return self.join([(block, 0, len(block.pixels))], len(block.pixels))

    def join(self, runs: Sequence[Run], count: int) -> Finished:
        """The same for the `count` frames of runs that share a form."""
        block = runs[0][0]
        size, channels, key = block.form
        shape = (count, 3 if self._image else channels, *size)
        if key not in self._lookups:
            self._lookups[key] = self._lookup(block)
        if lookup := self._lookups[key]:
            return lookup(runs, shape)
        values, valid = apply_rule(join_runs(runs), self._stream)
        if valid is None:
            return values.expand(shape).clone(memory_format=torch.contiguous_format), None
        return values.contiguous(), valid.contiguous()

    def _lookup(self, block: Block) -> Lookup | None:
        stream, codes = self._stream, block.pixels.dtype
        if codes not in _CODES:
            return None
        kernels = kernels_if_possible(KERNELS, self._device)
        if isinstance(stream.encoding, FrameRange) and block.value_range is not None:
            usual = stream.kind == "depth" and stream.dtype in (None, "float32")
            return RangedLookup(stream, codes, block.bits, kernels) if kernels and usual else None
        tables = tabulate(stream, codes, block.bits, block.limited)
        if self._device.type == "cpu":
            return HostLookup(tables, codes, self._threads)
        return KernelLookup(tables, codes, kernels) if kernels else TorchLookup(tables)
