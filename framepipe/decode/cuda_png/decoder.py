"""The `cuda_png` decoder: files to the GPU as they are, then three kernels for the whole group."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from framepipe.catalog.source import Media
from framepipe.catalog.video.index import VideoIndex
from framepipe.decode.block import Block
from framepipe.decode.cuda_png.header import HEADER_BYTES, Header, parse_header
from framepipe.decode.cuda_png.launch import FAULT, FAULTS, HAS_NOTES, decode_files, scratch_bytes
from framepipe.decode.cuda_png.notes import add_with_notes
from framepipe.decode.protocol import Capacity, Declined, Decoded, Decoder, Request
from framepipe.decode.stills.picture import undecodable
from framepipe.device.kernels import load_kernels

SOURCE = Path(__file__).with_name("kernels.cu")

_GROUP, _LANES, _USEFUL_BYTES = 512, 4, 2_600_000_000
_LARGE_FRAME_BYTES, _LARGE_FRAME_LANES = 2 << 20, 6


class _Capacity(Capacity):
    """A file takes one thread block for milliseconds, so only hundreds at once use a large GPU well."""

    def for_frames(self, frame_bytes: int, file_bytes: int) -> tuple[int, int]:
        # More lanes keep more of the memory at work, but each request costs the host a millisecond.
        # CUDA has eight queues for all streams: the consumer's and a writer's must not wait behind a lane.
        lanes = _LARGE_FRAME_LANES if frame_bytes > _LARGE_FRAME_BYTES else self.lanes
        return lanes, frame_bytes + scratch_bytes(frame_bytes, file_bytes) + self.frame_scratch


class CudaPng(Decoder):
    """8- and 16-bit grey, grey and alpha, RGB and RGBA, not interlaced. Every checksum is verified."""

    name = "cuda_png"
    media = frozenset({Media.PNG})
    on_gpu = True

    def __init__(self, device: torch.device, threads: int) -> None:
        self._device, self._kernels = device, load_kernels(SOURCE, device)

    def capacity(self, video: VideoIndex | None) -> Capacity:
        return _Capacity(_GROUP, _LANES, useful_bytes=_USEFUL_BYTES)

    def decode(self, request: Request) -> Decoded:
        encoded, paths, decoded = request.encoded, request.paths, Decoded(request)
        assert encoded is not None
        alike: dict[Header, NDArray[np.int64]] = {}
        for start, rows in encoded.by_start(HEADER_BYTES):
            header = parse_header(start)
            if isinstance(header, Header):
                alike[header] = rows
            elif isinstance(header, Declined):
                decoded.decline(rows.tolist(), header.reason)
            else:
                decoded.errors |= {row: undecodable(paths[row], header) for row in rows.tolist()}
        if not alike:
            return decoded
        results, files = decode_files(self._kernels, self._device, encoded, alike)
        for (header, rows), pixels in zip(alike.items(), results, strict=True):
            block, own, files = Block(pixels, bits=header.bits), files[: len(rows)], files[len(rows) :]
            if any(faults := own[:, FAULT].tolist()):
                found = zip(rows.tolist(), faults, strict=True)
                decoded.errors |= {
                    row: undecodable(paths[row], FAULTS[fault]) for row, fault in found if fault
                }
            if any(own[:, HAS_NOTES].tolist()):
                add_with_notes(
                    decoded, block, rows, (own[:, HAS_NOTES] > own[:, FAULT]).nonzero()[0], encoded, paths
                )
            else:
                decoded.add(block, rows)
        return decoded
