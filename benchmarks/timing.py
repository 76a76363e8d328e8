"""The two ways to time a loader. Both take its batches as the number of samples in each."""

import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

import torch

from benchmarks.gpu_profile import traced
from benchmarks.profiler import sampled
from benchmarks.trial import Result, Spread, Trial
from benchmarks.usage import PeakMemory, device_mb, loader_mb, processor_seconds


def whole_epochs(trial: Trial, epoch: Callable[[], Iterable[int]]) -> Result:
    """Time epochs from before they start until they end, so that no work is done off the clock.

    The only fair way for a loader that reads far ahead, and it charges for each epoch's start.
    """

    def epochs() -> Iterator[int]:
        while True:
            yield sum(epoch())

    # The warm-up counts from the first batch: CUDA and the decoders take seconds to start, and
    # memory is pinned only after that.
    first = iter(epoch())
    next(first)
    warm = time.perf_counter() + 4 * trial.seconds
    sum(first)
    while time.perf_counter() < warm:
        sum(epoch())
    return repeated(trial, lambda: _for_at_least(trial.seconds, epochs()))


def steady(trial: Trial, batches: Iterator[int], *, burst: int = 1, ahead: int = 2) -> Result:
    """Time the middle of an endless stream, leaving out its start.

    Workers that start together deliver together, so the clock is read only between whole bursts, of
    `burst` batches. The `ahead` bursts that a loader may have piled up while starting are used up first.
    """

    def bursts() -> Iterator[int]:
        while True:
            yield sum(next(batches) for _ in range(burst))

    stream = bursts()
    for _ in range(ahead):
        next(stream)
    _for_at_least(trial.seconds / 2, stream)
    return repeated(trial, lambda: _for_at_least(trial.seconds, stream))


def repeated(trial: Trial, run: Callable[[], int]) -> Result:
    """Time several calls of `run`, which returns how many samples it delivered. Two do if they are long."""
    rates: list[float] = []
    memory = PeakMemory(lambda: loader_mb(trial.others_mb))
    with sampled(trial.profile), traced(trial.profile), memory:
        busy = processor_seconds()
        begin = start = clock()
        while len(rates) < trial.repeats:
            samples = run()
            end = clock()
            rates.append(samples / (end - start))
            if len(rates) > 1 and end - begin > 2 * trial.repeats * trial.seconds:
                break
            start = end
        cores = (processor_seconds() - busy) / (end - begin)
    return Result(Spread.of(rates), cores, memory.mb, device_mb())


def clock() -> float:
    """The time, once the GPU has finished all that it was given."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def in_threads(streams: Sequence[Iterator[int]]) -> Iterator[int]:
    """Run each endless stream in a thread, and give their batches as they come, once all have started."""
    done: queue.Queue[int | Exception] = queue.Queue(len(streams))
    started = threading.Barrier(len(streams))

    def work(stream: Iterator[int]) -> None:
        try:
            next(stream)
            started.wait()
            for samples in stream:
                done.put(samples)
        except Exception as error:
            done.put(error)

    for stream in streams:
        threading.Thread(target=work, args=(stream,), daemon=True).start()
    while not isinstance(item := done.get(), Exception):
        yield item
    raise item


def _for_at_least(seconds: float, batches: Iterator[int]) -> int:
    deadline = time.perf_counter() + seconds
    total = 0
    for samples in batches:
        total += samples
        if time.perf_counter() >= deadline:
            break
    return total
