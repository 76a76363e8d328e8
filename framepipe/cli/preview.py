"""`framepipe preview`."""

import os
from dataclasses import asdict
from functools import partial
from typing import Annotated

import typer

from framepipe.cli import output
from framepipe.cli.options import (
    Depth,
    File,
    Img,
    Json,
    Overwrite,
    Preset,
    Root,
    Set,
    check_free,
    config_from,
)
from framepipe.wording import counted


def preview(
    path: Annotated[
        str,
        typer.Option(
            "--output", "-o", metavar="FILE", help="A .png or .jpg sheet, or an .mp4, .mov or .mkv video."
        ),
    ],
    file: File = None,
    img: Img = None,
    depth: Depth = None,
    preset: Preset = None,
    root: Root = None,
    settings: Set = None,
    samples: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="How many to show, evenly spaced. Default: 12, or all in a video."
        ),
    ] = None,
    near: Annotated[
        float | None, typer.Option(metavar="DEPTH", help="The depth that is red. Default: measured.")
    ] = None,
    far: Annotated[
        float | None, typer.Option(metavar="DEPTH", help="The depth that is dark blue. Default: measured.")
    ] = None,
    relative: Annotated[bool, typer.Option("--relative", help="Larger values are nearer.")] = False,
    overlay: Annotated[
        bool, typer.Option("--overlay", help="Lay depth over colour, which shows a wrong calibration.")
    ] = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Draw colour beside coloured depth, as a contact sheet or a video."""
    config = config_from(file, img, depth, preset, root, settings)
    check_free(path, overwrite)

    from framepipe.process.colormap import Colorize
    from framepipe.survey import preview as survey

    result = survey.preview(
        config,
        os.path.expanduser(path),
        Colorize(near=near, far=far, relative=relative or None),
        samples=samples,
        overlay=overlay,
        overwrite=overwrite,
        progress=partial(output.progress, "Drawing"),
    )
    output.report(asdict(result), f"Wrote {counted(result.samples, 'sample')} to {path}", as_json=as_json)
