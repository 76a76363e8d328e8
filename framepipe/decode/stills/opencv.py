"""Still images on the host. The file's content decides its format, whatever its name."""

import re
from itertools import groupby
from typing import Any, ClassVar

import cv2
import numpy as np
import simplejpeg
import torch
from numpy.typing import NDArray

from framepipe.catalog.source import Media
from framepipe.config.stream import Stream
from framepipe.decode.block import Block
from framepipe.decode.protocol import Capacity, Decoded, Decoder, Request
from framepipe.decode.stills import jpeg_file, png_file, pnm_file, tiff_file
from framepipe.decode.stills.bitmap_file import check_bmp, check_webp
from framepipe.decode.stills.picture import Picture, undecodable
from framepipe.decode.stills.png_file import PngInfo
from framepipe.decode.stills.png_pixels import begin_png, finish_pngs
from framepipe.device.transfer import host_empty
from framepipe.errors import DecodeError

_Begun = Picture | DecodeError | PngInfo
_TENSOR_TYPES = {
    "u1": torch.uint8,
    "u2": torch.int16,
    "u4": torch.float64,
    "i1": torch.int32,
    "i2": torch.int32,
    "i4": torch.int32,
    "f4": torch.float32,
    "f8": torch.float64,
}
_LOST_JPEG_DATA = re.compile(
    "premature end.*|bad (Huffman|arithmetic) code|found marker.*|unsupported marker.*|bogus.*", re.I
)


class OpenCv(Decoder):
    name: ClassVar[str] = "opencv"
    media: ClassVar[frozenset[Media]] = frozenset({Media.PNG, Media.JPEG, Media.PICTURE})
    on_gpu: ClassVar[bool] = False

    def __init__(self, device: torch.device, threads: int) -> None:
        self._device, self._threads = device, threads
        # Once it has freed a block this large, glibc keeps smaller ones for reuse. Until then it
        # returns each frame's buffers to the system and faults them in again, under the GIL.
        bytes(31 << 20)

    def capacity(self, video: object) -> Capacity:
        # A group shares its calls that give up the GIL, which is worth little once frames are large.
        return Capacity(group=16, lanes=self._threads, useful_bytes=self._threads * (24 << 20))

    def decode(self, request: Request) -> Decoded:
        assert request.encoded is not None
        decoded = Decoded(request)
        begun = [
            (path, decoded.errors.get(row) or _begin(path, view, request.stream))
            for row, (path, view) in enumerate(zip(request.paths, request.encoded.views(), strict=True))
        ]
        for _, run in groupby(enumerate(_finish(begun)), lambda each: _format(each[1])):
            alike = dict(run)
            if pictures := [each for each in alike.values() if isinstance(each, Picture)]:
                decoded.add(self._block(pictures), list(alike))
            decoded.errors |= {row: each for row, each in alike.items() if isinstance(each, DecodeError)}
        return decoded

    def _block(self, pictures: list[Picture]) -> Block:
        first = pictures[0]
        height, width, channels = first.samples.shape
        dtype = _TENSOR_TYPES[first.samples.dtype.str[1:]]
        pixels = host_empty((len(pictures), channels, height, width), dtype, self._device)
        planes = pixels.numpy()
        for picture, frame in zip(
            pictures, planes.view(np.uint16) if dtype == torch.int16 else planes, strict=True
        ):
            _write_planes(picture, frame)
        block = Block(pixels, first.bits, orientation=first.orientation)
        if any(picture.value_range for picture in pictures):
            ranges = [picture.value_range or (np.nan, np.nan) for picture in pictures]
            block.value_range = torch.tensor(ranges, dtype=torch.float64, device="cpu")
        return block


def _begin(path: str, data: memoryview, stream: Stream) -> _Begun:
    try:
        return _decode(data, stream)
    except ValueError as error:
        return undecodable(path, str(error))


def _finish(part: list[tuple[str, _Begun]]) -> list[Picture | DecodeError]:
    finished = finish_pngs([begun for _, begun in part])
    return [
        each if isinstance(each, Picture | DecodeError) else undecodable(path, str(each))
        for (path, _), each in zip(part, finished, strict=True)
    ]


def _format(picture: Picture | DecodeError) -> object:
    if isinstance(picture, DecodeError):
        return None
    return picture.samples.shape, picture.samples.dtype, picture.bits, picture.orientation


def _write_planes(picture: Picture, frame: NDArray[Any]) -> None:
    planes = list(frame)
    if picture.blue_first and len(planes) >= 3:
        planes[0], planes[2] = planes[2], planes[0]
    if len(planes) > 1 and picture.samples.dtype == frame.dtype:
        cv2.split(picture.samples, planes)  # ten times as fast as NumPy
    else:
        for channel, plane in enumerate(planes):
            plane[...] = picture.samples[..., channel]


def _decode(view: memoryview, stream: Stream) -> Picture | PngInfo:
    if view[:4] == png_file.SIGNATURE[:4]:
        # A label map's palette is only there for viewing it.
        return begin_png(view, indices=stream.kind == "mask" and stream.channel is None)
    if bytes(view[:8]).startswith(tiff_file.SIGNATURES):
        return _read_tiff(bytearray(view), as_light=stream.kind == "image")
    data = bytes(view)
    if data.startswith(jpeg_file.SIGNATURE):
        return read_jpeg(data)
    if data.startswith(pnm_file.SIGNATURES):
        return pnm_file.read_pnm(data, as_light=stream.kind == "image")
    if data.startswith(b"RIFF") and data.startswith(b"WEBP", 8):
        return _by_opencv(data, "WebP", check_webp(data))
    if data.startswith(b"BM"):
        check_bmp(data)
        return _by_opencv(data, "BMP", 1)
    if not data:
        raise ValueError("the file is empty")
    raise ValueError(f"it starts with {data[:8]!r}, so it is no PNG, JPEG, TIFF, WebP, BMP, PGM or PPM file")


def read_jpeg(data: bytes) -> Picture:
    header = jpeg_file.describe(data)
    try:
        # Both wrap libjpeg-turbo, but where it warns of lost data OpenCV goes on and fills in grey.
        samples = simplejpeg.decode_jpeg(data, "GRAY" if len(header.sampling) == 1 else "RGB", strict=True)
    except ValueError as error:
        if lost := _LOST_JPEG_DATA.search(str(error)):
            raise ValueError(f"its image data is damaged ({lost[0]})") from None
        return _by_opencv(data, "JPEG", header.orientation)  # padding, or a rare chroma layout
    return Picture(samples, 8, header.orientation)


def _read_tiff(data: bytearray, *, as_light: bool) -> Picture:
    info = tiff_file.prepare(data)
    picture = _by_opencv(data, "TIFF", info.orientation)
    if info.bits == 1:  # OpenCV gives 0 and 255
        picture.samples, picture.bits = picture.samples >> 7, 1
    if as_light and info.white_is_zero and picture.bits:
        picture.samples = (1 << picture.bits) - 1 - picture.samples
    return picture


def _by_opencv(data: bytes | bytearray, name: str, orientation: int) -> Picture:
    try:
        samples = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        samples = None
    if samples is None:
        raise ValueError(f"it is damaged, or a kind of {name} that OpenCV does not read")
    bits = 8 * samples.itemsize if samples.dtype in (np.uint8, np.uint16) else 0
    return Picture(samples.reshape(*samples.shape[:2], -1), bits, orientation, blue_first=True)
