"""Put a run's figures into the README, its chart and docs/performance.md, and print the targets' verdicts."""

import argparse
import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import chart, tables
from benchmarks.machine import ROOT

RESULTS = ROOT / "benchmarks" / "results" / "h200.json"
PAGES = (ROOT / "README.md", ROOT / "docs" / "performance.md")
CHART = ROOT / "docs" / "speed.svg"
FIGURES: dict[str, Callable[[tables.Run], str]] = {
    "headline": tables.headline,
    "reading": partial(tables.compared, tables.READING),
    "options": tables.options,
    "jobs": partial(tables.compared, tables.JOBS),
    "models": tables.models,
    "others": tables.others,
    "machine": tables.machine,
}
PLACE = re.compile(r"(<!-- figures: (\w+) -->)(?:(?!<!--).)*(<!-- end -->)", re.DOTALL)


def fill(page: str, run: tables.Run) -> str:
    """The page with what stands between each `<!-- figures: NAME -->` and `<!-- end -->` written anew."""
    return PLACE.sub(lambda place: f"{place[1]}\n\n{FIGURES[place[2]](run)}\n\n{place[3]}", page)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    parser.add_argument("results", type=Path, nargs="?", default=RESULTS, help="a benchmark's JSON file")
    parser.add_argument("--page", type=Path, action="append", help="a Markdown file to fill; repeatable")
    parser.add_argument("--chart", type=Path, default=CHART, help="the .svg or .png file to draw")
    arguments = parser.parse_args(argv)
    pages = arguments.page or PAGES
    for path in (arguments.results, *pages):
        if not path.is_file():
            parser.error(f"{path} does not exist")
    run = json.loads(arguments.results.read_text(encoding="utf-8"))
    chart.draw(run, arguments.chart)  # first, since it refuses a run that lacks the headline's cases
    for path in pages:
        path.write_text(fill(path.read_text(encoding="utf-8"), run), encoding="utf-8", newline="\n")
    print(tables.targets(run))


if __name__ == "__main__":
    main()
