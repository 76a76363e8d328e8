"""`framepipe init`."""

import os
import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from framepipe.cli import output
from framepipe.cli.options import Json, Overwrite, check_free
from framepipe.errors import ConfigError
from framepipe.wording import counted

if TYPE_CHECKING:
    from framepipe.survey.draft import Draft

_MAX_WARNINGS = 5


def init(
    folder: Annotated[
        str, typer.Argument(metavar="FOLDER", help="The folder that holds the data, or one clip.")
    ],
    path: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="The .yaml file. Default: print it.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Look at a folder or a clip, and write a commented YAML file for it."""
    target = os.path.abspath(os.path.expanduser(path or "printed.yaml"))
    if not target.lower().endswith((".yaml", ".yml")):
        raise ConfigError(f"'{path}' does not end in .yaml or .yml.", "Try -o pipeline.yaml")
    if path:
        check_free(path, overwrite)

    from framepipe.survey.draft import draft_pipeline

    with output.only_the_result_on_stdout():
        draft = draft_pipeline(folder, os.path.dirname(target))
    if path:
        _write(target, draft.text)
    if path or as_json:
        output.report({"path": path, **asdict(draft)}, _summary(draft, path or ""), as_json=as_json)
    else:
        output.print_file(draft.text)
    for warning in draft.warnings[:_MAX_WARNINGS]:
        output.note(f"Warning: {warning}")
    for fault in draft.faults:
        output.note(f"Warning: the pipeline does not run yet. {fault}")


def _write(path: str, text: str) -> None:
    from framepipe.write.atomic import draft

    with draft(path, os.path.dirname(path)) as name:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")


def _summary(draft: "Draft", path: str) -> str:
    layout = f", laid out like the {draft.preset} preset" if draft.preset else ""
    sequences = f" in {draft.sequences:,} sequences" if draft.sequences > 1 else ""
    lines = [f"Wrote {path}: {counted(draft.samples, 'sample')}{sequences}{layout}."]
    if draft.unknown:
        lines.append("For you to fill in:")
        lines += [
            textwrap.fill(f"{key}: {why}", 100, initial_indent="  ", subsequent_indent="    ")
            for key, why in draft.unknown.items()
        ]
    typed = f'"{path}"' if " " in path else path
    return "\n".join([*lines, f"Next: framepipe check {typed}"])
