"""`framepipe preset` and `framepipe schema`."""

import json
from typing import Annotated

import typer

from framepipe.cli import output
from framepipe.cli.options import Json


def preset(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Default: list them all.")] = None,
    as_json: Json = False,
) -> None:
    """List the presets, or print one's YAML to copy."""
    from framepipe.config import presets

    if name is None:
        titles = {each: presets.text(each).splitlines()[0].removeprefix("# ") for each in presets.names()}
        width = max(map(len, titles))
        text = "\n".join(f"{each:{width}}  {title}" for each, title in titles.items())
        output.report(titles, text, as_json=as_json)
    elif as_json:
        from framepipe.config.yaml_keys import parse_yaml

        output.report(parse_yaml(presets.text(name), name)[0], "", as_json=True)
    else:
        output.print_file(presets.text(name))


def schema() -> None:
    """Print the JSON Schema of a pipeline's YAML file, for editors."""
    from framepipe.config.json_schema import json_schema

    output.print_file(json.dumps(json_schema(), indent=2) + "\n")
