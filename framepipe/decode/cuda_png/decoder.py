"""The `cuda_png` decoder: files to the GPU in one copy, then three kernels for the whole group."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray

from framepipe.catalog.source import Media
from framepipe.decode import png_file
from framepipe.decode.block import Block, Frame
from framepipe.decode.cuda_png.header import Header, read_headers
from framepipe.decode.cuda_png.launch import FAULTS, decode_group, scratch_bytes
from framepipe.decode.files import Files, parts_within, read_files
from framepipe.decode.picture import undecodable
from framepipe.decode.protocol import Appetite, Declined, Decoder, Outcome, Request
from framepipe.device.kernels import load_kernels
from framepipe.device.transfer import upload_shared

if TYPE_CHECKING:
    from framepipe.catalog.video_index import VideoIndex

SOURCE = Path(__file__).with_name("kernels.cu")


class CudaPng(Decoder):
    """8- and 16-bit grey, grey and alpha, RGB and RGBA, not interlaced. Every checksum is verified."""

    name = "cuda_png"
    media = frozenset({Media.PNG})
    on_gpu = True

    def __init__(self, device: torch.device, threads: int) -> None:
        self._device = device
        self._kernels = load_kernels(SOURCE, device)

    def appetite(self, video: "VideoIndex | None") -> Appetite:
        # A file takes one thread block, so only hundreds at once fill a large GPU. More than
        # eight streams would share the GPU's eight queues, and wait for each other.
        return Appetite(group=128, lanes=8)

    def decode(self, request: Request) -> list[Outcome]:
        outcomes: list[Outcome] = []
        for files in read_files(request.paths, self._device, request.scratch_limit // 2):
            found = dict(self._decode(files, request.scratch_limit - files.buffer.nbytes))
            outcomes += [found[row] for row in range(len(files.paths))]
        return outcomes

    def _decode(self, files: Files, scratch_limit: int) -> Iterator[tuple[int, Outcome]]:
        on_device = None
        for header, rows in read_headers(files):
            if not isinstance(header, Header):
                for row in rows.tolist():
                    refusal = (
                        header if isinstance(header, Declined) else undecodable(files.paths[row], header)
                    )
                    yield row, files.errors.get(row, refusal)
                continue
            if on_device is None:
                on_device = upload_shared(files.buffer, self._device)
            for part in parts_within(scratch_bytes(header, files.sizes[rows]), scratch_limit):
                chosen = rows[part]
                pixels, verdicts = decode_group(
                    self._kernels, header, on_device, files.offsets[chosen], files.sizes[chosen]
                )
                yield from _outcomes(files, chosen, Block(pixels, bits=header.bits), verdicts)


def _outcomes(
    files: Files, rows: NDArray[np.int64], block: Block, verdicts: NDArray[np.void]
) -> Iterator[tuple[int, Outcome]]:
    contents = files.contents() if verdicts["has_notes"].any() else []
    columns = (rows.tolist(), verdicts["fault"].tolist(), verdicts["has_notes"].tolist())
    for at, (row, fault, has_notes) in enumerate(zip(*columns, strict=True)):
        if fault:
            yield row, undecodable(files.paths[row], FAULTS[fault])
        elif has_notes:
            yield row, _with_notes(block, at, files.paths[row], contents[row])
        else:
            yield row, Frame(block, at)


def _with_notes(block: Block, at: int, path: str, contents: NDArray[np.uint8]) -> Outcome:
    """The frame of a file whose chunks may state an orientation or a range of values."""
    try:
        info = png_file.describe(contents.data)
    except ValueError as error:
        return undecodable(path, str(error))
    if info.orientation == 1 and info.value_range is None:
        return Frame(block, at)
    ranges = None if info.value_range is None else torch.tensor([info.value_range], dtype=torch.float64)
    return Frame(
        replace(block, pixels=block.pixels[at : at + 1], orientation=info.orientation, value_range=ranges), 0
    )
