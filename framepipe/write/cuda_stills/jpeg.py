"""Launching jpeg.cu. The header, and with it every table, is that of a file which OpenCV writes."""

import functools
import struct
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from framepipe.device.kernels import Kernels
from framepipe.write.cuda_stills.strips import Strips, pictures

SOURCE = Path(__file__).with_suffix(".cu")
_THREADS = 192
_MOST_BLOCK_BYTES = 208  # a code of 16 bits and a value of 10, for each of 64 coefficients
_FRAME, _HUFFMAN, _SCAN, _QUANTIZATION = 0xC0, 0xC4, 0xDA, 0xDB
_ZIGZAG = sorted(range(64), key=lambda at: (diagonal := at // 8 + at % 8, at if diagonal % 2 else -at))


def encode(kernels: Kernels, pixels: Tensor, quality: int) -> Strips:
    """Queue `[B,C,H,W]` uint8, grey or RGB."""
    count, channels, height, width = pixels.shape
    side, parts = (8, 1) if channels == 1 else (16, 6)
    blocks = -(-height // side) * -(-width // side) * parts
    before, after, tables = _template(channels, quality, _THREADS // parts, pixels.device)
    header, each = before + struct.pack(">HH", height, width) + after, -(-blocks // _THREADS)
    strips = Strips(kernels, pixels, header, each, 4 + min(blocks, _THREADS) * _MOST_BLOCK_BYTES)
    kernels.launch("encode", count * each, _THREADS, *pictures(pixels), *strips.arguments, blocks, tables)
    return strips


@functools.cache
def _template(
    channels: int, quality: int, interval: int, device: torch.device
) -> tuple[bytes, bytes, Tensor]:
    """The header before and after the picture's size, and the kernel's `Tables`."""
    options = cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_RST_INTERVAL, interval
    file = cv2.imencode(".jpg", np.zeros((1, 1, channels), np.uint8), options)[1].tobytes()
    steps, codes = np.zeros((2, 64), np.int32), np.zeros((2, 2, 256), np.int32)
    marker, end = 0, 2
    while marker != _SCAN:
        marker, length = struct.unpack_from(">xBH", file, end)
        start, end = end + 4, end + 2 + length
        if marker == _FRAME:
            size_at = start + 1
        elif marker == _QUANTIZATION:
            steps[file[start], _ZIGZAG] = list(file[start + 1 : end])
        elif marker == _HUFFMAN:
            table = codes[divmod(file[start], 16)]
            table[list(file[start + 17 : end])] = list(_codes(file[start + 1 : start + 17]))
    tables = np.concatenate([_ZIGZAG, steps, codes], axis=None, dtype=np.int32)
    return file[:size_at], file[size_at + 4 : end], torch.from_numpy(tables).to(device)


def _codes(counts: bytes) -> Iterator[int]:
    """The canonical Huffman code that has this many codes of each length."""
    code = 0
    for length, count in enumerate(counts, 1):
        yield from (each << 8 | length for each in range(code, code + count))
        code = 2 * (code + count)
