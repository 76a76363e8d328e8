"""What the three formats' code is given, and the memory in which their kernels work."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from framepipe.config.stream import Stream
from framepipe.decode.block import Block
from framepipe.decode.protocol import UNUSED, Decoded
from framepipe.device.kernels import Kernels
from framepipe.device.transfer import copy_bytes, device_empty, host_bytes, wait
from framepipe.storage.encoded import ALIGNMENT, Encoded

DAMAGED = "it is damaged"
"""The host's decoder then says how."""
MAX_INFLATED = 1 << 26
"""Bytes for one thread block, which a display driver's watchdog would end after some seconds."""

Rows = NDArray[np.int64]


@dataclass(frozen=True)
class Group:
    """Some of a request's files. Its methods take rows of `files`."""

    files: Encoded
    stream: Stream
    kernels: Kernels
    device: torch.device
    decoded: Decoded
    request_rows: Rows

    def take(self, rows: Rows) -> "Group":
        return replace(self, files=self.files.take(rows), request_rows=self.request_rows[rows])

    def add(self, block: Block, rows: Rows, sound: NDArray[np.bool_] | bool = True) -> None:
        if np.any(sound):
            self.decoded.add(block, np.where(sound, self.request_rows[rows], UNUSED))

    def decline(self, rows: Rows, reason: str) -> None:
        self.decoded.decline(self.request_rows[rows].tolist(), reason)


class Workspace:
    """One allocation on the device: a table that the kernels read and answer in, the files, and scratch."""

    def __init__(self, group: Group, table_bytes: int, scratch_bytes: int) -> None:
        self._data, self._device = group.files.data, group.device
        self.on_host = host_bytes(table_bytes, group.device)
        self.on_host[:] = 0
        before_scratch = aligned(table_bytes) + aligned(len(self._data))
        self._memory = device_empty((before_scratch + scratch_bytes,), torch.uint8, group.device)
        self.table = self._memory.data_ptr()
        self.files, self.scratch = self.table + aligned(table_bytes), self.table + before_scratch

    def upload(self) -> None:
        copy_bytes(self.table, self.on_host.ctypes.data, len(self.on_host), self._device)
        copy_bytes(self.files, self._data.ctypes.data, len(self._data), self._device)

    def download(self) -> None:
        """Waits for the kernels, and brings `on_host` up to date."""
        copy_bytes(self.on_host.ctypes.data, self.table, len(self.on_host), self._device)
        wait(self._device)


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT
