"""The kernels' buffers and launches. Sizes and layouts here mirror the `.cuh` files."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from framepipe.decode.cuda_png.header import Header
from framepipe.device.kernels import Kernels
from framepipe.device.transfer import copy_bytes, device_empty, host_bytes, wait
from framepipe.storage.encoded import ALIGNMENT, Encoded

FILE = np.dtype(
    [(name, np.int64) for name in ("address", "size", "stream_offset", "stream_size", "fault", "has_notes")]
)
FAULTS = (
    "",
    "it is cut short",
    "one of its chunks fails its CRC",
    "it has an unexpected chunk",
    "its image data does not start as a zlib stream",
    "its image data has a damaged block",
    "its image data has a damaged Huffman code",
    "its image data has an undefined symbol",
    "its image data refers to bytes before its start",
    "it holds more image data than its header says",
    "it holds too little image data",
    "its image data fails its Adler sum",
    "one of its rows names a filter that PNG does not have",
)
"""What each value of `fault` means."""

_CHUNK_THREADS, _INFLATE_THREADS, _MAX_ROW_THREADS = 256, 512, 256
_MAX_HEADS = 1 << 18
_OVERREAD = 136  # bytes: the last row's padding, and the word after it
HEADS_BYTES = 2 * _MAX_HEADS


def decode_files(
    kernels: Kernels, device: torch.device, encoded: Encoded, alike: dict[Header, NDArray[np.int64]]
) -> list[tuple[Tensor, NDArray[np.void]]]:
    """For each header's rows, `[N,C,H,W]` pixels and a `FILE` for each.

    Two buffers take turns, since each kernel's input is spent once it has run. The files go to the scratch
    buffer, their zlib streams to the result's, the inflated rows back, and the pixels to the result's again.
    """
    count = sum(map(len, alike.values()))
    on_host = host_bytes(count * FILE.itemsize, device)
    table_bytes = _aligned(len(on_host))
    working = sum(len(rows) * sum(_strides(header)) for header, rows in alike.items())
    scratch = device_empty((table_bytes + max(len(encoded.data), working),), torch.uint8, device)
    files, base = scratch.data_ptr(), scratch.data_ptr() + table_bytes

    on_host[:] = 0
    results, first = [], 0
    for header, rows in alike.items():
        table, room = on_host.view(FILE)[first : first + len(rows)], _stream_room(encoded.sizes[rows])
        pixels = _empty_pixels(header, len(rows), int(room.sum()), device)
        table["address"], table["size"] = base + encoded.offsets[rows], encoded.sizes[rows]
        table["stream_offset"] = pixels.data_ptr() - base + room.cumsum() - room
        results.append((pixels, table))
        first += len(rows)

    copy_bytes(files, on_host.ctypes.data, len(on_host), device)
    copy_bytes(base, encoded.data.ctypes.data, len(encoded.data), device)
    kernels.launch("join_chunks", count, _CHUNK_THREADS, files, base)
    entries, free = files, base
    for header, (pixels, table) in zip(alike, results, strict=True):
        _inflate_and_unfilter(kernels, header, len(table), entries, base, free, pixels)
        entries, free = entries + table.nbytes, free + len(table) * sum(_strides(header))
    copy_bytes(on_host.ctypes.data, files, len(on_host), device)
    wait(device)
    return results


def _inflate_and_unfilter(
    kernels: Kernels, header: Header, count: int, files: int, streams: int, rows: int, pixels: Tensor
) -> None:
    rows_stride, heads_bytes, _ = _strides(header)
    heads = rows + count * rows_stride
    carried, inflated = heads + count * heads_bytes, header.height * header.row_bytes
    kernels.launch(
        "inflate",
        count,
        _INFLATE_THREADS,
        files,
        streams,
        heads,
        heads_bytes // 2,
        rows,
        rows_stride,
        inflated,
    )
    # With no more threads than spans, none waits between its rows.
    spans = header.padded_width // (16 if header.pixel_bytes <= 2 else 8)
    threads = min(max(spans // 32 * 32, 32), _MAX_ROW_THREADS)
    unfilter = f"unfilter_{header.channels}x{header.bits}"
    kernels.launch(
        unfilter, count, threads, files, rows, rows_stride, carried, pixels, header.height, header.width
    )


def _empty_pixels(header: Header, count: int, least_bytes: int, device: torch.device) -> Tensor:
    dtype = torch.uint8 if header.bits == 8 else torch.int16
    plane = header.height * header.padded_width
    length = max(count * header.channels * plane, least_bytes // dtype.itemsize)
    return device_empty((length,), dtype, device).as_strided(
        (count, header.channels, header.height, header.width),
        (header.channels * plane, plane, header.padded_width, 1),
    )


def _stream_room(sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    return sizes // 16 * 16  # the signature and IHDR are not copied, which leaves the spare bytes


def _strides(header: Header) -> tuple[int, int, int]:
    """The bytes of a file's inflated rows, of its heads, and of the row that its threads hand round."""
    rows = _aligned(header.height * header.row_bytes + _OVERREAD)
    return rows, 2 * min(rows, _MAX_HEADS), header.padded_width * header.pixel_bytes


def _aligned(size: int) -> int:
    return size + -size % ALIGNMENT
