"""The `framepipe` command. Each subcommand imports what it needs when it runs, so `--help` is instant."""

import sys
import warnings
from collections.abc import Sequence

from framepipe.cli import output
from framepipe.cli.app import app
from framepipe.errors import ConfigError, Error

FAULT, WRONG_CALL = 1, 2


def main(args: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    # Handed a list, typer leaves globs alone; on Windows it would expand even quoted ones.
    words = list(sys.argv[1:] if args is None else args)
    debug = "--debug" in words
    output.tolerate_any_encoding()
    try:
        with warnings.catch_warnings():
            if not debug:
                warnings.showwarning = output.show_warning
            app([word for word in words if word != "--debug"], prog_name="framepipe")
    except SystemExit as stop:
        if isinstance(stop.code, str):
            output.note(stop.code)
            return FAULT
        return stop.code or 0
    except Exception as error:
        output.show_error(error, traceback=debug)
        if not (debug or isinstance(error, Error | OSError)):
            output.note("  Add --debug to see where this came from.")
        return WRONG_CALL if isinstance(error, ConfigError) else FAULT
    return 0
