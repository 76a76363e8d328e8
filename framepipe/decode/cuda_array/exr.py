"""Scanline EXR files, stored or with ZIP: a launch for each layout. `FILE` mirrors `exr.cuh`."""

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from framepipe.catalog.stacks import MAX_DEFLATE_RATIO
from framepipe.decode.block import Block
from framepipe.decode.cuda_array.exr_layout import LAYOUT_BYTES, Layout, by_outline, layout_of
from framepipe.decode.cuda_array.group import DAMAGED, Group, Rows, Workspace, aligned
from framepipe.decode.cuda_inflate import MAX_HEADS, THREADS
from framepipe.device.transfer import device_empty

FILE = np.dtype([(name, np.int64) for name in ("address", "size", "table", "fault")])
SCRATCH, FRAME_SCRATCH = 0.25, 2 * MAX_HEADS
"""What the thread blocks may share: this part of the frames' bytes, and this much for each."""

_MAX_BLOCKS = 528  # as many as an H100 runs at once


class _Alike(NamedTuple):
    layout: Layout
    rows: Rows
    tables: Rows
    """Where each file's table of chunks starts."""

    @property
    def block_scratch(self) -> tuple[int, int]:
        """The bytes of a thread block's inflated chunk, and of its heads."""
        inflated = aligned(self.layout.chunk_bytes) * self.layout.zipped
        return inflated, 2 * min(inflated, MAX_HEADS)

    @property
    def blocks(self) -> int:
        allowed = len(self.rows) * int(SCRATCH * self.layout.stored_bytes + FRAME_SCRATCH)
        return min(
            max(allowed // max(sum(self.block_scratch), 1), 1),
            len(self.rows) * self.layout.chunks,
            _MAX_BLOCKS,
        )


def decode(group: Group) -> None:
    if not (sets := list(_sort(group))):
        return
    sizes = [LAYOUT_BYTES + len(each.rows) * FILE.itemsize for each in sets]
    # The launches follow one another, so they share the scratch.
    space = Workspace(group, sum(sizes), max(each.blocks * sum(each.block_scratch) for each in sets))
    starts, tables = [0, *accumulate(sizes[:-1])], []
    for each, start, size in zip(sets, starts, sizes, strict=True):
        space.on_host.data[start : start + LAYOUT_BYTES] = each.layout.packed()
        files = space.on_host[start + LAYOUT_BYTES : start + size].view(FILE)
        files["address"] = space.files + group.files.offsets[each.rows]
        files["size"], files["table"] = group.files.sizes[each.rows], each.tables
        tables.append(files)
    space.upload()
    blocks = [
        _launch(group, each, space.table + at, space.scratch) for each, at in zip(sets, starts, strict=True)
    ]
    space.download()
    for each, block, files in zip(sets, blocks, tables, strict=True):
        sound = files["fault"] == 0
        group.add(block, each.rows, sound)
        group.decline(each.rows[~sound], DAMAGED)


def _launch(group: Group, alike: _Alike, table: int, scratch: int) -> Block:
    layout, count, (inflated, heads) = alike.layout, len(alike.rows), alike.block_scratch
    shape = (count, len(layout.channel_starts), layout.height, layout.width)
    pixels = device_empty(shape, layout.dtype, group.device)
    arguments = table, table + LAYOUT_BYTES, count, scratch, inflated + heads, inflated
    group.kernels.launch("decode_exr", alike.blocks, THREADS, *arguments, pixels)
    return Block(pixels, bits=0)


def _sort(group: Group) -> Iterator[_Alike]:
    """The files that are for the GPU. Declines the others."""
    for outline, (rows, tables) in by_outline(group.files).items():
        try:
            layout = layout_of(outline, group.stream)
        except ValueError as error:
            group.decline(rows, str(error))
            continue
        # A few bytes must not claim a large frame.
        least = 16 * layout.chunks + layout.stored_bytes // MAX_DEFLATE_RATIO
        whole = tables + least <= group.files.sizes[rows]
        group.decline(rows[~whole], DAMAGED)
        if whole.any():
            yield _Alike(layout, rows[whole], tables[whole])
