"""Runs a contender in a process of its own, with a time limit."""

import contextlib
import multiprocessing
import pkgutil
import time
import traceback
from dataclasses import asdict, replace
from multiprocessing.connection import Connection
from typing import Any
from unittest.mock import patch

import psutil

from benchmarks.cases import Contender
from benchmarks.trial import Trial

_FORKS = "forkserver" in multiprocessing.get_all_start_methods()
_CONTEXT: Any = multiprocessing.get_context("forkserver" if _FORKS else "spawn")


def start_server() -> None:
    """Begin the slow imports in the background, in the server that contenders are forked from."""
    if _FORKS:
        from multiprocessing import forkserver

        forkserver.set_forkserver_preload(["benchmarks.preload"])
        forkserver.ensure_running()


def run(contender: Contender, trial: Trial, limit_s: float) -> dict[str, Any]:
    """The contender's Result as a dict, or why there is none. `status` is ok, missing or failed."""
    receiver, sender = _CONTEXT.Pipe(duplex=False)
    process = _CONTEXT.Process(target=_main, args=(contender, trial, sender))
    process.start()
    sender.close()
    start = time.perf_counter()
    try:
        outcome = receiver.recv() if receiver.poll(limit_s) else _failed(f"no result within {limit_s:g} s")
    except EOFError:
        process.join(5)
        outcome = _failed(f"its process ended with status {process.exitcode}")
    finally:
        _end(process)
        receiver.close()
    return {**outcome, "wall_s": time.perf_counter() - start}


def _main(contender: Contender, trial: Trial, sender: Connection) -> None:
    from benchmarks.usage import others_mb  # it imports torch, which the parent does without

    if _FORKS:  # for a DataLoader's workers: the quickest way to start, and the leanest
        multiprocessing.set_start_method("fork", force=True)
    try:
        function = pkgutil.resolve_name(f"benchmarks.contenders.{contender.function}")
        for name, value in trial.constants:
            patch(name, value).start()
        trial = replace(trial, others_mb=others_mb())
        outcome = {"status": "ok", **asdict(function(trial, **contender.options))}
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and not str(error.name).startswith("framepipe"):
            outcome = {"status": "missing", "reason": f"{error.name} is not installed"}
        else:
            traceback.print_exc()
            outcome = _failed(f"{type(error).__name__}: {error}".splitlines()[0])
    sender.send(outcome)


def _failed(reason: str) -> dict[str, Any]:
    return {"status": "failed", "reason": reason}


def _end(process: multiprocessing.Process) -> None:
    """Loaders are left in mid-stream, and some take seconds to wind down or never do."""
    with contextlib.suppress(psutil.NoSuchProcess):
        if process.is_alive():
            parent = psutil.Process(process.pid)
            members = [parent, *parent.children(recursive=True)]
            for member in members:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
            # A forked worker keeps its parent's GPU memory, which the next contender would count as idle.
            deadline = time.monotonic() + 5
            for member in members:
                with contextlib.suppress(psutil.NoSuchProcess):
                    while member.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                        time.sleep(0.01)
    process.join()
