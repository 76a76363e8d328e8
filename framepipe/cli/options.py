"""The options that every command that reads data shares, and the `Config` that they describe."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from framepipe.errors import ConfigError, OutputError

if TYPE_CHECKING:
    from framepipe.config.schema import Config

File = Annotated[
    str | None, typer.Argument(metavar="FILE", help="A pipeline's YAML file.", show_default=False)
]
Img = Annotated[
    str | None,
    typer.Option("--img", metavar="PATH", help="The colour frames: a folder, glob, video or stack."),
]
Depth = Annotated[str | None, typer.Option("--depth", metavar="PATH", help="The depth frames, likewise.")]
Preset = Annotated[
    str | None, typer.Option("--preset", metavar="NAME", help="A known layout: see `framepipe preset`.")
]
Root = Annotated[
    str | None,
    typer.Option("--root", metavar="PATH", help="The folder that the inputs are in, or a glob of them."),
]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Any key, as in depth.units_per_meter=1000. Repeatable."),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def config_from(
    file: str | None,
    img: str | None,
    depth: str | None,
    preset: str | None,
    root: str | None,
    settings: list[str] | None,
) -> "Config":
    """The pipeline that a file and the flags describe. Flags override the file, and `--set` comes last."""
    from framepipe.config.load import load_config, parse_settings

    flags = {"img": img, "depth": depth, "preset": preset, "root": root}
    overrides = parse_settings(settings or ())
    for key, value in flags.items():
        if value is not None and isinstance(overrides.get(key), dict):
            overrides[key] = {"path": value, **overrides[key]}
        elif value is not None:
            overrides.setdefault(key, value)
    if file is None and not overrides:
        raise ConfigError(
            "No pipeline was given.",
            "Name a YAML file (`framepipe init FOLDER -o FILE` writes one), or give --img or --preset.",
        )
    return load_config(file, overrides)


def check_free(path: str, overwrite: bool) -> None:
    """Refuse, before any work, to replace a file unasked."""
    from framepipe.config.output import refuse_url

    refuse_url(path)
    if os.path.lexists(os.path.expanduser(path)) and not overwrite:
        raise OutputError(f"'{path}' exists already.", "Choose another name, or replace it with --overwrite.")
