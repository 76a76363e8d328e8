"""The kernels' buffers and launches. Sizes and layouts here mirror the `.cuh` files."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from framepipe.decode.cuda_inflate import MAX_HEADS, THREADS
from framepipe.decode.cuda_png.header import Header
from framepipe.device.kernels import Kernels
from framepipe.device.transfer import copy_bytes, device_empty, host_bytes, wait
from framepipe.storage.encoded import ALIGNMENT, Encoded, room_for

ADDRESS, SIZE, STREAM_OFFSET, _, FAULT, HAS_NOTES = range(6)  # the fields of a File
_FIELDS = 6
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

_CHUNK_THREADS, _MAX_ROW_THREADS = 256, 256
_OVERREAD = 136  # bytes: the last row's padding, and the word after it


def scratch_bytes(frame_bytes: int, file_bytes: int) -> int:
    """About what decoding such a file takes, beside its result."""
    heads = 2 * min(frame_bytes, MAX_HEADS)
    return max(frame_bytes, file_bytes) + (0 if file_bytes + heads <= frame_bytes else heads)


def decode_files(
    kernels: Kernels, device: torch.device, encoded: Encoded, alike: dict[Header, NDArray[np.int64]]
) -> tuple[list[Tensor], NDArray[np.int64]]:
    """`[N,C,H,W]` pixels for each header's rows, and in that order a `File` for each of all those rows.

    Two buffers take turns, since each kernel's input is spent once it has run. The files go to the scratch
    buffer, their zlib streams to the result's, the inflated rows back, and the pixels to the result's again.
    """
    sets = [_Set(header, rows, encoded) for header, rows in alike.items()]
    count = sum(each.count for each in sets)
    on_host = host_bytes(count * _FIELDS * 8, device)
    table, table_bytes = on_host.view(np.int64).reshape(count, _FIELDS), _aligned(len(on_host))
    size = table_bytes + max(len(encoded.data), sum(each.scratch_bytes for each in sets))
    scratch = device_empty((size,), torch.uint8, device)
    files, base = scratch.data_ptr(), scratch.data_ptr() + table_bytes

    results, first = [], 0
    for each in sets:
        results.append(each.empty_pixels(size, device))
        own, first = table[first : first + each.count], first + each.count
        own[:, ADDRESS], own[:, SIZE] = each.offsets + base, each.sizes
        own[:, STREAM_OFFSET] = each.stream_offsets + (results[-1].data_ptr() - base)

    address = on_host.ctypes.data
    copy_bytes(files, address, len(on_host), device)
    copy_bytes(base, encoded.addresses[0], len(encoded.data), device)
    kernels.launch("join_chunks", count, _CHUNK_THREADS, files, base)
    entries, free = files, base
    for each, pixels in zip(sets, results, strict=True):
        each.inflate_and_unfilter(kernels, entries, base, free, pixels.data_ptr())
        entries, free = entries + each.count * _FIELDS * 8, free + each.scratch_bytes
    copy_bytes(address, files, len(on_host), device)
    wait(device)
    return results, table


class _Set:
    """The files of one header, and where their working memory lies."""

    def __init__(self, header: Header, rows: NDArray[np.int64], encoded: Encoded) -> None:
        self._header, self.count = header, len(rows)
        if self.count == len(encoded):  # a stream is shorter than its file, so it can lie as that does
            self.offsets, self.sizes = encoded.offsets, encoded.sizes
            self.stream_offsets, self._streams = self.offsets, len(encoded.data)
        else:
            self.offsets, self.sizes = encoded.offsets[rows], encoded.sizes[rows]
            room = room_for(self.sizes)
            self.stream_offsets, self._streams = room.cumsum() - room, int(room.sum())
        self._rows = _aligned(header.height * header.row_bytes + _OVERREAD)
        self._heads, self._carried = 2 * min(self._rows, MAX_HEADS), header.padded_width * header.pixel_bytes
        self._pixels = self.count * header.height * self._carried
        self._heads_in_result = self._streams + self.count * self._heads <= self._pixels
        heads = 0 if self._heads_in_result else self._heads
        self.scratch_bytes = self.count * (self._rows + self._carried + heads)

    def empty_pixels(self, scratch_bytes: int, device: torch.device) -> Tensor:
        header, size = self._header, max(self._pixels, self._streams)
        if size <= scratch_bytes < 1.05 * size:  # then torch can use either's memory for the other later
            size = scratch_bytes
        dtype, plane = torch.uint8 if header.bits == 8 else torch.int16, header.height * header.padded_width
        return device_empty((size // dtype.itemsize,), dtype, device).as_strided(
            (self.count, header.channels, header.height, header.width),
            (header.channels * plane, plane, header.padded_width, 1),
        )

    def inflate_and_unfilter(
        self, kernels: Kernels, files: int, streams: int, rows: int, pixels: int
    ) -> None:
        header, count = self._header, self.count
        carried = rows + count * self._rows
        heads = pixels + self._streams if self._heads_in_result else carried + count * self._carried
        inflated = header.height * header.row_bytes
        kernels.launch(
            "inflate", count, THREADS, files, streams, heads, self._heads // 2, rows, self._rows, inflated
        )
        # With no more threads than spans, none waits between its rows.
        spans = header.padded_width // (16 if header.pixel_bytes <= 2 else 8)
        threads = min(max(spans // 32 * 32, 32), _MAX_ROW_THREADS)
        unfilter = f"unfilter_{header.channels}x{header.bits}"
        kernels.launch(
            unfilter, count, threads, files, rows, self._rows, carried, pixels, header.height, header.width
        )


def _aligned(size: int) -> int:
    return size + -size % ALIGNMENT
