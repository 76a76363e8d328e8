"""Measure framepipe alone under several changes in turn, so that they meet the same machine."""

import argparse
import ast
import re
import shlex
import sys
from pathlib import Path
from typing import Any

from benchmarks import gpu_profile, isolate, machine, profiler, tables, workloads
from benchmarks.cases import CASES
from benchmarks.trial import Trial


def main(argv: list[str] | None = None) -> int:
    """Returns 1 if a try failed."""
    arguments = _parser().parse_args(argv)
    sizes, work = workloads.TINY if arguments.tiny else workloads.FULL, arguments.work.resolve()
    if arguments.profile:
        profiler.py_spy()
    isolate.start_server()
    workloads.build(arguments.pairs, work, sizes, [CASES[name].workload for name, *_ in arguments.tries])
    has_gpu, first_rates, failed = machine.describe(None)["hardware"]["gpu"], dict[str, float](), False
    for number, (name, settings, constants) in enumerate(arguments.tries):
        case, profile = CASES[name], arguments.profile and arguments.profile.resolve() / f"{number}-{name}"
        if profile:
            profile.mkdir(parents=True)
        device = "cuda:0" if has_gpu and not case.on_cpu else "cpu"
        timing = arguments.seconds, 1 if case.once else 3
        trial = Trial(
            work, sizes, case.workload, case.batch_size, device, *timing, settings, constants, profile
        )
        outcome = isolate.run(case.contenders["framepipe"], trial, arguments.limit)
        label = " ".join([name, *settings, *(f"{key}={value}" for key, value in constants)])
        if outcome["status"] != "ok":
            failed = True
        else:
            rate = outcome["rate"]["median"]
            label += f": {rate / first_rates.setdefault(name, rate):.0%}"
        print(f"{label}  {tables.summary(outcome)}", flush=True)
        if profile:
            print(profiler.summary(profile), gpu_profile.summary(profile), sep="\n", flush=True)
    return int(failed)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.tune", description=__doc__)
    add = parser.add_argument
    add("pairs", type=Path, help="as for the benchmark")
    add(
        "tries",
        type=_try,
        nargs="+",
        help="a case and any changes, as one argument: 'hd threads=8 framepipe.write.budget.MOST_AT_ONCE=2'."
        " A constant is named in the module that uses it. Rates are compared with the case's first",
    )
    add("--work", type=Path, required=True, help="as for the benchmark")
    add(
        "--profile",
        type=Path,
        help="a new folder for py-spy's stacks and the GPU's times, which are also summed up; it costs cores",
    )
    add("--seconds", type=float, default=0.5, help="the least that a repeat lasts (%(default)s)")
    add("--limit", type=float, default=60, help="seconds that a try has (%(default)s)")
    add("--tiny", action="store_true", help="a few small files, to try the harness")
    return parser


def _try(text: str) -> tuple[str, tuple[str, ...], tuple[tuple[str, Any], ...]]:
    """The case, its pipeline's keys, and the constants."""
    name, *changes = shlex.split(text) or [""]
    if name not in CASES:
        raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(CASES)}")
    constants = [each.partition("=") for each in changes if re.match(r"(framepipe|benchmarks)\.", each)]
    try:
        values = tuple((key, ast.literal_eval(value)) for key, _, value in constants)
    except (ValueError, SyntaxError):
        raise argparse.ArgumentTypeError(f"a constant in {text!r} is not set to a Python literal") from None
    return name, tuple(each for each in changes if each.partition("=") not in constants), values


if __name__ == "__main__":
    sys.exit(main())
