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
        return finish([(self, [(block, 0, len(block.pixels))])])

    def lookup(self, block: Block) -> Lookup | None:
        """None where torch's operators must apply the rule."""
        key = block.form[2]
        if key not in self._lookups:
            self._lookups[key] = self._new_lookup(block)
        return self._lookups[key]

    def frame_shape(self, block: Block) -> tuple[int, ...]:
        size, channels, _ = block.form
        return 3 if self._image else channels, *size

    def by_rule(self, block: Block) -> Finished:
        values, valid = apply_rule(block, self._stream)
        if valid is None:
            values = values.expand(len(values), *self.frame_shape(block))
            return values.clone(memory_format=torch.contiguous_format), None
        return values.contiguous(), valid.contiguous()

    def _new_lookup(self, block: Block) -> Lookup | None:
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
        return KernelLookup(tables, codes, kernels) if kernels else TorchLookup(tables, codes)


Part = tuple[Finisher, Sequence[Run]]
"""Runs that share a form, and what converts them."""


def finish(parts: Sequence[Part]) -> Finished:
    """Frames of one size as one batch, which is made in place where the parts' results are alike."""
    kinds, fills, count = set(), [], 0
    for finisher, runs in parts:
        block = runs[0][0]
        lookup, shape = finisher.lookup(block), finisher.frame_shape(block)
        kinds.add(lookup and (lookup.dtype, lookup.has_valid, shape))
        if lookup:
            fills.append((lookup, count, runs))
        for _, start, stop in runs:
            count += stop - start
    if lookup and len(kinds) == 1:
        batch = lookup.empty((count, *shape), block.pixels.device)
        for lookup, at, runs in fills:
            lookup.fill(batch, at, runs)
        return batch
    if len(parts) == 1:
        return finisher.by_rule(join_runs(runs))
    values, masks = zip(*(finish([part]) for part in parts), strict=True)
    return torch.cat(values), None if masks[0] is None else torch.cat(masks)
