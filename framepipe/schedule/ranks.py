"""Which of the job's processes this one is."""

import os
import sys
from typing import Literal, NamedTuple

from framepipe.config.schema import Shard
from framepipe.errors import ConfigError


class Rank(NamedTuple):
    """One of `world_size` processes that share the data."""

    rank: int = 0
    world_size: int = 1


def launched_rank() -> Rank:
    """This process's rank, going by torch.distributed or the variables that torchrun and Ray Train set."""
    if found := joined_rank():
        return found
    rank, world_size = _number("RANK"), _number("WORLD_SIZE") or 1
    if world_size == 1:
        return Rank()
    if rank is None or rank >= world_size:
        raise ConfigError(
            f"WORLD_SIZE is {world_size}, but RANK is {os.environ.get('RANK', 'not set')}.",
            "Call torch.distributed.init_process_group() before using the Pipeline, or set"
            " shard: {rank: ..., world_size: ...}",
        )
    return Rank(rank, world_size)


def joined_rank() -> Rank | None:
    """The rank in a process group, which a spawned child can't find by itself."""
    # A program that hasn't imported it can't be using it.
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return Rank(distributed.get_rank(), distributed.get_world_size())
    return None


def local_ranks() -> int:
    """How many ranks share this machine's cores."""
    if count := _number("LOCAL_WORLD_SIZE"):
        return count
    found = joined_rank()
    if found is None:
        return 1
    # Nothing says where the ranks are, but each has a GPU to itself as a rule.
    gpus: int = sys.modules["torch"].cuda.device_count()
    return min(found.world_size, gpus or found.world_size)


def worker() -> Rank | None:
    """Which of a DataLoader's workers this process is, if any."""
    data = sys.modules.get("torch.utils.data")
    info = data.get_worker_info() if data else None
    return None if info is None else Rank(info.id, info.num_workers)


def resolve_rank(shard: Literal["auto", "none"] | Shard | None, inherited: Rank | None = None) -> Rank:
    """The share that `shard` gives this process. `inherited` is the rank of a worker's parent."""
    if shard == "none":
        return Rank()
    if isinstance(shard, Shard) and (shard.rank, shard.world_size) != (None, None):
        if shard.rank is None or shard.world_size is None:
            raise ConfigError(
                f"shard has rank {shard.rank} and world_size {shard.world_size}.",
                "Give both, or neither to take them from torch.distributed or torchrun.",
            )
        return Rank(shard.rank, shard.world_size)
    found = inherited or launched_rank()
    if shard is None and found.world_size > 1:
        raise ConfigError(
            f"shard is not set, but this process is rank {found.rank} of {found.world_size}.",
            "To give each rank its own part of the data, set shard: auto",
            "To give this rank all of it (or if your sampler splits it already), set shard: none",
        )
    return found


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    return int(text) if text.isdecimal() else None
