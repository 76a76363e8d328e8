"""The list of subcommands."""

from typing import Annotated

import typer

from framepipe import __version__
from framepipe.cli.check import check
from framepipe.cli.doctor import doctor
from framepipe.cli.init import init
from framepipe.cli.preview import preview
from framepipe.cli.reference import preset, schema
from framepipe.cli.run import RunCommand, run
from framepipe.cli.stereo import stereo

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    # Plain help: rich's markup would eat the [brackets] of YAML lists.
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command()(init)
app.command()(check)
app.command()(preview)
app.command(cls=RunCommand)(run)
app.command()(stereo)
app.command()(doctor)
app.command()(preset)
app.command()(schema)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"framepipe {__version__}")
        raise typer.Exit


@app.callback()
def _framepipe(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
    debug: Annotated[
        bool, typer.Option("--debug", help="Show tracebacks. Works after any command too.")
    ] = False,
) -> None:
    """Paired image and depth frames, from folders and videos, on the GPU."""
