"""Measure framepipe beside each installed peer, and judge the targets."""

import argparse
import json
import sys
import time
from collections.abc import Callable, Collection
from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import Any

from benchmarks import isolate, machine, tables, workloads
from benchmarks.cases import CASES, LABELS
from benchmarks.targets import Cases, judge
from benchmarks.trial import Trial


def main(argv: list[str] | None = None) -> int:
    """Returns 1 if a contender failed. A missed target or a peer that is not installed is no failure."""
    arguments = _parser().parse_args(argv)
    start = time.perf_counter()
    sizes = workloads.TINY if arguments.tiny else workloads.FULL
    work = arguments.work.resolve()
    isolate.start_server()
    workloads.build(arguments.pairs, work, sizes, [CASES[name].workload for name in arguments.only])
    build_s = round(time.perf_counter() - start)

    cases: Cases = {}
    run: dict[str, Any] = {"version": 1, "date": date.today().isoformat()}
    run |= {**machine.describe(arguments.commit), "settings": arguments.set, "seconds": arguments.seconds}
    run |= {"sizes": asdict(sizes), "build_s": build_s, "cases": cases}
    for name in arguments.only:
        case = CASES[name]
        device = "cuda:0" if run["hardware"]["gpu"] and not case.on_cpu else "cpu"
        repeats, settings = 1 if case.once else arguments.repeats, tuple(arguments.set)
        trial = Trial(
            work, sizes, case.workload, case.batch_size, device, arguments.seconds, repeats, settings
        )
        for who, contender in case.contenders.items():
            if who not in arguments.contenders:
                continue
            if contender.gpu_only and device == "cpu":
                outcome = {"status": "missing", "reason": "needs an NVIDIA GPU", "wall_s": 0.0}
            else:
                outcome = isolate.run(contender, trial, arguments.limit)
            cases.setdefault(name, {})[who] = tables.rounded(outcome)
            print(
                f"{name:18} {who:15} {outcome['wall_s']:4.1f} s  {tables.summary(outcome)}", file=sys.stderr
            )
            run |= {"targets": tables.rounded(judge(cases)), "wall_s": round(time.perf_counter() - start)}
            _save(run, arguments.out)
    if not cases:
        raise SystemExit("None of those contenders runs in those cases.")
    print(tables.targets(run))
    return int(any(outcome["status"] == "failed" for case in cases.values() for outcome in case.values()))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("pairs", type=Path, help="a folder with rgb/*.png and 16-bit depth/*.png, 640x480")
    add("--work", type=Path, required=True, help="where the workloads are built and kept; takes up to 18 GB")
    add("--out", type=Path, required=True, help="the JSON file to write")
    add("--only", type=_names(CASES), default=list(CASES), help=f"some of: {', '.join(CASES)}")
    add("--contenders", type=_names(LABELS), default=list(LABELS), help=f"some of: {', '.join(LABELS)}")
    add("--seconds", type=_positive(float), default=0.5, help="the least that a repeat lasts (%(default)s)")
    add("--repeats", type=_positive(int), default=3, help="repeats a contender (%(default)s)")
    add("--limit", type=_positive(float), default=180, help="seconds that a contender has (%(default)s)")
    add(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="a key for every Pipeline; repeatable"
    )
    add("--commit", help="the commit to record, for a copy of the source whose .git is absent or stale")
    add("--tiny", action="store_true", help="a few small files, to try the harness")
    return parser


def _names(known: Collection[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        chosen = [name.strip() for name in text.split(",")]
        if unknown := [name for name in chosen if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return chosen

    return names


def _positive(kind: type[float] | type[int]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not kind(text) > 0:
            raise argparse.ArgumentTypeError(f"{text} is not above 0")
        return kind(text)

    return number


def _save(run: dict[str, Any], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.draft")
    draft.write_text(json.dumps(run, indent=1) + "\n", encoding="utf-8")
    draft.replace(path)


if __name__ == "__main__":
    sys.exit(main())
