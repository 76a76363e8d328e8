"""A run shared among torchrun's ranks. They exchange a few messages through its store, and no pixels."""

import itertools
import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from typing import Any, TypeVar

from torch import distributed
from torch.distributed.rendezvous import rendezvous

from framepipe.errors import ConfigError, Error
from framepipe.run.job import Report
from framepipe.schedule.ranks import Rank

_T = TypeVar("_T")
_runs = itertools.count()
_POLL_S = 0.05


class Ranks:
    def __init__(self, rank: Rank) -> None:
        self.rank, self.world_size = rank
        if distributed.is_initialized():
            store = distributed.distributed_c10d._get_default_store()
        else:
            try:
                store, _, _ = next(rendezvous("env://", *rank))
            except ValueError as error:
                raise ConfigError(
                    f"This is rank {self.rank} of {self.world_size}, but it cannot reach the others: {error}",
                    "Start the ranks with: torchrun --nproc-per-node N -m framepipe run ...",
                ) from None
        # torchrun keeps its store when it restarts the ranks.
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        prefix = f"framepipe/{attempt}/{next(_runs)}"
        self._store = distributed.PrefixStore(prefix, store)  # type: ignore[attr-defined]

    def first_does(self, name: str, step: Callable[[], _T]) -> _T:
        """Run `step` on rank 0, while the others wait for its JSON result."""
        result: _T
        if self.rank:
            result = self._receive(name)
            self._store.set(f"{name}/heard/{self.rank}", "null")
            return result
        result = step()
        self._store.set(name, json.dumps(result))
        # The store may live in this process, so it must outlast the others' use of it.
        for rank in range(1, self.world_size):
            self._receive(f"{name}/heard/{rank}")
        return result

    def gather(self, report: Report) -> Report:
        """On rank 0, every rank's report in one, as soon as all have worked."""
        self._store.set(f"report/{self.rank}", json.dumps(asdict(report)))
        for rank in () if self.rank else range(1, self.world_size):
            report.add(Report(**self._receive(f"report/{rank}")))
        return report

    def give_up(self, error: BaseException) -> None:
        """Keep the others from waiting for this rank, under a launcher that does not stop them."""
        with suppress(RuntimeError):
            if not self._store.check(["failed"]):
                self._store.set("failed", f"Rank {self.rank} stopped. {type(error).__name__}: {error}")

    def _receive(self, key: str) -> Any:
        # Polled, since a rank may take days, and the store's own wait can't be interrupted.
        while not self._store.check([key]):
            if self._store.check(["failed"]):
                raise Error(self._store.get("failed").decode())
            time.sleep(_POLL_S)
        return json.loads(self._store.get(key))
