"""FFmpeg's pixel formats as blocks, with every stored code kept."""

import functools
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import av
import numpy as np
import torch
from av.video.plane import VideoPlane
from numpy.typing import NDArray
from torch import Tensor

from framepipe.catalog.video.index import VideoIndex
from framepipe.decode.block import Block, Yuv

_SUBSAMPLING = {(1, 1): "444", (2, 1): "422", (2, 2): "420", (1, 2): "440", (4, 1): "411", (4, 4): "410"}


@dataclass(frozen=True)
class Layout:
    name: str
    """The pixel format that is read: the file's own, or one that holds the same codes in plain planes."""
    bits: int
    stored: str
    """numpy's name for a sample."""
    rgb: bool
    subsampling: tuple[int, int] | None
    """Across and down, for YUV."""

    @property
    def dtype(self) -> torch.dtype:
        return {"1": torch.uint8, "2": torch.int16, "4": torch.float32}[self.stored[-1]]

    @property
    def scratch(self) -> float:
        """The planes that are decoded, as a multiple of the RGB that is made from them."""
        return 0.5 if self.subsampling == (2, 2) and self.bits == 8 else 1

    def chroma_size(self, index: VideoIndex) -> tuple[int, int]:
        across, down = self.subsampling or (1, 1)
        return -(-index.height // down), -(-index.width // across)

    def frame_bytes(self, index: VideoIndex) -> int:
        height, width = self.chroma_size(index)
        others = 2 * height * width if self.rgb or self.subsampling else 0
        return (index.height * index.width + others) * self.dtype.itemsize

    def block(self, index: VideoIndex, pixels: Tensor, chroma: Tensor | None) -> Block:
        yuv = None if chroma is None else Yuv(index.matrix, index.full_range)
        bits = 0 if self.bits > 16 else self.bits
        return Block(pixels, bits, chroma, yuv, index.orientation, hdr=index.hdr)


@functools.cache
def layout_of(pixel_format: str) -> Layout:
    format = av.VideoFormat(pixel_format, 16, 16)
    bits = max(8, *(component.bits for component in format.components))
    rgb = format.is_rgb or format.has_palette
    colours = [component for component in format.components if not component.is_alpha]
    subsampling = None
    if not rgb and len(colours) == 3:
        subsampling = (16 // format.chroma_width(16), 16 // format.chroma_height(16))

    name, big = pixel_format, format.is_big_endian
    if not name.startswith(("yuv", "gray", "gbr")) or "f16" in name:
        bits = bits if bits in (8, 9, 10, 12, 14) else 16
        stem = f"yuv{_SUBSAMPLING[subsampling]}p" if subsampling else "gbrp" if rgb else "gray"
        name, big = f"{stem}{bits}le" if bits > 8 else "rgb24" if rgb else stem, False
    stored = "u1" if bits == 8 else (">" if big else "<") + ("f4" if bits > 16 else "u2")
    return Layout(name, bits, stored, rgb, subsampling)


def copy_planes(picture: av.VideoFrame, layout: Layout, targets: list[NDArray[Any]]) -> None:
    """Fill one array a channel: grey; or red, green and blue; or Y, U and V."""
    if picture.format.name != layout.name:
        picture = picture.reformat(format=layout.name)
    planes, size = picture.planes, int(layout.stored[-1])
    for channel, target in enumerate(targets):
        if layout.name == "rgb24":
            source = _view(planes[0], layout.stored, target.shape, channel, 3)
        else:
            source = _view(
                planes[(2, 0, 1)[channel] if layout.rgb else channel], layout.stored, target.shape, 0, size
            )
        np.copyto(target.view(layout.stored[-2:]), source)


def _view(plane: VideoPlane, stored: str, shape: tuple[int, ...], offset: int, step: int) -> NDArray[Any]:
    # By address, since a bottom-up picture has a negative line size, which the plane's buffer can't express.
    interface = {
        "version": 3,
        "data": (plane.buffer_ptr + offset, True),
        "typestr": np.dtype(stored).str,
        "shape": shape,
        "strides": (plane.line_size, step),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
