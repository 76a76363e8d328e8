"""A stream's rule for codes of up to 16 bits: tabulated once, then applied as frames go into their batch."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from framepipe import native
from framepipe.config.encoding import FrameRange
from framepipe.config.stream import Stream
from framepipe.convert import walk
from framepipe.convert.arithmetic import widen
from framepipe.convert.rule import apply_rule
from framepipe.decode.block import Block, Run, join_runs
from framepipe.device.host_buffers import HOST_BUFFERS
from framepipe.device.kernels import Kernels
from framepipe.device.transfer import upload

KERNELS = Path(__file__).with_suffix(".cu")
Finished = tuple[Tensor, Tensor | None]

_INVALID_FLOATS = 4
_MOST_THREADS, _BYTES_A_THREAD = 8, 2 << 20


class Lookup(ABC):
    """Takes frames of these codes from their blocks straight to their places in a batch."""

    def __init__(self, tables: list[Tensor], codes: torch.dtype) -> None:
        self.dtype, self.has_valid = tables[0].dtype if tables else codes, len(tables) > 1

    def empty(self, shape: tuple[int, ...], device: torch.device) -> Finished:
        """A batch of `[N,C,H,W]`."""
        valid = torch.empty(shape, dtype=torch.bool, device=device) if self.has_valid else None
        return torch.empty(shape, dtype=self.dtype, device=device), valid

    @abstractmethod
    def fill(self, batch: Finished, at: int, runs: Sequence[Run]) -> None:
        """Write the runs' frames from row `at` on. A single channel fills all C."""


def tabulate(stream: Stream, codes: torch.dtype, bits: int, limited: bool = False) -> list[Tensor]:
    """The value and, but for an image, the validity of every code. No table where a code is its value."""
    if stream.kind == "image" and stream.dtype in (None, "uint8") and bits == 8 and codes == torch.uint8:
        return []
    every_code = torch.arange(1 << 8 * codes.itemsize, device="cpu").to(codes)
    tables = apply_rule(Block(every_code.view(1, 1, 1, -1), bits, limited=limited), stream)
    return [table.flatten().contiguous() for table in tables if table is not None]


def float_scale(stream: Stream) -> list[Tensor] | None:
    """In place of the tables, for plain float32 depth: the unit, the limits and the invalid values."""
    invalid = [*stream.invalid_values, *[np.nan] * (_INVALID_FLOATS - len(stream.invalid_values))]
    if not gives_float32_depth(stream) or stream.encoding or len(invalid) > _INVALID_FLOATS:
        return None
    scale = torch.from_numpy(np.array([*_unit_and_limits(stream), *invalid], np.float64)).float()
    return [scale, scale]  # the second says that there is a mask


def gives_float32_depth(stream: Stream) -> bool:
    return stream.kind == "depth" and stream.dtype in (None, "float32")


def _unit_and_limits(stream: Stream) -> tuple[float, float, float]:
    least, most = -np.inf if stream.min is None else stream.min, np.inf if stream.max is None else stream.max
    return stream.divisor, least, most


class KernelLookup(Lookup):
    """One launch for each run, straight from its block."""

    def __init__(self, tables: list[Tensor], codes: torch.dtype, kernels: Kernels) -> None:
        super().__init__(tables, codes)
        self._tables, self._kernels = walk.Constants(*tables), kernels
        self._name = (
            "scale_floats" if codes.is_floating_point else f"lookup_{codes.itemsize}_{self.dtype.itemsize}"
        )

    def fill(self, batch: Finished, at: int, runs: Sequence[Run]) -> None:
        values, valid = batch
        _, *frame = values.shape
        tables, size = self._tables.on(values.device), math.prod(frame)
        most, done = max((walk.MAX_ELEMENTS - 1) // size, 1), at * size
        for block, first, stop in runs:
            address, step, strides = block.layout
            for start in range(first, stop, most):
                count = min(most, stop - start)
                self._kernels.launch(
                    self._name,
                    walk.blocks_for(count * size),
                    walk.THREADS,
                    address + start * step,
                    values.data_ptr() + done * self.dtype.itemsize,
                    0 if valid is None else valid.data_ptr() + done,
                    count,
                    *frame,
                    *strides,
                    *self._rule(tables, block, start),
                )
                done += count * size

    def _rule(self, tables: tuple[Tensor, ...], block: Block, start: int) -> tuple[Tensor | int, ...]:
        """The kernel's last parameters."""
        return tables + (0,) * (2 - len(tables))


class RangedLookup(KernelLookup):
    """For float32 from frames that each state their own range: the table gives a code's share of that."""

    def __init__(self, stream: Stream, codes: torch.dtype, bits: int, kernels: Kernels) -> None:
        assert isinstance(stream.encoding, FrameRange)
        every_code = np.arange(1 << 8 * codes.itemsize)
        fractions = np.where(
            np.isin(every_code, stream.invalid_values), np.nan, every_code / ((1 << bits) - 1)
        )
        settings = np.array([stream.encoding.min, stream.encoding.max, *_unit_and_limits(stream)], np.float64)
        super().__init__([torch.from_numpy(fractions), torch.from_numpy(settings)], codes, kernels)
        self.dtype, self._name = torch.float32, f"ranged_{codes.itemsize}"

    def _rule(self, tables: tuple[Tensor, ...], block: Block, start: int) -> tuple[Tensor | int, ...]:
        assert block.value_range is not None
        return *tables, upload(block.value_range[start:], block.pixels.device)


class TorchLookup(Lookup):
    """For a GPU on which our kernels cannot run: the same bits, in more passes."""

    def __init__(self, tables: list[Tensor], codes: torch.dtype) -> None:
        super().__init__(tables, codes)
        self._tables = walk.Constants(*map(walk.as_bits, tables))

    def fill(self, batch: Finished, at: int, runs: Sequence[Run]) -> None:
        codes = join_runs(runs).pixels
        found = [table[widen(codes).int()] for table in self._tables.on(codes.device)] or [codes]
        for target, each in zip(filter(torch.is_tensor, batch), found, strict=True):
            walk.as_bits(target)[at : at + len(codes)] = each


class HostLookup(Lookup):
    """One native call, on a few threads: one core cannot fill a batch as fast as many decode it."""

    def __init__(self, tables: list[Tensor], codes: torch.dtype, threads: int) -> None:
        super().__init__(tables, codes)
        self._tables, self._codes, self._threads = tables, codes, min(threads, _MOST_THREADS)

    def empty(self, shape: tuple[int, ...], device: torch.device) -> Finished:
        values = HOST_BUFFERS.empty(shape, "u1" if self.dtype.itemsize == 1 else f"i{self.dtype.itemsize}")
        valid = torch.from_numpy(HOST_BUFFERS.empty(shape, np.bool_)) if self.has_valid else None
        return torch.from_numpy(values).view(self.dtype), valid

    def fill(self, batch: Finished, at: int, runs: Sequence[Run]) -> None:
        values, valid = batch
        _, *frame = values.shape
        size, itemsize = math.prod(frame), self.dtype.itemsize
        frames = np.array(
            [
                (address + row * step, *strides[1:])
                for block, start, stop in runs
                for address, step, strides in [block.layout]
                for row in range(start, stop)
            ],
            np.int64,
        )
        tables = (*(table.data_ptr() for table in self._tables), 0, 0)[:2]
        targets = (
            values.data_ptr() + at * size * itemsize,
            0 if valid is None else valid.data_ptr() + at * size,
        )
        job = np.array(
            [frames.ctypes.data, *tables, *targets, *frame, self._codes.itemsize, itemsize], np.int64
        )
        threads = min(self._threads, len(frames) * size * itemsize // _BYTES_A_THREAD)
        native.call("look_up", job, len(frames), threads)
