"""A run's results as Markdown."""

import json
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from benchmarks.cases import CASES, LABELS

Run = dict[str, Any]

PEERS_IN = {"png_1gb": "png", "hd_1gb": "hd"}
"""The cases that take their peers from another."""
READING = (
    *("png", "png_1gb", "hd", "hd_1gb", "hd_batch_1", "jpeg", "hd_jpeg", "npy", "exr", "npz", "tar"),
    *("resized_crop", "mix", "video", "video_depth_video", "video_depth_png", "windows", "resident"),
    *("cpu_png", "cpu_jpeg"),
)
JOBS = ("to_png", "to_depth_png", "video_to_png", "to_jpeg", "stereo", "cpu_to_png")
OPTIONS = (
    *("png", "png_batch_1", "four_cores", "png_no_io_uring", "tenfold", "iw3", "zip", "transforms", "lenses"),
    "cache",
)
MODELS = dict.fromkeys(("resnet18", "resnet18_1gb", "slow_model", "prefetch"), "step_alone_rate") | {
    "depth_model": "model_alone_rate"
}
"""By case, the figure that is its rate with no loading."""
OTHERS = (
    *(("first_batch", ""), ("growing_frames", ""), ("many_epochs", ""), ("s3", ""), ("jpeg", "share")),
    *(("video", "share"), ("stereo", "share"), ("stereo_alone", ""), ("stereo_shot", "")),
    *(("to_stereo_png", ""), ("to_png", "size"), ("to_depth_png", "size"), ("cpu_to_png", "size")),
    ("prefetch", ""),
)
"""Cases, each with a word that picks among the figures that `targets.py` works out for it."""
_USED = ("Cores", "Host MB", "GPU MB")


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
        goal = "" if target["goal"] is None else f"{target['relation']} {target['goal']:g}{_unit(target)}"
        verdict = "**missed**" if target["verdict"] == "missed" else target["verdict"]
        rows.append((CASES[target["case"]].title, target["what"], _value(target), goal, verdict))
    return _table(["Case", "Figure", "Measured", "Target", "Verdict"], "llrll", rows)


def headline(run: Run) -> str:
    """The README's figures, with what they need."""

    def ratio(case: str) -> str:
        return times(median(run, case) / max(peer_rates(run, case).values()))

    def gpu_gb(case: str) -> str:
        figures = run["cases"][case]["framepipe"]["figures"]
        return f"{round((figures['device_peak_mb'] - figures['device_before_mb']) / 1000, 1):g} GB"

    hardware = run["hardware"]
    text = f"""On one {hardware["gpu"]}, against the fastest other loader, framepipe reads PNG pairs
        **{ratio("png")} times as fast**, JPEG with PNG depth {ratio("jpeg")} times, and one H.264 file
        {ratio("video")} times. That needs the files in the page cache: from a disk, the rate is the disk's.
        It takes {gpu_gb("png")} of GPU memory for PNG and {gpu_gb("video")} for video;
        in {gpu_gb("png_1gb")}, PNG is {ratio("png_1gb")} times as fast.
        And this host's {hardware["cores"]} cores are slow, giving a
        tuned DataLoader {median(run, "png", "dataloader") / hardware["cores"]:.0f} pairs a second each:
        expect smaller ratios on faster ones."""
    return textwrap.fill(" ".join(text.split()), 120)


def compared(cases: Sequence[str], run: Run) -> str:
    """Each case beside its fastest peer, and beside any other that beats framepipe."""
    rows = []
    for case in _measured(run, cases):
        ours, home = run["cases"][case]["framepipe"], PEERS_IN.get(case, case)
        for place, (who, theirs) in enumerate(peer_rates(run, case).items()):
            ratio, peer = median(run, case) / theirs, run["cases"][home][who]
            if place and ratio >= 1:
                break
            rows.append(
                (
                    "" if place else CASES[case].title,
                    "" if place else _with_spread(ours),
                    f"{LABELS[who]}: {_with_spread(peer)}",
                    f"{times(ratio)}x" if ratio >= 1 else f"**{times(ratio)}x, slower**",
                    *(f"{mine} / {its}" for mine, its in zip(_used(ours), _used(peer), strict=True)),
                )
            )
    header = ["Case", "framepipe", "Fastest other", "Ratio", *_USED]
    return _table(header, "lrlrrrr", rows)


def options(run: Run) -> str:
    rows = []
    for case in _measured(run, OPTIONS):
        outcome = run["cases"][case]["framepipe"]
        title = CASES[case].title.removeprefix(CASES["png"].title).lstrip(", ") or "plain"
        share = f"{median(run, case) / median(run, 'png'):.0%}"
        rows.append((title, _with_spread(outcome), share, *_used(outcome)))
    return _table([CASES["png"].title, "framepipe", "Of the plain rate", *_USED], "lrrrrr", rows)


def models(run: Run) -> str:
    rows = []
    for case in _measured(run, MODELS):
        outcome = run["cases"][case]["framepipe"]
        alone = outcome["figures"][MODELS[case]]
        share = f"{median(run, case) / alone:.0%}"
        rows.append((CASES[case].title, _with_spread(outcome), number(alone), share, _used(outcome)[-1]))
    return _table(["Case", "With framepipe", "The model alone", "Share", "GPU MB in all"], "lrrrr", rows)


def others(run: Run) -> str:
    rows = [
        (CASES[target["case"]].title, target["what"], _value(target))
        for case, word in OTHERS
        for target in run["targets"]
        if target["case"] == case and word in target["what"]
    ]
    return _table(["Case", "Figure", "Measured"], "llr", rows)


def median(run: Run, case: str, who: str = "framepipe") -> float:
    return float(run["cases"][case][who]["rate"]["median"])


def peer_rates(run: Run, case: str) -> dict[str, float]:
    """From the fastest down."""
    outcomes = run["cases"].get(PEERS_IN.get(case, case), {})
    peers = [who for who in outcomes if who not in ("framepipe", "ceiling") and "rate" in outcomes[who]]
    return dict(sorted(((who, outcomes[who]["rate"]["median"]) for who in peers), key=lambda peer: -peer[1]))


def has_rate(run: Run, case: str) -> bool:
    return "rate" in run["cases"].get(case, {}).get("framepipe", {})


def rate(outcome: dict[str, Any]) -> str:
    """The median, and the range of the repeats."""
    spread = outcome["rate"]
    span = f" ({number(spread['min'])} to {number(spread['max'])})" if spread["repeats"] > 1 else ""
    return number(spread["median"]) + span


def times(ratio: float) -> str:
    return f"{ratio:.0f}" if ratio >= 10 else f"{ratio:.2g}"


def number(value: float) -> str:
    return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f}"


def _measured(run: Run, cases: Iterable[str]) -> list[str]:
    return [case for case in cases if has_rate(run, case)]


def _with_spread(outcome: dict[str, Any]) -> str:
    """The median, and how far from it the furthest repeat lies."""
    middle, low, high, repeats = (outcome["rate"][key] for key in ("median", "min", "max", "repeats"))
    return number(middle) + (f" ±{max(high - middle, middle - low) / middle:.0%}" if repeats > 1 else "")


def _used(outcome: dict[str, Any]) -> tuple[str, str, str]:
    return f"{outcome['cores']:.1f}", f"{outcome['host_mb']:,.0f}", f"{outcome['device_mb'] or 0:,.0f}"


def _unit(target: dict[str, Any]) -> str:
    return f" {target['unit']}" if target["unit"] in ("s", "MB") else str(target["unit"])


def _value(target: dict[str, Any]) -> str:
    return "" if target["value"] is None else number(target["value"]) + _unit(target)


def _table(header: Sequence[str], alignment: str, rows: Iterable[Sequence[str]]) -> str:
    rule = ["---:" if side == "r" else "---" for side in alignment]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def summary(outcome: dict[str, Any]) -> str:
    if outcome["status"] != "ok":
        return f"{outcome['status']}: {outcome['reason']}"
    used = f"{rate(outcome)} samples/s, {outcome['cores']:.1f} cores, {outcome['host_mb']:,.0f} MB"
    used += f", {outcome['device_mb']:,.0f} MB on the GPU" if outcome["device_mb"] else ""
    return "  ".join([used, *(str(rounded(outcome[key])) for key in ("decoders", "figures") if outcome[key])])


def rounded(value: Any) -> Any:
    return json.loads(json.dumps(value), parse_float=lambda text: round(float(text), 3))
