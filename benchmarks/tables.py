"""A run's results as Markdown."""

from collections.abc import Iterable, Sequence
from typing import Any

from benchmarks.cases import CASES, LABELS

Run = dict[str, Any]


def machine(run: Run) -> str:
    hardware, source = run["hardware"], run["source"]
    gpu = f"{hardware['gpu']}, driver {hardware['driver']}" if hardware["gpu"] else "none"
    commit = f", commit `{source['commit']}`" if source["commit"] else ""
    rows = [
        ("GPU", gpu),
        (
            "Host",
            f"{hardware['cpu']}, {hardware['cores']} cores, {hardware['memory_gb']} GB, {hardware['system']}",
        ),
        ("Libraries", ", ".join(f"{name} {version}" for name, version in run["versions"].items())),
        ("Source", f"digest `{source['digest']}`{commit}"),
    ]
    if run.get("settings"):
        rows.append(("Settings", ", ".join(f"`{setting}`" for setting in run["settings"])))
    return _table(["Measured on", run["date"]], "ll", rows)


def targets(run: Run) -> str:
    rows = []
    for target in run["targets"]:
        unit = f" {target['unit']}" if target["unit"] in ("s", "MB") else target["unit"]
        value = "" if target["value"] is None else f"{number(target['value'])}{unit}"
        goal = "" if target["goal"] is None else f"{target['relation']} {target['goal']:g}{unit}"
        verdict = "**missed**" if target["verdict"] == "missed" else target["verdict"]
        rows.append((CASES[target["case"]].title, target["what"], value, goal, verdict))
    return _table(["Case", "Figure", "Measured", "Target", "Verdict"], "llrll", rows)


def rates(run: Run) -> str:
    rows = []
    for case, outcomes in run["cases"].items():
        if case in ("first_batch", "growing_frames"):  # a wait and a peak, not rates
            continue
        for place, (who, outcome) in enumerate(outcomes.items()):
            rows.append(("" if place else CASES[case].title, LABELS[who], *_cells(outcome)))
    header = ["Case", "Loader", "Samples a second", "Cores", "Host MB", "GPU MB", "Decoders"]
    return _table(header, "llrrrrl", rows)


def rate(outcome: dict[str, Any]) -> str:
    """The median, and the range of the repeats."""
    spread = outcome["rate"]
    span = f" ({number(spread['min'])} to {number(spread['max'])})" if spread["repeats"] > 1 else ""
    return number(spread["median"]) + span


def number(value: float) -> str:
    return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f}"


def _cells(outcome: dict[str, Any]) -> tuple[str, ...]:
    if outcome["status"] != "ok":
        reason = outcome["reason"].replace("|", "/")
        return f"{outcome['status']}: {reason}", "", "", "", ""
    device = "" if outcome["device_mb"] is None else f"{outcome['device_mb']:,.0f}"
    decoders = "; ".join(f"{stream}: {_shares(counts)}" for stream, counts in outcome["decoders"].items())
    return rate(outcome), f"{outcome['cores']:.1f}", f"{outcome['host_mb']:,.0f}", device, decoders


def _shares(counts: dict[str, int]) -> str:
    if len(counts) == 1:
        return next(iter(counts))
    total = sum(counts.values())
    return ", ".join(
        f"{name} {counts[name] / total:.1%}" for name in sorted(counts, key=lambda name: -counts[name])
    )


def _table(header: Sequence[str], alignment: str, rows: Iterable[Sequence[str]]) -> str:
    rule = ["---:" if side == "r" else "---" for side in alignment]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
