"""The chunks that the kernels leave to the host: an orientation, or iw3's range of values."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from framepipe import native
from framepipe.decode.block import Block
from framepipe.decode.protocol import UNUSED, Decoded
from framepipe.decode.stills import png_file
from framepipe.decode.stills.picture import undecodable
from framepipe.storage.encoded import Encoded

_TEXT = "S32"  # as in native/png_ranges.c


def add_with_notes(
    decoded: Decoded,
    block: Block,
    rows: NDArray[np.int64],
    noted: NDArray[np.int64],
    encoded: Encoded,
    paths: list[str],
) -> None:
    """Add a block of these rows, whose frames at `noted` have such chunks."""
    ranges, rows = np.full((len(rows), 2), np.nan), rows.copy()
    offsets, sizes = encoded.offsets[rows[noted]], encoded.sizes[rows[noted]]
    texts, plain = np.zeros((len(noted), 2), _TEXT), np.zeros(len(noted), np.bool_)
    native.call("find_png_ranges", encoded.data, offsets, sizes, len(noted), texts, plain)
    try:
        ranges[noted[plain]] = texts[plain].astype(np.float64)
    except ValueError:
        plain[:] = False
    for at, offset, size in zip(*(each[~plain].tolist() for each in (noted, offsets, sizes)), strict=True):
        row = int(rows[at])
        try:
            info = png_file.describe(encoded.data.data[offset : offset + size])
        except ValueError as error:
            decoded.errors[row] = undecodable(paths[row], str(error))
            continue
        ranges[at] = info.value_range or np.nan
        if info.orientation != 1:
            turned = replace(block.rows(at, at + 1), orientation=info.orientation)
            decoded.add(_ranged(turned, ranges[at : at + 1]), [row])
            rows[at] = UNUSED
    decoded.add(_ranged(block, ranges), rows)


def _ranged(block: Block, ranges: NDArray[np.float64]) -> Block:
    return block if np.isnan(ranges).all() else replace(block, value_range=torch.from_numpy(ranges))
