"""What the GPU JPEG decoders share: judging headers, and laying frames out."""

import threading
from abc import abstractmethod
from collections.abc import Container, Iterator
from itertools import compress, groupby
from operator import not_
from typing import ClassVar, Protocol

import numpy as np
import simplejpeg
import torch
from numpy.typing import NDArray
from torch import Tensor

from framepipe.catalog.source import Media
from framepipe.decode.block import Block
from framepipe.decode.protocol import Capacity, Declined, Decoded, Decoder, Request
from framepipe.decode.stills import jpeg_file
from framepipe.decode.stills.jpeg_file import JpegInfo
from framepipe.decode.stills.picture import undecodable
from framepipe.device.driver import cuda_version
from framepipe.device.transfer import device_empty, wait
from framepipe.errors import DecodeError, DeviceError

# Grey; CMYK; and YCbCr as 4:4:4, 4:4:0, 4:2:2, 4:2:0 and 4:1:1.
_SAMPLINGS = {(0x11,), (0x22,), (0x11,) * 4, *((luma, 0x11, 0x11) for luma in (0x11, 0x12, 0x21, 0x22, 0x41))}
_MOST_THREADS = 16  # for Huffman decoding, on GPUs without JPEG engines
_MOST_SPARE_BYTES = 1 << 28


class Codec(Protocol):
    """One instance of a library's decoder, used by one thread at a time."""

    planar: bool
    """Whether it writes `[3,H,W]` or `[H,W,3]`."""

    def decode(self, files: list[NDArray[np.uint8]], headers: list[JpegInfo], out: Tensor) -> list[bool]:
        """Write RGB frames end to end into `out`, on the current stream. Says which files it could decode."""

    def close(self) -> None: ...


_spare: dict[tuple[str, torch.device, int], Codec] = {}
"""Starting a GPU's JPEG engines takes over a second, so a closed decoder leaves its codec for the next."""


class GpuJpeg(Decoder):
    name: ClassVar[str]
    media: ClassVar[frozenset[Media]] = frozenset({Media.JPEG})
    on_gpu: ClassVar[bool] = True
    group: ClassVar[int] = 256
    """Files a request."""
    lanes: ClassVar[int] = 2
    """Requests at once: one reads its headers while the library works on the other's."""

    def __init__(self, device: torch.device, threads: int) -> None:
        if device.type != "cuda" or torch.version.hip:
            raise DeviceError(
                f"{self.name} decodes on an NVIDIA GPU, and the device is {str(device)!r}.",
                "Set decoder: auto or cpu.",
            )
        self._device, self._threads = device, min(threads, _MOST_THREADS)
        self._key = (self.name, device, self._threads)
        self._turn, self._most_bytes, self._closed = threading.Lock(), 0, False
        with torch.cuda.device(device):
            spare = _spare.pop(self._key, None)
            self._codec = self._open() if spare is None else spare

    @abstractmethod
    def _open(self) -> Codec:
        """Raises a `DeviceError` if the library is missing or cannot work."""

    def capacity(self, video: object) -> Capacity:
        # The libraries keep about two copies of their own, but only for the request that has its turn.
        return Capacity(self.group, self.lanes, useful_bytes=3_000_000_000)

    def decode(self, request: Request) -> Decoded:
        encoded, kind, decoded = request.encoded, request.stream.kind, Decoded(request)
        assert encoded is not None
        if kind != "image":
            return decoded.decline(
                range(len(encoded)), f"{kind} must be exact, and GPUs round JPEG differently"
            )
        views, taken = encoded.views(), {}
        for row, verdict in _judge(request.paths, views, decoded.errors):
            if isinstance(verdict, JpegInfo):
                taken[row] = verdict
            elif isinstance(verdict, Declined):
                decoded.declined[row] = verdict.reason
            else:
                decoded.errors[row] = verdict
        rows, headers = list(taken), list(taken.values())
        for at in range(0, len(rows), self.group):
            part = slice(at, at + self.group)
            out, sound = self._decode_files([np.asarray(views[row]) for row in rows[part]], headers[part])
            _add_blocks(decoded, out, rows[part], headers[part], self._codec.planar)
            for row in compress(rows[part], map(not_, sound)):
                decoded.errors[row] = undecodable(request.paths[row], "its image data is damaged")
        return decoded

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        # A library's buffers only grow, so one that has met large frames is not worth its memory.
        if (
            self._most_bytes > _MOST_SPARE_BYTES
            or _spare.setdefault(self._key, self._codec) is not self._codec
        ):
            self._codec.close()

    def _decode_files(
        self, files: list[NDArray[np.uint8]], headers: list[JpegInfo]
    ) -> tuple[Tensor, list[bool]]:
        size = sum(3 * header.width * header.height for header in headers)
        out = device_empty((size,), torch.uint8, self._device)
        try:
            with self._turn:
                self._most_bytes = max(self._most_bytes, size)
                return out, self._codec.decode(files, headers, out)
        finally:
            wait(self._device)  # torch does not know that the library is using the files' buffer


def pip_command(requirement: str) -> str:
    """The command that installs a build for this driver. `{}` stands for CUDA's major version."""
    return f'pip install "{requirement.format(min(max(cuda_version(), 12), 13))}"'


def check_driver(library: str, built_for: int, requirement: str) -> None:
    """Raise a `DeviceError` if the driver is too old for a library built for this major version of CUDA."""
    if built_for > (driver := cuda_version()):
        instead = f", or uninstall that build and run: {pip_command(requirement)}" if driver >= 12 else "."
        raise DeviceError(
            f"{library} is built for CUDA {built_for}, and the NVIDIA driver is for CUDA {driver}.",
            f"Update the driver{instead}",
        )


def blank_group(count: int, device: torch.device) -> tuple[list[NDArray[np.uint8]], list[JpegInfo], Tensor]:
    """Arguments for the first `decode` of a library's decoder, which must be of a full group.

    The first group's size fixes for good how many files go to the GPU's JPEG engines. The rest go to
    CUDA code, which is slower and rounds differently.
    """
    data = simplejpeg.encode_jpeg(np.zeros((64, 64, 3), np.uint8), colorsubsampling="420")
    out = torch.empty(count * 3 * 64 * 64, dtype=torch.uint8, device=device)
    return [np.frombuffer(bytearray(data), np.uint8)] * count, [jpeg_file.describe(data)] * count, out


def why_declined(header: JpegInfo) -> str | None:
    """Why a GPU would not decode this file as libjpeg-turbo does, if it would not."""
    if header.oddity:
        return f"JPEG with {header.oddity}"
    if header.sampling not in _SAMPLINGS:
        return "JPEG with a rare chroma layout"
    if header.width < 5:  # libjpeg-turbo does not interpolate fewer than three chroma samples
        return "JPEG under 5 pixels wide"
    return None


def _judge(
    paths: list[str], views: list[memoryview], unread: Container[int]
) -> Iterator[tuple[int, JpegInfo | Declined | DecodeError]]:
    """The header of each file that was read, or why it goes no further."""
    known, header = b"", None
    for row, view in enumerate(views):
        if row in unread:
            continue
        # Frames from one camera or encoder mostly have the same header, byte for byte.
        if header and view[-2:] == jpeg_file.END and bytes(view[: header.scan]) == known:
            yield row, header
            continue
        verdict = _verdict(paths[row], data := bytes(view))
        if isinstance(verdict, JpegInfo):
            known, header = data[: verdict.scan], verdict
        yield row, verdict


def _verdict(path: str, data: bytes) -> JpegInfo | Declined | DecodeError:
    if not data:
        return undecodable(path, "the file is empty")
    if not data.startswith(jpeg_file.SIGNATURE):
        return Declined("not a JPEG file, despite its name")
    try:
        header = jpeg_file.describe(data)
    except ValueError as error:
        return undecodable(path, str(error))
    reason = why_declined(header)
    return header if reason is None else Declined(reason)


def _add_blocks(
    decoded: Decoded, out: Tensor, rows: list[int], headers: list[JpegInfo], planar: bool
) -> None:
    start = first = 0
    for (height, width, grey, orientation), run in groupby(
        (header.height, header.width, len(header.sampling) == 1, header.orientation) for header in headers
    ):
        count = len(list(run))
        flat = out[start : (start := start + count * 3 * height * width)]
        pixels = (
            flat.view(count, 3, height, width)
            if planar
            else flat.view(count, height, width, 3).permute(0, 3, 1, 2)
        )
        block = Block(pixels[:, :1].contiguous() if grey else pixels, orientation=orientation)
        decoded.add(block, rows[first : (first := first + count)])
