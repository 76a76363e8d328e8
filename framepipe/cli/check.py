"""`framepipe check`."""

from functools import partial
from typing import Annotated

import typer

from framepipe.cli import output
from framepipe.cli.options import Depth, File, Img, Json, Preset, Root, Set, config_from


def check(
    file: File = None,
    img: Img = None,
    depth: Depth = None,
    preset: Preset = None,
    root: Root = None,
    settings: Set = None,
    deep: Annotated[bool, typer.Option("--deep", help="Decode every frame, not a selection.")] = False,
    as_json: Json = False,
) -> None:
    """Find every fault in the data before a long job.

    Reports pairing, sizes, formats, depth range and holes, damaged files and each stream's decoder.
    """
    config = config_from(file, img, depth, preset, root, settings)

    from framepipe.survey import check as survey

    report = survey.check(config, deep=deep, progress=partial(output.progress, "Checking"))
    output.report(report.as_dict(), str(report), as_json=as_json)
    raise typer.Exit(max((output.exit_status(fault.error) for fault in report.faults), default=0))
