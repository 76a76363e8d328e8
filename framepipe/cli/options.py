"""The options that every command that reads data shares, and the `Config` that they describe."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from framepipe.errors import ConfigError

if TYPE_CHECKING:
    from framepipe.config.schema import Config

File = Annotated[
    str | None, typer.Argument(metavar="[FILE]", help="A pipeline's YAML file.", show_default=False)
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
    from framepipe.config.load import load_config

    flags = {"img": img, "depth": depth, "preset": preset, "root": root}
    overrides: dict[str, Any] = {key: value for key, value in flags.items() if value is not None}
    for setting in settings or ():
        _assign(overrides, setting)
    if file is None and not overrides:
        raise ConfigError(
            "No pipeline was given.",
            "Name a YAML file (`framepipe init FOLDER -o FILE` writes one), or give --img or --preset.",
        )
    return load_config(file, overrides)


def _assign(overrides: dict[str, Any], setting: str) -> None:
    dotted, equals, text = setting.partition("=")
    *parents, last = keys = dotted.strip().split(".")
    if not equals or not all(keys):
        raise ConfigError(
            f"--set {setting!r} is not KEY=VALUE.", "For example: --set depth.units_per_meter=1000"
        )
    for key in parents:
        held = overrides.get(key)
        if not isinstance(held, dict):
            overrides[key] = {} if held is None else {"path": held}
        overrides = overrides[key]
    overrides[last] = _value(text)


def _value(text: str) -> Any:
    import yaml

    if text[:1] + text[-1:] in ("[]", "{}") or text in ("null", "true", "false"):
        return yaml.safe_load(text)
    for number in (int, float):
        try:
            if str(number(text)) == text:
                return number(text)
        except ValueError:
            pass
    return text
