"""The `cuda_png` decoder: files to the GPU as they are, then three kernels for the whole group."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray

from framepipe.catalog.source import Media
from framepipe.decode.block import Block, Frame, frames_of
from framepipe.decode.cuda_png.header import Header, read_headers
from framepipe.decode.cuda_png.launch import FAULTS, decode_group, scratch_bytes
from framepipe.decode.files import STAGING_BYTES, Files, parts_within, read_files, unreadable
from framepipe.decode.protocol import Appetite, Declined, Decoder, Outcome, Request
from framepipe.decode.stills import png_file
from framepipe.decode.stills.picture import undecodable
from framepipe.device.kernels import Kernels, load_kernels
from framepipe.device.transfer import upload_shared

if TYPE_CHECKING:
    from framepipe.catalog.video.index import VideoIndex

SOURCE = Path(__file__).with_name("kernels.cu")


class CudaPng(Decoder):
    """8- and 16-bit grey, grey and alpha, RGB and RGBA, not interlaced. Every checksum is verified."""

    name = "cuda_png"
    media = frozenset({Media.PNG})
    on_gpu = True
    takes_turns = True

    def __init__(self, device: torch.device, threads: int) -> None:
        self._device, self._threads = device, threads
        self._kernels = load_kernels(SOURCE, device)

    def appetite(self, video: "VideoIndex | None") -> Appetite:
        # A file takes one thread block for milliseconds, so only hundreds at once use a large GPU well.
        # A lane spends most of its time reading files, which needs a core.
        return Appetite(group=512, lanes=min(max(self._threads + 2, 4), 12), scratch=2.5)

    def decode(self, request: Request) -> list[Outcome]:
        group = _Group(self._kernels, self._device, request.paths)
        for files in read_files(request.paths, self._device, min(request.scratch_limit // 4, STAGING_BYTES)):
            group.add(files)
            if group.held >= request.scratch_limit // 2:
                group.decode(request.scratch_limit)
        group.decode(request.scratch_limit)
        return [group.outcomes[row] for row in range(len(request.paths))]


class _Group:
    """Files that have been uploaded, and wait to be decoded together."""

    def __init__(self, kernels: Kernels, device: torch.device, paths: list[str]) -> None:
        self._kernels, self._device, self._paths = kernels, device, paths
        self._added = 0
        self._buffers: list[torch.Tensor] = []
        self._waiting: defaultdict[Header, list[NDArray[np.int64]]] = defaultdict(list)
        """For each header, arrays of its files' rows, addresses and sizes."""
        self.held = 0
        self.outcomes: dict[int, Outcome] = {}

    def add(self, files: Files) -> None:
        self._buffers.append(upload_shared(files.tensor(), self._device))
        self.held += files.data.nbytes
        for header, rows in read_headers(files):
            if isinstance(header, Header):
                addresses = self._buffers[-1].data_ptr() + files.offsets[rows]
                self._waiting[header].append(np.array([self._added + rows, addresses, files.sizes[rows]]))
                continue
            for row in rows.tolist():
                refusal = header if isinstance(header, Declined) else undecodable(files.paths[row], header)
                self.outcomes[self._added + row] = files.errors.get(row, refusal)
        self._added += len(files.paths)

    def decode(self, scratch_limit: int) -> None:
        for header, pieces in self._waiting.items():
            rows, addresses, sizes = np.concatenate(pieces, axis=1)
            for part in parts_within(scratch_bytes(header, sizes), scratch_limit - self.held):
                pixels, verdicts = decode_group(
                    self._kernels, self._device, header, addresses[part], sizes[part]
                )
                self._judge(rows[part].tolist(), Block(pixels, bits=header.bits), verdicts)
        self._waiting.clear()
        self._buffers.clear()
        self.held = 0

    def _judge(self, rows: list[int], block: Block, verdicts: NDArray[np.void]) -> None:
        self.outcomes.update(zip(rows, frames_of([block] * len(rows), range(len(rows))), strict=True))
        for at in np.flatnonzero(verdicts["fault"] | verdicts["has_notes"]).tolist():
            path, fault = self._paths[rows[at]], verdicts["fault"][at]
            self.outcomes[rows[at]] = (
                undecodable(path, FAULTS[fault]) if fault else _with_notes(block, at, path)
            )


def _with_notes(block: Block, at: int, path: str) -> Outcome:
    """The frame of a file whose chunks may state an orientation or a range of values."""
    try:
        info = png_file.describe(Path(path).read_bytes())
    except OSError as error:
        return unreadable(path, error)
    except ValueError as error:
        return undecodable(path, str(error))
    ranges = None if info.value_range is None else torch.tensor([info.value_range], dtype=torch.float64)
    alone = replace(block, pixels=block.pixels[at : at + 1], orientation=info.orientation, value_range=ranges)
    return Frame(alone, 0)
