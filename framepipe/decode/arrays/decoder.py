"""Files of plain numbers: EXR, PFM, `.flo`, `.dpt`, `.npy`, `.npz` and HDF5; clips in the last three."""

from collections import defaultdict
from collections.abc import Sequence
from io import BufferedIOBase
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from framepipe.catalog.hdf5 import is_hdf5
from framepipe.catalog.source import Media
from framepipe.catalog.stacks import READ_ERRORS, unreadable
from framepipe.catalog.video.index import VideoIndex
from framepipe.config.stream import Stream
from framepipe.decode.arrays import exr_file, float_map_file, hdf5_file, npy_file
from framepipe.decode.arrays.stack_file import AnyStack, Stacks
from framepipe.decode.block import Block
from framepipe.decode.protocol import Capacity, Decoded, Decoder, Request
from framepipe.device.transfer import host_empty

Planes = Sequence[NDArray[Any]] | NDArray[Any]
"""Each channel's `[H,W]` values."""


class Arrays(Decoder):
    name = "array"
    media = frozenset({Media.ARRAY, Media.STACK})
    on_gpu = False

    def __init__(self, device: torch.device, threads: int) -> None:
        self._device, self._threads = device, threads
        self._stacks = Stacks()

    def capacity(self, video: VideoIndex | None) -> Capacity:
        return Capacity(2, self._threads, scratch=2)

    def decode(self, request: Request) -> Decoded:
        decoded = Decoded(request)
        if request.encoded is not None:
            self._decode_files(request.encoded.views(), request, decoded)
            return decoded
        try:
            with self._stacks.open(request.paths[0], request.stream) as (stack, file):
                self._decode_stack(stack, file, request, decoded)
        except READ_ERRORS as error:
            decoded.errors |= {
                row: unreadable(_name(request, row), error) for row in range(len(request.paths))
            }
        return decoded

    def rest(self) -> None:
        self._stacks.clear()

    def close(self) -> None:
        self._stacks.clear()

    def _decode_files(self, files: list[memoryview], request: Request, decoded: Decoded) -> None:
        frames = {}
        for row, (path, data) in enumerate(zip(request.paths, files, strict=True)):
            try:
                if row not in decoded.errors:
                    frames[row] = _within_int32(_read(data, path, request.stream))
            except READ_ERRORS as error:
                decoded.errors[row] = unreadable(path, error)
        self._add_copies(frames, decoded)

    def _decode_stack(
        self, stack: AnyStack, file: BufferedIOBase, request: Request, decoded: Decoded
    ) -> None:
        layout, count = stack.layout, len(request.numbers)
        as_stored = layout.dtype in npy_file.BLOCK_FORMATS
        if as_stored:
            dtype, _ = npy_file.BLOCK_FORMATS[layout.dtype]
            values = host_empty((count * layout.nbytes // dtype.itemsize,), dtype, self._device)
            decoded.add(layout.block(values, layout.nbytes), range(count))
            stored = values.numpy().view(np.uint8)
        else:
            stored = np.empty(count * layout.nbytes, np.uint8)
        frames = {}
        for row, into in enumerate(stored.reshape(count, -1)):
            try:
                stack.read(file, request.numbers[row], into.data)
                if not as_stored:
                    frames[row] = _within_int32(layout.planes(into.data))
            except READ_ERRORS as error:
                decoded.errors[row] = unreadable(_name(request, row), error)
                stack.forget_place(file)
        self._add_copies(frames, decoded)

    def _add_copies(self, frames: dict[int, Planes], decoded: Decoded) -> None:
        """A block for each shape and type."""
        alike = defaultdict(list)
        for row, planes in frames.items():
            stored = np.result_type(*{plane.dtype for plane in planes})
            alike[(len(planes), *planes[0].shape), npy_file.block_format(stored)].append(row)
        for (shape, (dtype, bits)), rows in alike.items():
            pixels = host_empty((len(rows), *shape), dtype, self._device)
            for row, frame in zip(rows, pixels.numpy(), strict=True):
                for plane, into in zip(frames[row], frame, strict=True):
                    np.copyto(into, plane, casting="unsafe")
            decoded.add(Block(pixels, bits), rows)


def _name(request: Request, row: int) -> str:
    return f"{request.paths[row]}#{request.numbers[row]}"


def _read(data: memoryview, path: str, stream: Stream) -> Planes:
    """The content decides the format, whatever the file is called."""
    lead = bytes(data[:4])
    if lead == exr_file.SIGNATURE:
        return exr_file.read(bytes(data), stream)
    npy_file.check_channel(stream)
    if lead.startswith(float_map_file.PFM_SIGNATURES):
        return float_map_file.read_pfm(data)
    if lead == float_map_file.TAG:
        return float_map_file.read_tagged(data, flow=path.lower().endswith(".flo"))
    if lead == npy_file.NPY_SIGNATURE:
        return npy_file.read_npy(data, stream)
    if lead.startswith(npy_file.NPZ_SIGNATURE):
        return npy_file.read_npz(data, stream)
    if is_hdf5(data):
        return hdf5_file.read_hdf5(data, stream)
    raise ValueError(
        "it is not an EXR, PFM, .flo, .dpt, .npy or .npz file, nor HDF5" if lead else "it is empty"
    )


def _within_int32(planes: Planes) -> Planes:
    if planes[0].dtype.kind in "iu" and not np.can_cast(planes[0].dtype, np.int32):
        lowest, highest = min(int(each.min()) for each in planes), max(int(each.max()) for each in planes)
        if lowest < -(2**31) or highest >= 2**31:
            raise ValueError(f"its integers span {lowest} to {highest}, beyond int32; save them as float64")
    return planes
