"""`framepipe doctor`."""

from dataclasses import asdict

import typer

from framepipe.cli import output
from framepipe.cli.options import Json


def doctor(as_json: Json = False) -> None:
    """Try each decoder, and say how to get the ones that are missing.

    The exit status is 1 only if a CPU decoder fails: the GPU's are for speed.
    """
    from framepipe.survey import machine

    versions, gpus, trials = machine.versions(), machine.gpus(), machine.try_decoders()
    why_no_gpu = None if gpus else machine.why_no_gpu()
    lines = [f"{name:11} {version}" for name, version in versions.items()]
    lines += [f"{f'cuda:{index}':11} {gpu}" for index, gpu in enumerate(gpus)] or [f"{'gpu':11} {why_no_gpu}"]
    lines.append("")
    for name, trial in trials.items():
        reads = trial.reads and f"{trial.reads} on the {'GPU' if trial.on_gpu else 'CPU'}"
        lines.append(f"{name:11} {'works' if trial.works else 'NO':5}  {reads}")
        lines += [f"{'':19}{line}" for line in (trial.why_not, trial.install) if line]
    decoders = {name: asdict(trial) for name, trial in trials.items()}
    result = {"versions": versions, "gpus": gpus, "why_no_gpu": why_no_gpu, "decoders": decoders}
    output.report(result, "\n".join(lines), as_json=as_json)
    if not all(trial.works or trial.on_gpu for trial in trials.values()):
        raise typer.Exit(output.FAULT)
