"""Draw the README's chart and fill the tables of docs/performance.md: `python -m benchmarks.report`."""

import argparse
import json
import re
from pathlib import Path

from benchmarks import chart, tables
from benchmarks.machine import ROOT

RESULTS = ROOT / "benchmarks" / "results" / "h200.json"
PAGE = ROOT / "docs" / "performance.md"
CHART = ROOT / "docs" / "speed.svg"
TABLES = {"machine": tables.machine, "targets": tables.targets, "rates": tables.rates}


def fill(page: str, run: tables.Run) -> str:
    """The page with each table written between `<!-- table: NAME -->` and `<!-- end -->`."""
    for name, table in TABLES.items():
        start, end = f"<!-- table: {name} -->", "<!-- end -->"
        found = re.search(f"{start}((?!<!-- table).)*?{end}", page, re.DOTALL)
        if not found:
            raise SystemExit(f"The page has no place for a table. Add the lines {start} and {end}.")
        page = f"{page[: found.start()]}{start}\n\n{table(run)}\n\n{end}{page[found.end() :]}"
    return page


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    parser.add_argument("results", type=Path, nargs="?", default=RESULTS, help="a benchmark's JSON file")
    parser.add_argument("--page", type=Path, default=PAGE, help="the Markdown file to fill")
    parser.add_argument("--chart", type=Path, default=CHART, help="the .svg or .png file to draw")
    arguments = parser.parse_args(argv)
    for path in (arguments.results, arguments.page):
        if not path.is_file():
            parser.error(f"{path} does not exist")
    run = json.loads(arguments.results.read_text(encoding="utf-8"))
    page = fill(arguments.page.read_text(encoding="utf-8"), run)
    chart.draw(run, arguments.chart)
    arguments.page.write_text(page, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
