"""`.npy` files need no kernel: alike neighbours go to the GPU in one copy, and a block is a view of it."""

import numpy as np

from framepipe.catalog.stacks import LEAD, Header, header_length, parse_header
from framepipe.config.stream import Stream
from framepipe.decode.arrays.npy_file import BLOCK_FORMATS, Layout, check_channel, single_frame
from framepipe.decode.cuda_array.group import Group, Rows
from framepipe.device.transfer import copy_bytes, device_empty, wait
from framepipe.storage.encoded import room_for


def decode(group: Group) -> None:
    for lead, rows in group.files.by_start(LEAD):
        try:
            length = header_length(lead)
        except ValueError as error:
            group.decline(rows, str(error))
            continue
        for text, alike in group.files.take(rows).by_start(length):
            _decode_alike(group, text, rows[alike])
    wait(group.device)  # the files' buffer may be used again as soon as this returns


def layout_of(header: Header, stream: Stream) -> Layout:
    """Raises a `ValueError` unless the stored values can be a block as they are."""
    check_channel(stream)
    if header.dtype not in BLOCK_FORMATS:
        raise ValueError(f"its values, of type {header.dtype}, have to be converted")
    return single_frame(header, stream)


def _decode_alike(group: Group, text: bytes, rows: Rows) -> None:
    files = group.files
    try:
        header = parse_header(text)
        layout = layout_of(header, group.stream)
    except ValueError as error:
        group.decline(rows, str(error))
        return
    whole = files.sizes[rows] == header.file_size
    group.decline(rows[~whole], "its length is not what its header says")
    if not len(rows := rows[whole]):
        return
    # A block holds only neighbours, so that it keeps no other file's bytes alive.
    dtype, _ = BLOCK_FORMATS[layout.dtype]
    step = int(room_for(files.sizes[rows[:1]])[0])
    for run in np.split(rows, np.flatnonzero(np.diff(files.offsets[rows]) != step) + 1):
        values = device_empty((len(run) * step // dtype.itemsize,), dtype, group.device)
        first = files.data.ctypes.data + int(files.offsets[run[0]]) + len(text)
        copy_bytes(values.data_ptr(), first, (len(run) - 1) * step + layout.nbytes, group.device)
        group.add(layout.block(values, step), run)
