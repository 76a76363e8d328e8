"""Files of plain numbers: EXR, PFM, `.flo`, `.dpt`, `.npy` and `.npz`, and whole clips in the last two."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray

from framepipe.catalog.source import Media
from framepipe.catalog.stacks import READ_ERRORS, unreadable
from framepipe.config.stream import Stream
from framepipe.decode.arrays import exr_file, float_map_file, npy_file
from framepipe.decode.block import Block
from framepipe.decode.protocol import Capacity, Decoded, Decoder, Request
from framepipe.device.transfer import host_empty
from framepipe.errors import DecodeError

if TYPE_CHECKING:
    from framepipe.catalog.video.index import VideoIndex

_FORMATS = {
    "b1": (torch.uint8, 1),
    "u1": (torch.uint8, 8),
    "u2": (torch.int16, 16),
    "f2": (torch.float16, 0),
    "f4": (torch.float32, 0),
    "f8": (torch.float64, 0),
}
_CHANNEL_LETTERS = frozenset("RGBAYrgbay")


class Arrays(Decoder):
    name = "array"
    media = frozenset({Media.ARRAY, Media.STACK})
    on_gpu = False

    def __init__(self, device: torch.device, threads: int) -> None:
        self._device, self._threads = device, threads
        self._stacks = npy_file.Stacks()

    def capacity(self, video: "VideoIndex | None") -> Capacity:
        return Capacity(2, self._threads, scratch=2)

    def decode(self, request: Request) -> Decoded:
        decoded = Decoded(request)
        for row, frame in enumerate(zip(request.paths, request.numbers, strict=True)):
            outcome = decoded.errors.get(row) or self._decode(request, *frame)
            if isinstance(outcome, Block):
                decoded.add(outcome, [row])
            else:
                decoded.errors[row] = outcome
        return decoded

    def rest(self) -> None:
        self._stacks.clear()

    def close(self) -> None:
        self._stacks.clear()

    def _decode(self, request: Request, path: str, number: int) -> Block | DecodeError:
        in_stack = request.media == Media.STACK
        try:
            planes = (
                self._stacks.read(path, number, request.stream) if in_stack else _read(path, request.stream)
            )
            if planes[0].dtype.kind in "iu" and planes[0].dtype.itemsize >= 4:
                _require_int32(planes)
        except READ_ERRORS as error:
            return unreadable(f"{path}#{number}" if in_stack else path, error)
        return self._block(planes)

    def _block(self, planes: Sequence[NDArray[Any]] | NDArray[Any]) -> Block:
        dtype, bits = _FORMATS.get(
            np.result_type(*(plane.dtype for plane in planes)).str[1:], (torch.int32, 0)
        )
        pixels = host_empty((1, len(planes), *planes[0].shape), dtype, self._device)
        for plane, into in zip(planes, pixels.numpy()[0], strict=True):
            np.copyto(into, plane, casting="unsafe")
        return Block(pixels, bits)


def decoded_bytes(view: memoryview, stream: Stream) -> tuple[int, int]:
    """A file's decoded bytes, and the length of the start that alone decides them, or else 0."""
    return len(view), 0


def _read(path: str, stream: Stream) -> Sequence[NDArray[Any]] | NDArray[Any]:
    """Each channel's `[H,W]` values. The content decides the format, whatever the file is called."""
    with open(path, "rb") as file:
        lead = file.read(4)
        file.seek(0)
        if lead == exr_file.SIGNATURE:
            return exr_file.read(path, stream)
        if isinstance(stream.channel, str) and stream.channel not in _CHANNEL_LETTERS:
            raise ValueError(
                f"channel is {stream.channel!r}, but only EXR names its channels; give a number, "
                "or for an array of a .npz file set `key`"
            )
        if lead.startswith(float_map_file.PFM_SIGNATURES):
            return float_map_file.read_pfm(file)
        if lead == float_map_file.TAG:
            return float_map_file.read_tagged(file, flow=path.lower().endswith(".flo"))
    if lead.startswith(npy_file.SIGNATURES):
        return npy_file.read_frame(path, stream)
    raise ValueError("it is not an EXR, PFM, .flo, .dpt, .npy or .npz file" if lead else "it is empty")


def _require_int32(planes: Sequence[NDArray[Any]] | NDArray[Any]) -> None:
    lowest, highest = min(int(plane.min()) for plane in planes), max(int(plane.max()) for plane in planes)
    if lowest < -(2**31) or highest >= 2**31:
        raise ValueError(f"its integers span {lowest} to {highest}, beyond int32; save them as float64")
