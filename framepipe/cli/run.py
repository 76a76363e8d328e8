"""`framepipe run`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from framepipe.cli import output
from framepipe.cli.options import Depth, File, Img, Json, Preset, Root, Set, config_from
from framepipe.wording import counted

if TYPE_CHECKING:
    from framepipe.config.schema import Config
    from framepipe.run import Report

LOCAL = "local"
Resume = Annotated[bool, typer.Option("--resume", help="Finish a run that was stopped.")]
StartAgain = Annotated[bool, typer.Option("--overwrite", help="Start again, replacing earlier output.")]


class RunCommand(TyperCommand):
    """Gives a bare `--ray` its value, since typer has no option whose value may be left out."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words = []
        for word, following in zip(args, [*args[1:], "-"], strict=False):
            bare = following.startswith("-") or following.lower().endswith((".yaml", ".yml"))
            words.append(f"--ray={LOCAL}" if word == "--ray" and bare else word)
        return super().parse_args(ctx, words)


def run(
    file: File = None,
    img: Img = None,
    depth: Depth = None,
    preset: Preset = None,
    root: Root = None,
    settings: Set = None,
    resume: Resume = False,
    overwrite: StartAgain = False,
    ray: Annotated[
        str | None,
        typer.Option(
            "--ray", metavar="[ADDRESS]", help="Share the work on a Ray cluster, or on a local Ray."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Stream every batch through `process`, and write `output`.

    With neither, decode everything and report the rate. A pipeline with `process` runs the Python code
    that it names. Under torchrun, the ranks share the work.
    """
    config = config_from(file, img, depth, preset, root, settings)

    from framepipe.schedule.ranks import launched_rank

    report = run_with_progress(config, resume=resume, overwrite=overwrite, ray=ray == LOCAL or ray or False)
    if launched_rank().rank == 0:
        rate = report.samples / report.seconds
        output.report({**asdict(report), "samples_per_second": rate}, report_text(report), as_json=as_json)


def run_with_progress(config: "Config", **how: Any) -> "Report":
    from framepipe.run import run as run_job

    try:
        return run_job(
            config, progress=lambda total, done: output.progress("Running", total, done=done), **how
        )
    except KeyboardInterrupt:
        if config.output:
            output.note("Stopped. Finished work is kept: run again with --resume.")
        raise


def report_text(report: "Report") -> str:
    lines = []
    if report.already_done:
        lines.append(f"{report.already_done:,} samples were done already.")
    if report.device:
        lines.append(
            f"{counted(report.samples, 'sample')} in {report.seconds:.1f} s on {report.device}:"
            f" {report.samples / report.seconds:,.1f} a second"
        )
    for name, shape in report.shapes.items():
        decoders = ", ".join(
            f"{decoder} ({frames:,})" for decoder, frames in report.decoders.get(name, {}).items()
        )
        lines.append(f"  {name}: {shape}" + (f", decoded by {decoders}" if decoders else ""))
    if report.skipped:
        lines.append(
            f"Skipped {counted(len(report.skipped), 'sample')}, the first of them {report.skipped[0]['file']}"
        )
    for name, written in report.outputs.items():
        files = "" if written["files"] == 1 else f" ({written['files']:,} files)"
        lines.append(f"Wrote {name} to {written['path']}{files}")
    return "\n".join(lines)
