"""Launching png.cu."""

from pathlib import Path

from torch import Tensor

from framepipe.device.kernels import Kernels
from framepipe.write.cuda_stills.strips import Strips, pictures

SOURCE = Path(__file__).with_suffix(".cu")
_THREADS, _STRIP_BYTES = 512, 1 << 15
_AROUND_STRIP = 32  # bytes: the chunk's fields, zlib's header and a stored block's; or a file's end
_ADLER_BYTES = 8


def encode(kernels: Kernels, pixels: Tensor, header: bytes) -> Strips:
    """Queue `[B,C,H,W]` samples of 8 or 16 bits. `header` is all that comes before the first IDAT chunk."""
    count, channels, height, width = pixels.shape
    size = height * (1 + width * channels * pixels.itemsize)
    filled = -(-size // _STRIP_BYTES)
    strips = Strips(
        kernels, pixels, header, filled + 1, min(size, _STRIP_BYTES) + _AROUND_STRIP + _ADLER_BYTES
    )
    kernels.launch("encode", count * filled, _THREADS, *pictures(pixels), *strips.arguments, pixels.itemsize)
    kernels.launch("finish", count, 32, *strips.arguments, size)
    return strips
