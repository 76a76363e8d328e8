"""A stream's rule for codes of up to 16 bits, tabulated once and then applied in one pass."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from framepipe.config.stream import Stream
from framepipe.convert import walk
from framepipe.convert.arithmetic import widen
from framepipe.convert.rule import apply_rule
from framepipe.decode.block import Block
from framepipe.device.kernels import Kernels

KERNELS = Path(__file__).with_suffix(".cu")
Finished = tuple[Tensor, Tensor | None]


def tabulate(stream: Stream, codes: torch.dtype, bits: int, limited: bool = False) -> Finished:
    """The value and the validity of every code, on the host."""
    every_code = torch.arange(1 << 8 * codes.itemsize, device="cpu").to(codes)
    values, valid = apply_rule(Block(every_code.view(1, 1, 1, -1), bits, limited=limited), stream)
    return values.flatten(), None if valid is None else valid.flatten()


class DeviceLookup:
    """One launch of our kernel; without it, torch's indexing."""

    def __init__(self, values: Tensor, valid: Tensor | None, kernels: Kernels | None) -> None:
        self._tables = walk.Constants(values) if valid is None else walk.Constants(values, valid)
        self._kernels = kernels
        self._name = f"lookup_{1 if len(values) == 256 else 2}_{values.dtype.itemsize}"

    def __call__(self, codes: Tensor) -> Finished:
        table, *flags = self._tables.on(codes.device)
        if self._kernels is None or codes.numel() >= walk.MAX_ELEMENTS:
            index = widen(codes).int().contiguous()
            return walk.as_bits(table)[index].view(table.dtype), flags[0][index] if flags else None
        shape = codes.shape
        values = table.new_empty(shape)
        valid = flags[0].new_empty(shape) if flags else None
        tensors = (codes, table, 0, values, 0) if valid is None else (codes, table, flags[0], values, valid)
        self._kernels.launch(
            self._name, walk.blocks_for(values), walk.THREADS, *tensors, *shape, *codes.stride()
        )
        return values, valid


class HostLookup:
    """In NumPy, on the caller's thread alone: torch's thread pool would fight the decoders for cores.

    Arithmetic is several times faster than indexing, so it serves wherever it gives the very table.
    """

    def __init__(self, values: Tensor, valid: Tensor | None, divisor: float) -> None:
        self._dtype, self._table = values.dtype, walk.as_array(values)
        self._flags = None if valid is None else valid.numpy()
        self._divisor = np.float32(divisor)
        every_code = np.arange(len(values), dtype=np.uint8 if len(values) == 256 else np.uint16)
        kept = every_code if self._flags is None else every_code[self._flags]
        self._lowest, self._highest = kept.min(initial=every_code[-1]), kept.max(initial=0)
        self._clear = bool(self._lowest > 1 or self._highest < every_code[-1])
        self._is_arithmetic = self._dtype == torch.float32 and self._arithmetic_agrees(every_code)

    def __call__(self, codes: Tensor) -> Finished:
        # NumPy asks for huge pages, which spares most of the page faults of a new batch.
        values = np.empty(codes.shape, self._table.dtype)
        valid = None if self._flags is None else np.empty(codes.shape, np.bool_)
        self.into(codes, values, valid)
        return torch.from_numpy(values).view(self._dtype), None if valid is None else torch.from_numpy(valid)

    def into(self, codes: Tensor, values: NDArray[Any], valid: NDArray[np.bool_] | None) -> None:
        source = codes.numpy().view(np.uint8 if codes.dtype == torch.uint8 else np.uint16)
        if self._is_arithmetic:
            self._calculate(source, values, valid)
            return
        for row, frame in enumerate(source):  # a frame's wide indices stay in the cache
            self._index(frame, values[row], None if valid is None else valid[row])

    def _index(self, codes: NDArray[Any], values: NDArray[Any], valid: NDArray[np.bool_] | None) -> None:
        index = codes.astype(np.intp, order="C")
        self._table.take(index, out=values, mode="wrap")  # the default mode buffers its result
        if self._flags is not None:
            self._flags.take(index, out=valid, mode="wrap")

    def _calculate(self, codes: NDArray[Any], values: NDArray[Any], valid: NDArray[np.bool_] | None) -> None:
        if valid is not None:
            np.greater_equal(codes, self._lowest, out=valid)
            if self._clear:
                valid &= codes <= self._highest
                codes = codes * valid
        floats = values.view(np.float32)
        floats[...] = codes
        if self._divisor != 1:
            floats /= self._divisor

    def _arithmetic_agrees(self, every_code: NDArray[Any]) -> bool:
        values = np.empty_like(self._table)
        valid = None if self._flags is None else np.empty_like(self._flags)
        with np.errstate(all="ignore"):
            self._calculate(every_code, values, valid)
        return np.array_equal(values, self._table) and (valid is None or bool((valid == self._flags).all()))
