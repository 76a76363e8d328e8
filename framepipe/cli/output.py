"""Results go to stdout; progress, warnings and errors go to stderr."""

import io
import json
import logging
import math
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from traceback import format_exception
from typing import Any, TextIO

import typer

from framepipe.errors import ConfigError, printable

FAULT, WRONG_CALL = 1, 2

_real_stdout: ContextVar[TextIO] = ContextVar("real_stdout")


def report(result: Mapping[str, Any], text: str, *, as_json: bool) -> None:
    """Print a command's result: `text` for people, or `result` for scripts."""
    print(
        json.dumps(_plain(result), indent=2, default=str) if as_json else printable(text),
        file=_real_stdout.get(sys.stdout),
    )


def print_file(text: str) -> None:
    """Print text that may be redirected into a file, which framepipe will read back as UTF-8."""
    typer.echo(printable(text) if sys.stdout.isatty() else text.encode(errors="backslashreplace"), nl=False)


@contextmanager
def only_the_result_on_stdout() -> Iterator[None]:
    """Send what a library or a processor prints to stderr, so that a script can parse stdout."""
    token = _real_stdout.set(_real_stdout.get(sys.stdout))
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _real_stdout.reset(token)


def note(text: str) -> None:
    """Say something that is no part of the result."""
    print(printable(text), file=sys.stderr)


@contextmanager
def progress(doing: str, total: int, *, done: int = 0) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal, and nothing in a log. Yields the function that counts more samples as done."""
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda samples: None
        return
    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        bars.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    ) as bar:
        task = bar.add_task(doing, total=total, completed=done)
        yield lambda samples: bar.advance(task, samples)


def exit_status(error: Exception) -> int:
    return WRONG_CALL if isinstance(error, ConfigError) else FAULT


def show_error(error: BaseException, *, traceback: bool) -> None:
    if traceback:
        note("".join(format_exception(error)).rstrip())
    else:
        # An OSError's own text would double a Windows path's backslashes.
        text = (
            f"{error.strerror}: '{error.filename}'"
            if isinstance(error, OSError) and error.filename
            else error
        )
        note("\n  ".join([f"{type(error).__name__}: {text}", *getattr(error, "__notes__", ())]))


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Show logged and raised warnings alike, without the line of source that means nothing to a user."""
    log, handler = logging.getLogger("framepipe"), _Notes(logging.WARNING)
    log.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *where, **more: note(f"Warning: {message}")
            yield
    finally:
        log.removeHandler(handler)


def tolerate_any_encoding() -> None:
    """Escape what a Windows code page cannot show, such as a file's name, rather than fail on it."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _plain(value: Any) -> Any:
    """The value with null for NaN and infinity, which JSON lacks."""
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


class _Notes(logging.Handler):
    """Unlike a `StreamHandler`, this follows `sys.stderr` when a progress bar takes it over."""

    def emit(self, record: logging.LogRecord) -> None:
        note(f"Warning: {record.getMessage()}")
