"""What a pipeline keeps from loop to loop in one process: its device, decoders and cache."""

import os
import threading
import weakref

import torch
from torch.utils.data import get_worker_info

from framepipe.catalog.catalog import Catalog
from framepipe.config.schema import Config
from framepipe.decode.choose import Decoders
from framepipe.device.host import free_memory, usable_cores
from framepipe.device.host_buffers import HOST_BUFFERS
from framepipe.device.resolve import resolve_device
from framepipe.errors import DeviceError
from framepipe.loader.cache import Cache
from framepipe.loader.collate import Collator
from framepipe.loader.collate_mix import MixCollator
from framepipe.loader.depth_bits import DepthBits, takes_codes_as_numbers
from framepipe.loader.inputs import find_inputs
from framepipe.loader.stats import Stats
from framepipe.schedule.ranks import local_ranks

_HOST = torch.device("cpu")


class Resources:
    def __init__(self, config: Config, catalog: Catalog, stats: Stats) -> None:
        self.config, self.catalog, self.stats = config, catalog, stats
        self.pid = os.getpid()
        self.device = resolve_device(config.device)
        worker = get_worker_info()
        self._neighbours = local_ranks() * (worker.num_workers if worker else 1)
        self.threads = (
            max(usable_cores() // self._neighbours, 1) if config.threads == "auto" else config.threads
        )
        self.decoders = Decoders(self.device, self.threads)
        self.inputs = find_inputs(config, catalog)
        self.depth_bits = {
            (each, name): DepthBits(name, each, self.decoders)
            for input in self.inputs
            for each in input.sets.values() or [input]
            for name, stream in each.streams.items()
            if takes_codes_as_numbers(stream) and len(each.source.paths) > 1
        }
        collator = MixCollator if catalog.sets else Collator
        self.collator = collator(config, catalog, self.device, self.threads, stats)
        self.cache = self._cache()
        self.loops_started = self._loops = 0
        self._lock = threading.RLock()
        weakref.finalize(self, _close, self.decoders, self.pid)

    def memory_limit(self) -> int:
        """Asked as each loop starts, since a model may have taken much of the GPU by then."""
        if self.config.memory_limit != "auto":
            return self.config.memory_limit
        return min(map(self._free, {self.device, _HOST})) // 10

    def out_of_memory(self, error: BaseException) -> DeviceError:
        config = self.config
        keys = "cache_limit, memory_limit" if config.cache == "device" else "memory_limit"
        refusal = DeviceError(
            "The GPU ran out of memory while loading frames.",
            f"Lower {keys} (memory_limit is {config.memory_limit}; try 500MB),",
            f"or batch_size (now {config.batch_size}).",
        )
        refusal.__cause__ = error
        return refusal

    def loop_started(self) -> None:
        HOST_BUFFERS.loop_started()
        with self._lock:
            self.loops_started, self._loops = self.loops_started + 1, self._loops + 1

    def loop_ended(self, complete: bool) -> None:
        """After a complete loop another is likely, so decoders keep what is slow to make."""
        HOST_BUFFERS.loop_ended()
        with self._lock:
            self._loops -= 1
            if not self._loops:
                (self.decoders.rest if complete else self.decoders.close)()

    def close(self) -> None:
        with self._lock:
            self.cache = None
            if not self._loops:
                _close(self.decoders, self.pid)

    def _free(self, device: torch.device) -> int:
        return free_memory(device) // (1 if device.type == "cuda" else self._neighbours)

    def _cache(self) -> Cache | None:
        if self.config.cache == "none":
            return None
        home = self.device if self.config.cache == "device" else _HOST
        limit = self.config.cache_limit
        return Cache(home, self._free(home) // 2 if limit == "auto" else limit, self.inputs)


def _close(decoders: Decoders, pid: int) -> None:
    if pid == os.getpid():  # a fork has none of their threads, and cannot use their GPU
        decoders.close()
