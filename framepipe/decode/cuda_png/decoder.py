"""The `cuda_png` decoder: files to the GPU as they are, then three kernels for the whole group."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from framepipe.catalog.source import Media
from framepipe.catalog.video.index import VideoIndex
from framepipe.decode.block import Block
from framepipe.decode.cuda_png.header import HEADER_BYTES, Header, parse_header
from framepipe.decode.cuda_png.launch import FAULTS, HEADS_BYTES, decode_files
from framepipe.decode.cuda_png.notes import add_with_notes
from framepipe.decode.protocol import Capacity, Declined, Decoded, Decoder, Request
from framepipe.decode.stills.picture import undecodable
from framepipe.device.kernels import load_kernels

SOURCE = Path(__file__).with_name("kernels.cu")

# A file takes one thread block for milliseconds, so only hundreds at once use a large GPU well.
# CUDA has eight queues for all streams, and the consumer's must not wait in line behind a lane.
CAPACITY = Capacity(group=512, lanes=6, frame_scratch=HEADS_BYTES, useful_bytes=2_800_000_000)


class CudaPng(Decoder):
    """8- and 16-bit grey, grey and alpha, RGB and RGBA, not interlaced. Every checksum is verified."""

    name = "cuda_png"
    media = frozenset({Media.PNG})
    on_gpu = True

    def __init__(self, device: torch.device, threads: int) -> None:
        self._device, self._kernels = device, load_kernels(SOURCE, device)

    def capacity(self, video: VideoIndex | None) -> Capacity:
        return CAPACITY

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
        results = decode_files(self._kernels, self._device, encoded, alike) if alike else []
        for (header, rows), (pixels, verdicts) in zip(alike.items(), results, strict=True):
            block, faults = Block(pixels, bits=header.bits), verdicts["fault"]
            for at in faults.nonzero()[0].tolist():
                decoded.errors[int(rows[at])] = undecodable(paths[rows[at]], FAULTS[faults[at]])
            if len(noted := (verdicts["has_notes"] > faults).nonzero()[0]):
                add_with_notes(decoded, block, rows, noted, encoded, paths)
            else:
                decoded.add(block, rows)
        return decoded
