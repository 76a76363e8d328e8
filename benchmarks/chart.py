"""The README's chart: a panel of bars for each headline case."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.cases import LABELS
from benchmarks.tables import PEERS_IN, Run, has_rate, median, peer_rates, times

PANELS = {
    "png": "Reading 640x480 PNG + depth",
    "hd": "Reading 1080p PNG + depth",
    "jpeg": "Reading 640x480 JPEG + depth",
    "video": "Reading one 1080p H.264 file",
    "to_png": "A whole job: 1080p PNG to PNG",
    "stereo": "A whole job: 1080p PNG to 3D video",
}
IN_1_GB = {plain: small for small, plain in PEERS_IN.items()}
CASES = (*PANELS, *PEERS_IN)
# The background is left clear, so each colour is a middle tone that reads on white and on black.
INK, OURS, PEERS = "#757d87", "#2f7ded", "#9aa2ac"


def draw(run: Run, path: Path) -> None:
    if absent := [case for case in CASES if not (has_rate(run, case) and peer_rates(run, case))]:
        raise SystemExit(f"The chart needs results of framepipe and a peer for {', '.join(absent)}.")
    bars = [_bars(run, case) for case in PANELS]
    counts = [len(ours) + len(peers) for ours, peers in bars]
    heights = list(map(max, counts[::2], counts[1::2]))
    # A fixed salt and no date make the same results give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "framepipe", "font.size": 11, "text.color": INK}):
        figure = Figure(figsize=(11, 1.5 + 0.27 * sum(heights)), layout="constrained")
        grid = figure.add_gridspec(len(heights), 2, height_ratios=heights, hspace=0.08, wspace=0.04)
        for place, title in enumerate(PANELS.values()):
            _panel(figure.add_subplot(grid[place]), title, *bars[place], heights[place // 2])
        hardware = run["hardware"]
        where = f"{hardware['gpu'] or 'no GPU'}, {hardware['cores']} cores"
        caption = f"Samples a second, from the page cache, and the ratio to the fastest other ({where})"
        figure.supxlabel(caption, fontsize=10)
        figure.savefig(path, transparent=True, dpi=150, metadata={"Date": None})


def _bars(run: Run, case: str) -> tuple[dict[str, float], dict[str, float]]:
    """framepipe's rates and its peers', by label."""
    ours = {"framepipe": median(run, case)}
    if case in IN_1_GB:
        ours["in 1 GB of the GPU"] = median(run, IN_1_GB[case])
    return ours, {LABELS[who]: rate for who, rate in peer_rates(run, case).items()}


def _panel(axes: Axes, title: str, ours: dict[str, float], peers: dict[str, float], rows: int) -> None:
    rates, best_peer = ours | peers, max(peers.values())
    colours = [OURS] * len(ours) + [PEERS] * len(peers)
    bars = axes.barh(list(rates), list(rates.values()), height=0.68, color=colours)
    texts = [f"{rate:,.0f}  ({times(rate / best_peer)}x)" for rate in ours.values()]
    figures = axes.bar_label(bars, texts + [f"{rate:,.0f}" for rate in peers.values()], padding=5)
    axes.set(xlim=(0, 1.6 * max(rates.values())), ylim=(rows - 0.5, -0.5), xticks=[], frame_on=False)
    axes.set_title(title, loc="left", fontweight="bold", fontsize=11, color=INK)
    axes.tick_params(length=0, pad=6, labelcolor=INK)
    for text in (*figures[: len(ours)], *axes.get_yticklabels()[: len(ours)]):
        text.set(color=OURS, fontweight="bold")
