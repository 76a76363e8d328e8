"""Where this process's threads are while they are timed, as py-spy sees them from outside."""

import shutil
import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from os import getpid
from pathlib import Path

_VIEWS = {"gil": "--gil", "all": "--idle"}
"""The thread that holds the GIL; and every thread, waiting or not."""
_SAMPLES_A_SECOND = 200
_LINES = 8


def py_spy() -> str:
    if not (program := shutil.which("py-spy", path=Path(sys.executable).parent) or shutil.which("py-spy")):
        raise SystemExit("A profile needs py-spy: pip install py-spy")
    return program


@contextmanager
def sampled(folder: Path | None) -> Iterator[None]:
    """Add the block's stacks to `folder`, in the collapsed form that flame graphs take."""
    with ExitStack() as stack:
        for view, flag in _VIEWS.items() if folder else ():
            assert folder
            file = folder / f"{view}-{len(list(folder.glob(f'{view}-*')))}.txt"
            command = [py_spy(), "record", flag, "--nonblocking", "--threads", "--format=raw"]
            command += [f"--rate={_SAMPLES_A_SECOND}", f"--pid={getpid()}", f"--output={file}"]
            spy = subprocess.Popen(command, stdout=subprocess.PIPE)
            stack.callback(spy.communicate)
            stack.callback(spy.send_signal, signal.SIGINT)
            assert spy.stdout
            if not spy.stdout.readline():  # its first line comes once it has attached
                raise RuntimeError("py-spy could not attach. It needs ptrace, which root has")
        yield


def summary(folder: Path) -> str:
    """The lines of framepipe that hold the GIL most, and those where each kind of thread is most."""
    held, found = (_lines_by_thread(folder, view) for view in _VIEWS)
    ticks = found["MainThread"].total()
    tables = {"holding the GIL": sum(held.values(), Counter[str]()), **found}
    return "\n".join(
        f"  {name}: {lines.total() / ticks:.2f} threads\n"
        + "\n".join(f"    {count / ticks:5.2f} {line}" for line, count in lines.most_common(_LINES))
        for name, lines in tables.items()
        if ticks
    )


def _lines_by_thread(folder: Path, view: str) -> dict[str, Counter[str]]:
    """Samples by the innermost line that is framepipe's, and the function that it was in.

    Other threads go by their outermost function, since py-spy gives a new thread an ended one's name.
    """
    threads = {"MainThread": Counter[str]()}
    for file in folder.glob(f"{view}-*"):
        for row in file.read_text("utf-8").splitlines():
            stack, _, count = row.rpartition(" ")
            thread, *frames = stack.split(";")
            ours, is_main = [each for each in frames if "framepipe/" in each], thread.endswith("MainThread")
            if ours or (frames and is_main):
                name = "MainThread" if is_main else ours[0].partition(" ")[0]
                line = (ours or frames)[-1]
                line += "" if line == frames[-1] else f" in {frames[-1].partition(' ')[0]}"
                threads.setdefault(name, Counter())[line] += int(count)
    return threads
