"""`framepipe doctor`."""

from dataclasses import asdict

import typer

from framepipe.cli import output
from framepipe.cli.options import Json


def doctor(as_json: Json = False) -> None:
    """Try each decoder, and say how to get the ones that are missing.

    The exit status is 1 only if a CPU decoder fails: the GPU's are for speed, and extras are optional.
    """
    from framepipe import extras
    from framepipe.survey import machine
    from framepipe.write.trial import TRIAL_SIZE
    from framepipe.write.video import why_no_nvenc

    versions, gpus, trials = machine.versions(), machine.gpus(), machine.try_decoders()
    why_no_gpu = None if gpus else machine.why_no_gpu()
    lines = [f"{name:11} {version}" for name, version in versions.items()]
    lines += [f"{f'cuda:{index}':11} {gpu}" for index, gpu in enumerate(gpus)] or [f"{'gpu':11} {why_no_gpu}"]
    lines.append("")
    for name, trial in trials.items():
        reads = trial.reads and f"{trial.reads} on the {'GPU' if trial.on_gpu else 'CPU'}"
        lines.append(f"{name:11} {'works' if trial.works else 'NO':5}  {reads}")
        lines += [f"{'':19}{line}" for line in (trial.why_not, trial.install) if line]
    no_nvenc = why_no_nvenc(False, None, None, *TRIAL_SIZE)
    lines.append(f"{'nvenc':11} {'NO' if no_nvenc else 'works':5}  writes video on the GPU")
    lines += [f"{'':19}Not usable: {no_nvenc}."] * bool(no_nvenc)
    lines.append("")
    missing = {name: extras.install_command(name) for name in extras.EXTRAS if not extras.is_installed(name)}
    for name, (reads, _) in extras.EXTRAS.items():
        lines.append(f"{f'[{name}]':11} {'NO' if name in missing else 'yes':5}  the extra for {reads}")
        lines += [f"{'':19}{missing[name]}"] if name in missing else []
    decoders = {name: asdict(trial) for name, trial in trials.items()}
    result = {"versions": versions, "gpus": gpus, "why_no_gpu": why_no_gpu, "decoders": decoders}
    result |= {"encoders": {"nvenc": {"works": not no_nvenc, "why_not": no_nvenc}}}
    output.report(result | {"missing_extras": missing}, "\n".join(lines), as_json=as_json)
    if not all(trial.works or trial.on_gpu or name in missing for name, trial in trials.items()):
        raise typer.Exit(output.FAULT)
