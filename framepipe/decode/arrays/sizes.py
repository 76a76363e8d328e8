"""How much memory a file of numbers takes to decode, going by its header."""

import io
import math

import numpy as np
from numpy.typing import NDArray

from framepipe.catalog.hdf5 import is_hdf5
from framepipe.catalog.stacks import READ_ERRORS, Header, open_array
from framepipe.config.stream import Stream
from framepipe.decode.arrays import exr_file, exr_header, npy_file, npz_directory
from framepipe.decode.block import MAX_FRAME_BYTES
from framepipe.storage.encoded import Encoded


def of_file(data: memoryview, stream: Stream) -> tuple[int, int]:
    """The bytes, and the length of the start that alone decides them, or else 0. May raise `READ_ERRORS`."""
    lead = bytes(data[:4])
    if lead == npy_file.NPY_SIGNATURE:
        header = npy_file.header_of(data)
        return frame_bytes(header, header.shape[-3:]), len(header.text)
    if lead.startswith(npy_file.NPZ_SIGNATURE):
        header = npz_directory.read(data, stream).header
        return max(frame_bytes(header, header.shape[-3:]), len(data)), 0
    if lead == exr_file.SIGNATURE:
        attributes, end = exr_header.read_attributes(data)
        exr = exr_header.parse(attributes)
        # Every channel is read, wanted or not.
        pixels = max(math.prod(exr_header.size_of(each)) for each in (exr.data_window, exr.display_window))
        return pixels * sum(channel.size for channel in exr.channels), end
    if is_hdf5(data):
        with open_array(io.BytesIO(data), stream) as array:
            return frame_bytes(array.header, array.header.shape[-3:]), 0
    return len(data), 0


def of_npz_files(files: Encoded, stream: Stream) -> NDArray[np.int64] | None:
    """As `of_file` for each, if all are `.npz` files that were saved alike."""
    first = files.view(0)
    if first[:2] != npy_file.NPZ_SIGNATURE:
        return None
    try:
        directory = npz_directory.read(first, stream)
    except READ_ERRORS:
        return None
    size = frame_bytes(directory.header, directory.header.shape[-3:])
    if size > MAX_FRAME_BYTES or len(npz_directory.alike_to(directory, files, np.arange(len(files)))) < len(
        files
    ):
        return None
    return np.maximum(size, files.sizes)


def frame_bytes(header: Header, shape: tuple[int, ...]) -> int:
    return math.prod(shape) * npy_file.block_format(header.dtype)[0].itemsize
