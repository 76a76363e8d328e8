"""What the GPU and its driver do while they are timed, as PyTorch's profiler sees it."""

import json
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

_FILE, _LINES, _NAME_LETTERS = "gpu.jsonl", 8, 70


@contextmanager
def traced(folder: Path | None) -> Iterator[None]:
    """Add the block's seconds, by kernel or copy and by call of the driver, to `folder`."""
    if not (folder and torch.cuda.is_initialized()):
        yield
        return
    with torch.autograd.profiler.profile(use_device="cuda", use_kineto=True, use_cpu=False) as trace:
        start = time.perf_counter()
        yield
        wall = time.perf_counter() - start
    assert trace.kineto_results
    kernels, calls, spans = Counter[str](), Counter[str](), []
    for event in trace.kineto_results.events():
        on_gpu = event.device_type().name == "CUDA"
        (kernels if on_gpu else calls)[event.name()[:_NAME_LETTERS]] += event.duration_ns()
        if on_gpu:
            spans.append((event.start_ns(), event.start_ns() + event.duration_ns()))
    with (folder / _FILE).open("a", encoding="utf-8") as file:
        print(json.dumps([wall * 1e9, covered(spans), kernels, calls]), file=file)


def covered(spans: list[tuple[int, int]]) -> int:
    """The time in which any of these runs."""
    total = reached = 0
    for start, stop in sorted(spans):
        total, reached = total + max(stop - max(start, reached), 0), max(reached, stop)
    return total


def summary(folder: Path) -> str:
    """As shares of the time. Streams and threads overlap, so these may add up to more than one."""
    if not (folder / _FILE).exists():
        return ""
    walls, busy, *tables = zip(
        *map(json.loads, (folder / _FILE).read_text("utf-8").splitlines()), strict=True
    )
    wall, lines = sum(walls), []
    for title, parts in zip(
        (f"the GPU: busy {sum(busy) / wall:.2f}", "the driver's calls"), tables, strict=True
    ):
        total = sum(map(Counter, parts), Counter[str]())
        lines += [f"  {title}", *(f"    {ns / wall:5.2f} {name}" for name, ns in total.most_common(_LINES))]
    return "\n".join(lines)
