"""Still images on the host. The file's content decides its format, whatever its name."""

from collections import defaultdict
from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import torch

from framepipe.catalog.source import Media
from framepipe.config.stream import Stream
from framepipe.decode.block import Block
from framepipe.decode.protocol import Capacity, Decoded, Decoder, Request
from framepipe.decode.stills import jpeg_file, png_file, pnm_file, tiff_file
from framepipe.decode.stills.bitmap_file import check_bmp, check_webp
from framepipe.decode.stills.jpeg_pixels import JpegHeaders, pending_jpeg
from framepipe.decode.stills.jpeg_pixels import read_jpeg as read_jpeg
from framepipe.decode.stills.picture import Format, Pending, Picture, by_opencv, pending_copy, undecodable
from framepipe.decode.stills.png_pixels import pending_png
from framepipe.device.transfer import host_empty
from framepipe.storage.encoded import Encoded

_BYTES_A_LANE = 32 << 20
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
        return Capacity(group=16, lanes=self._threads, useful_bytes=self._threads * _BYTES_A_LANE, queued=1.5)

    def decode(self, request: Request) -> Decoded:
        assert request.encoded is not None
        decoded = Decoded(request)
        alike: defaultdict[Format, dict[int, Pending]] = defaultdict(dict)
        faults: dict[int, str] = {}
        for row, opened in _open_all(request.encoded, request.stream):
            if isinstance(opened, str):
                faults[row] = opened
            else:
                alike[opened.format][row] = opened
        for format, pictures in alike.items():
            faults |= self._add_block(decoded, format, pictures)
        decoded.errors |= {row: undecodable(request.paths[row], fault) for row, fault in faults.items()}
        return decoded

    def _add_block(self, decoded: Decoded, format: Format, pictures: dict[int, Pending]) -> dict[int, str]:
        """Decode each picture into its place, and say what is wrong with those that fail."""
        (channels, *size), dtype = format.shape, _TENSOR_TYPES[format.dtype]
        if format.interleaved:
            pixels = host_empty((len(pictures), *size, channels), dtype, self._device).permute(0, 3, 1, 2)
        else:
            pixels = host_empty((len(pictures), channels, *size), dtype, self._device)
        frames = pixels.numpy().view(np.uint16) if dtype == torch.int16 else pixels.numpy()
        rows: list[int] = []
        faults = {}
        for row, picture in pictures.items():
            try:
                picture.write(frames[len(rows)])
                rows.append(row)
            except ValueError as error:
                faults[row] = str(error)
        if rows:
            block = Block(
                pixels[: len(rows)] if faults else pixels, format.bits, orientation=format.orientation
            )
            if any(pictures[row].value_range for row in rows):
                ranges = [pictures[row].value_range or (np.nan, np.nan) for row in rows]
                block.value_range = torch.from_numpy(np.array(ranges, np.float64))
            decoded.add(block, rows)
        return faults


def _open_all(encoded: Encoded, stream: Stream) -> Iterator[tuple[int, Pending | str]]:
    """Each row that could be read, with its picture or what is wrong with it."""
    views, jpegs = encoded.views(), JpegHeaders()
    is_png = [view[:4] == png_file.SIGNATURE[:4] for view in views]
    pngs = png_file.describe_all(encoded.take(np.flatnonzero(is_png))) if any(is_png) else iter(())
    indices = stream.kind == "mask" and stream.channel is None  # a label map's palette is only for viewing it
    for row, view in enumerate(views):
        try:
            if is_png[row]:
                info = next(pngs)
                yield row, info if isinstance(info, str) else pending_png(info, indices=indices)
            elif view[:3] == jpeg_file.SIGNATURE:
                yield row, pending_jpeg(view, jpegs.describe(view))
            elif row not in encoded.errors:
                yield row, pending_copy(_read_other(view, as_light=stream.kind == "image"))
        except ValueError as error:
            yield row, str(error)


def _read_other(view: memoryview, *, as_light: bool) -> Picture:
    if bytes(view[:8]).startswith(tiff_file.SIGNATURES):
        return _read_tiff(bytearray(view), as_light=as_light)
    data = bytes(view)
    if data.startswith(pnm_file.SIGNATURES):
        return pnm_file.read_pnm(data, as_light=as_light)
    if data.startswith(b"RIFF") and data.startswith(b"WEBP", 8):
        return by_opencv(data, "WebP", check_webp(data))
    if data.startswith(b"BM"):
        check_bmp(data)
        return by_opencv(data, "BMP", 1)
    if not data:
        raise ValueError("the file is empty")
    raise ValueError(f"it starts with {data[:8]!r}, so it is no PNG, JPEG, TIFF, WebP, BMP, PGM or PPM file")


def _read_tiff(data: bytearray, *, as_light: bool) -> Picture:
    info = tiff_file.prepare(data)
    picture = by_opencv(data, "TIFF", info.orientation)
    if info.bits == 1:  # OpenCV gives 0 and 255
        picture.samples, picture.bits = picture.samples >> 7, 1
    if as_light and info.white_is_zero and picture.bits:
        picture.samples = (1 << picture.bits) - 1 - picture.samples
    return picture
