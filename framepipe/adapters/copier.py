"""Copying a consumer's next tensors to its device from another thread."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor

from framepipe.device.transfer import hand_over, side_stream

_T = TypeVar("_T")
_COPIERS = 4
_WORTH_SPLITTING = 16 << 20  # bytes


@dataclass
class Transfer:
    """What was copied for one item."""

    tensors: list[Tensor] = field(default_factory=list)
    made: torch.cuda.Event | None = None
    """After the copies that were queued in line with the consumer's work, if there were any."""


class Copier:
    """Made on the consumer's thread, which calls `receive`. The rest is for the one producing thread."""

    def __init__(self, device: torch.device, backlog: int) -> None:
        self.device = device
        self._stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
        self._backlog = backlog
        self._received: deque[torch.cuda.Event] = deque()

    def as_consumer(self) -> AbstractContextManager[Any]:
        """Queue the body's GPU work in line with the consumer's, as if there were no second thread."""
        if self._stream is None:
            return nullcontext()
        torch.cuda.set_device(self.device)
        return torch.cuda.stream(self._stream)

    @contextmanager
    def transfer(self) -> Iterator[Transfer]:
        """For the `copy` calls of one item. At the end, the host tensors are free to be overwritten."""
        # A consumer that only queues kernels would otherwise draw the whole data set onto the GPU.
        while len(self._received) > self._backlog:
            self._received.popleft().synchronize()
        with side_stream(self.device):
            yield Transfer()

    def copy(self, tensor: Tensor, transfer: Transfer) -> Tensor:
        """`tensor` on the device, always in new memory: its source may refill it for the next item."""
        plain = type(tensor) is Tensor and tensor.layout == torch.strided
        if self._stream is not None and tensor.is_cpu and not (tensor.is_nested or tensor.is_quantized):
            if plain and not (tensor.is_pinned() and tensor.is_contiguous()):
                tensor = fill(torch.empty_like(tensor, pin_memory=True), tensor)
            if tensor.layout == torch.strided:
                transfer.tensors.append(tensor.to(self.device, non_blocking=True))
                return transfer.tensors[-1]
        tensor = self.in_line(lambda: tensor.to(self.device, copy=True), transfer)
        if plain:
            transfer.tensors.append(tensor)
        return tensor

    def in_line(self, move: Callable[[], _T], transfer: Transfer) -> _T:
        """Run `move` on the consumer's stream, for what can't be copied beside it."""
        with self.as_consumer():
            moved = move()
        if self._stream is not None:
            transfer.made = self._stream.record_event()
        return moved

    def receive(self, transfer: Transfer) -> None:
        """Make the transfer's tensors safe to use, and to drop, on the current stream."""
        if self._stream is None:
            return
        stream = torch.cuda.current_stream(self.device)
        if transfer.made is not None:
            stream.wait_event(transfer.made)
        for tensor in transfer.tensors:
            hand_over(tensor)
        self._received.append(stream.record_event(torch.cuda.Event(blocking=True)))


def fill(target: Tensor, source: Tensor) -> Tensor:
    """`target.copy_(source)`, on several threads even under torchrun, which leaves torch a single one."""
    if source.nbytes < _WORTH_SPLITTING or source.requires_grad or torch.get_num_threads() >= _COPIERS:
        return target.copy_(source)
    axis = next((axis for axis, size in enumerate(source.shape) if size >= _COPIERS), 0)
    with ThreadPoolExecutor(_COPIERS) as pool:
        list(pool.map(Tensor.copy_, target.chunk(_COPIERS, axis), source.chunk(_COPIERS, axis)))
    return target
