"""A run as Ray tasks. Each gets ranges of sample numbers, and reads and writes the files itself."""

import logging
import os
import pickle
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from framepipe.errors import ConfigError, DecodeError, DeviceError, Error
from framepipe.extras import install_command
from framepipe.run.job import Advance, Job, Report

_RETRIES = 3
_TASKS_PER_WORKER = 4
_LONGEST_TASK = 8
"""In chunks. Longer tasks start their decoders less often; shorter ones share the work out better."""
_LOCAL_ONLY = {
    # Despite its name this works everywhere: Ray then uses loopback, and probes for no other address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
}
_loaded: dict[str, Job] = {}


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Be connected to the cluster at `address`; or to the program's own Ray, or else a private one."""
    with ExitStack() as stack:
        if address is None:
            stack.enter_context(_environment(_LOCAL_ONLY))
        try:
            import ray
        except ImportError:
            raise ConfigError("--ray needs Ray, which is not installed.", install_command("ray")) from None
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            if address is None:
                _start_local(ray)
            else:
                _connect(ray, address)
        yield


def work_on_ray(job: Job, chunks: list[range], advance: Advance) -> Report:
    import ray

    config, total = job.pipeline.config, Report()
    needs, workers = _needs(ray, config.device)
    length = min(max(len(chunks) // (workers * _TASKS_PER_WORKER), 1), _LONGEST_TASK)
    # By default Ray ends a GPU worker after each task, which would load a model again and again.
    task = ray.remote(max_retries=_RETRIES, max_calls=0, **needs)(_work)
    packed = ray.put(ray.cloudpickle.dumps(job))
    running = [
        task.remote(job.name, packed, chunks[at : at + length]) for at in range(0, len(chunks), length)
    ]
    try:
        while running:
            finished, running = ray.wait(running, timeout=0.5)
            for report in ray.get(finished):
                total.add(report)
                advance(report.samples)
            if len({each.get("cause", each["index"]) for each in total.skipped}) > config.max_skipped:
                raise DecodeError(
                    f"{len(total.skipped)} samples were skipped, over max_skipped ({config.max_skipped}).",
                    total.skipped[-1]["error"],
                )
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    except ray.exceptions.RayError as error:
        raise Error(f"Ray could not finish a task: {error}", "Finished work is kept for --resume.") from error
    finally:
        for unfinished in running:
            ray.cancel(unfinished, force=True)
    return total


def _work(name: str, packed: bytes, chunks: list[range]) -> Report:
    if name not in _loaded:
        _loaded.clear()
        _loaded[name] = pickle.loads(packed)
    # A retry finds in the record what the lost worker had finished.
    return _loaded[name].work(chunks, lambda _: None)


def _needs(ray: Any, device: str) -> tuple[dict[str, int], int]:
    """What each task asks for, and how many can run at once."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    if gpus and not device.startswith("cpu"):
        return {"num_gpus": 1, "num_cpus": 1}, gpus
    if device.startswith("cuda"):
        raise DeviceError(f"device is {device!r}, but the Ray cluster has no GPU.", "Set device: auto or cpu")
    cores = [int(node.get("CPU", 0)) for node in nodes]
    share = min(max(max(cores) // 2, 1), 4)
    return {"num_cpus": share}, max(sum(each // share for each in cores), 1)


def _start_local(ray: Any) -> None:
    from ray._private import node, ray_constants

    with (
        # Ray read its variable when it was imported, which may have been earlier.
        _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and usage statistics off, this server asks cloud metadata hosts where it is.
        _replaced(node.Node, "start_api_server", lambda *_, **__: None),
    ):
        ray.init(
            "local",
            include_dashboard=False,
            resources={"TPU": 0},  # to learn about one, Ray would ask a metadata host too
            object_store_memory=1 << 28,  # it holds only the catalog
            logging_level=logging.ERROR,
        )


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)


def _connect(ray: Any, address: str) -> None:
    try:
        ray.init(address, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise Error(
            f"Ray cannot be reached at {address!r}: {error}", "For a local Ray, give no address."
        ) from error
