"""The kernels' buffers and launches. Sizes and layouts here mirror the `.cuh` files."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from framepipe.decode.cuda_png.header import Header
from framepipe.device.kernels import Kernels
from framepipe.device.transfer import device_empty, download, upload, wait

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


def scratch_bytes(header: Header, sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    """What decoding each file takes, beside its bytes and its result."""
    padding = (header.padded_width - header.width) * header.height * header.pixel_bytes
    return _stream_room(sizes) + _rows_stride(header) + 2 * _heads_stride(header) + header.row_bytes + padding


def decode_group(
    kernels: Kernels,
    device: torch.device,
    header: Header,
    addresses: NDArray[np.int64],
    sizes: NDArray[np.int64],
) -> tuple[Tensor, NDArray[np.void]]:
    """Decode the files at these addresses, which share a header. Gives `[N,C,H,W]` and `FILE`s."""
    count = len(addresses)
    table, room = np.zeros(count, FILE), _stream_room(sizes)
    table["address"], table["size"], table["stream_offset"] = addresses, sizes, np.cumsum(room) - room
    files = upload(torch.from_numpy(table.view(np.int64)), device)

    width = header.padded_width
    dtype = torch.uint8 if header.bits == 8 else torch.int16
    pixels = device_empty((count, header.channels, header.height, width), dtype, device)
    heads_stride, rows_stride = _heads_stride(header), _rows_stride(header)
    lengths = (
        int(room.sum()),
        count * 2 * heads_stride,
        count * rows_stride,
        count * width * header.pixel_bytes,
    )
    streams, heads, rows, carried = (device_empty((length,), torch.uint8, device) for length in lengths)

    kernels.launch("join_chunks", count, _CHUNK_THREADS, files, streams)
    inflated = header.height * header.row_bytes
    kernels.launch(
        "inflate", count, _INFLATE_THREADS, files, streams, heads, heads_stride, rows, rows_stride, inflated
    )
    # With no more threads than spans, none waits between its rows.
    spans = width // (16 if header.pixel_bytes <= 2 else 8)
    threads = min(max(spans // 32 * 32, 32), _MAX_ROW_THREADS)
    unfilter = f"unfilter_{header.channels}x{header.bits}"
    kernels.launch(
        unfilter, count, threads, files, rows, rows_stride, carried, pixels, header.height, header.width
    )
    files = download(files)
    wait(device)
    return pixels if width == header.width else pixels[..., : header.width], files.numpy().view(FILE)


def _stream_room(sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    return sizes // 16 * 16  # the signature and IHDR are not copied, which leaves the spare bytes


def _rows_stride(header: Header) -> int:
    return (header.height * header.row_bytes + _OVERREAD + 15) // 16 * 16


def _heads_stride(header: Header) -> int:
    return min(_rows_stride(header), _MAX_HEADS)
