"""The `framepipe` command. Each subcommand imports what it needs when it runs, so `--help` is instant."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext

from framepipe.cli import output
from framepipe.cli.app import app
from framepipe.errors import Error


def main(args: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    # Handed a list, typer leaves globs alone; on Windows it would expand even quoted ones.
    words = list(sys.argv[1:] if args is None else args)
    debug = "--debug" in words
    output.tolerate_any_encoding()
    try:
        with (
            output.plain_warnings(),
            output.only_the_result_on_stdout() if "--json" in words else nullcontext(),
        ):
            app([word for word in words if word != "--debug"], prog_name="framepipe")
    except SystemExit as stop:
        if isinstance(stop.code, str):  # a processor's sys.exit("why")
            output.note(stop.code)
            return output.FAULT
        return stop.code or 0
    except Exception as error:
        output.show_error(error, traceback=debug)
        if not (debug or isinstance(error, Error | OSError)):
            output.note("  Add --debug to see where this came from.")
        return output.exit_status(error)
    return 0
