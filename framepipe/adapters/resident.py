"""A small data set that lives on the device."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from framepipe.adapters.arguments import check_count, check_device
from framepipe.adapters.nested import as_tensor
from framepipe.device.resolve import resolve_device
from framepipe.device.transfer import upload
from framepipe.errors import ConfigError, DeviceError
from framepipe.schedule.plan import deal_samples, share
from framepipe.schedule.ranks import resolve_rank
from framepipe.schedule.shuffle import shuffle as shuffled

# torch has few operators for these, but a gather only moves bits.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def resident(
    *arrays: Tensor | NDArray[Any],
    batch_size: int = 1,
    shuffle: bool = False,
    seed: int = 0,
    drop_last: bool = False,
    shard: Literal["auto", "none"] | None = None,
    device: str | torch.device = "auto",
) -> "Resident":
    """Put the arrays on `device` now, and loop over them in batches, a tuple of tensors each.

    Row `i` of every array belongs to sample `i`. The keywords and the epochs are as for `Pipeline`.
    """
    tensors = [_checked(array, number) for number, array in enumerate(arrays, 1)]
    if len({len(tensor) for tensor in tensors}) != 1:
        found = f"arrays of {', '.join(str(len(each)) for each in tensors)} rows" if tensors else "no array"
        raise ConfigError(f"resident got {found}.", "Pass one or more arrays, each with a row per sample.")
    if shard not in ("auto", "none", None):
        raise ConfigError(f"shard is {shard!r}.", "Use 'auto' or 'none'.")
    for name, flag in (("shuffle", shuffle), ("drop_last", drop_last)):
        if flag not in (True, False):
            raise ConfigError(f"{name} is {flag!r}.", "Use True or False.")
    size, seed = check_count("batch_size", batch_size), check_count("seed", seed, least=0)
    target = resolve_device(check_device(device))
    try:
        placed = tuple(tensor.to(target).contiguous() for tensor in tensors)
    except torch.cuda.OutOfMemoryError:
        raise DeviceError(
            f"resident's arrays take {sum(each.nbytes for each in tensors) / 1e9:.1f} GB, which don't fit on"
            f" {target}.",
            "Batch them on the host instead: prefetch(resident(..., device='cpu'))",
        ) from None
    return Resident(placed, size, seed if shuffle else None, drop_last, shard)


class Resident:
    """What `resident` returns. Its batches are copies, so changing one leaves `tensors` as they are."""

    batch_sampler = None  # Lightning reads this of any loader that has a sampler

    def __init__(
        self,
        tensors: tuple[Tensor, ...],
        batch_size: int,
        seed: int | None,
        drop_last: bool,
        shard: Literal["auto", "none"] | None,
    ) -> None:
        self.tensors, self.batch_size, self.epoch = tensors, batch_size, 0
        self._seed, self._drop_last, self._shard = seed, drop_last, shard

    def __len__(self) -> int:
        rows, rank, size = len(self.tensors[0]), resolve_rank(self._shard), self.batch_size
        return -(-share(rows, rank, size=size, even=True, drop_last=self._drop_last) // size)

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        rows, epoch, size = len(self.tensors[0]), self.epoch, self.batch_size
        device, rank = resolve_device(self.tensors[0].device), resolve_rank(self._shard)
        order = np.arange(rows) if self._seed is None else shuffled(rows, self._seed, epoch)
        plan = deal_samples(epoch, order, 0, rank, size=size, even=True, drop_last=self._drop_last)
        samples = upload(torch.from_numpy(plan.samples), device)
        self.epoch = epoch + 1
        for start in range(0, len(samples), size):
            chosen = samples[start : start + size]
            yield tuple([_gather(tensor, chosen) for tensor in self.tensors])

    @property
    def sampler(self) -> "Resident":
        """Itself, for training loops that call `loader.sampler.set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Give the next loop this epoch's order."""
        self.epoch = check_count("epoch", epoch, least=0)


def _checked(array: object, number: int) -> Tensor:
    tensor = as_tensor(array) if isinstance(array, np.ndarray) else array
    if isinstance(tensor, Tensor) and tensor.ndim and tensor.layout == torch.strided:
        return tensor
    found = type(array).__name__
    if isinstance(array, Tensor | np.ndarray):
        found += f" of {array.dtype} with shape {list(array.shape)}"
    raise ConfigError(
        f"resident's array {number} is of type {found}.",
        "Pass dense tensors or NumPy arrays of numbers, a row per sample: resident(x, y, batch_size=256)",
        "For a TensorDataset, that is resident(*dataset.tensors, batch_size=256)",
    )


def _gather(tensor: Tensor, rows: Tensor) -> Tensor:
    if signed := _SIGNED.get(tensor.dtype):
        return tensor.view(signed).index_select(0, rows).view(tensor.dtype)
    return tensor.index_select(0, rows)
