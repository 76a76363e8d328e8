"""The README's chart: a panel of bars for each headline case."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.cases import LABELS
from benchmarks.tables import Run

PANELS = {
    "png": "640x480 PNG + depth",
    "hd": "1080p PNG + depth",
    "jpeg": "640x480 JPEG + depth",
    "video": "1080p H.264, one file",
}
# The background is left clear, so each colour is a middle tone that reads on white and on black.
INK, OURS, PEERS = "#757d87", "#2f7ded", "#9aa2ac"


def draw(run: Run, path: Path) -> None:
    rates = {case: _rates(run, case) for case in PANELS}
    if absent := [case for case, bars in rates.items() if "framepipe" not in bars or len(bars) < 2]:
        raise SystemExit(f"The chart needs results of framepipe and a peer for {', '.join(absent)}.")
    heights = [max(len(rates[case]) for case in row) for row in (("png", "hd"), ("jpeg", "video"))]
    # A fixed salt and no date make the same results give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "framepipe", "font.size": 11, "text.color": INK}):
        figure = Figure(figsize=(10, 1.3 + 0.32 * sum(heights)), layout="constrained")
        grid = figure.add_gridspec(2, 2, height_ratios=heights, hspace=0.08, wspace=0.04)
        for place, (case, title) in enumerate(PANELS.items()):
            _panel(figure.add_subplot(grid[place]), title, rates[case], heights[place // 2])
        hardware = run["hardware"]
        where = f"{hardware['gpu'] or 'no GPU'}, {hardware['cores']} cores"
        figure.supxlabel(f"Samples a second, from files to batches ({where})", fontsize=10)
        figure.savefig(path, transparent=True, dpi=150, metadata={"Date": None})


def _rates(run: Run, case: str) -> dict[str, float]:
    """framepipe first, then its peers from the fastest down."""
    outcomes = run["cases"].get(case, {})
    rates = {who: result["rate"]["median"] for who, result in outcomes.items() if "rate" in result}
    rates.pop("ceiling", None)
    return dict(sorted(rates.items(), key=lambda item: (item[0] != "framepipe", -item[1])))


def _panel(axes: Axes, title: str, rates: dict[str, float], rows: int) -> None:
    ours, best_peer, *_ = rates.values()
    colours = [OURS] + [PEERS] * (len(rates) - 1)
    bars = axes.barh([LABELS[who] for who in rates], list(rates.values()), height=0.68, color=colours)
    texts = [f"{rate:,.0f}" for rate in rates.values()]
    texts[0] += f"  ({ours / best_peer:.1f}x)"
    axes.bar_label(bars, texts, padding=5)[0].set(color=OURS, fontweight="bold")
    axes.set(xlim=(0, 1.7 * max(ours, best_peer)), ylim=(rows - 0.5, -0.5), xticks=[], frame_on=False)
    axes.set_title(title, loc="left", fontweight="bold", fontsize=11, color=INK)
    axes.tick_params(length=0, pad=6, labelcolor=INK)
    axes.get_yticklabels()[0].set(color=OURS, fontweight="bold")
