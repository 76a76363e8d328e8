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
    float_scale,
    gives_float32_depth,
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
        kernels, on_host = kernels_if_possible(KERNELS, self._device), self._device.type == "cpu"
        if codes not in _CODES:
            tables = (
                float_scale(stream)
                if codes == torch.float32 and not block.limited and (kernels or on_host)
                else None
            )
        elif isinstance(stream.encoding, FrameRange) and block.value_range is not None:
            return (
                RangedLookup(stream, codes, block.bits, kernels)
                if kernels and gives_float32_depth(stream)
                else None
            )
        else:
            tables = tabulate(stream, codes, block.bits, block.limited)
        if tables is None:
            return None
        if on_host:
            return HostLookup(tables, codes, self._threads)
        return KernelLookup(tables, codes, kernels) if kernels else TorchLookup(tables)
