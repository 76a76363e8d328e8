"""The targets, and how a run's results are judged against them."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from benchmarks.cases import CASES, GROWING_LIMIT_MB

Cases = dict[str, dict[str, dict[str, Any]]]  # outcomes, by case and contender
_RELATIONS = {"at least": operator.ge, "over": operator.gt, "at most": operator.le, "under": operator.lt}
NOISE = 0.05  # how far "the same" may differ between two processes
FLAT_MB = 20
DALI_MB, DEFAULT_MB = 1000, 4000
GROWING_MB = 2 * GROWING_LIMIT_MB  # the limit, and as much again for the batches that the loop holds


class Results:
    """Reads a run's figures, and notes the peers that it wanted but that have no result."""

    def __init__(self, cases: Cases) -> None:
        self.cases = cases
        self.absent: list[str] = []

    def rate(self, case: str, contender: str = "framepipe") -> float:
        return float(self.cases[case][contender]["rate"]["median"])

    def figure(self, case: str, name: str, contender: str = "framepipe") -> float:
        outcome = self.cases[case][contender]
        return float({**outcome, **outcome["figures"]}[name] or 0)

    def best_peer(self, case: str) -> float:
        peers = [name for name in CASES[case].contenders if name not in ("framepipe", "ceiling")]
        ran = [name for name in peers if "rate" in self.cases[case].get(name, {})]
        self.absent += [name for name in peers if name not in ran]
        if not ran:
            raise KeyError(case)
        return max(self.rate(case, name) for name in ran)


@dataclass(frozen=True)
class Target:
    case: str
    what: str
    value: Callable[[Results], float]
    unit: str
    goal: float | None  # None: reported, not judged
    relation: str = "at least"


def _speed(case: str, goal: float | None, peer: str = "the best peer", peers_in: str | None = None) -> Target:
    return Target(
        case, f"rate over {peer}", lambda r: r.rate(case) / r.best_peer(peers_in or case), "x", goal
    )


def _share(case: str, what: str, whole: Callable[[Results], float], goal: float | None) -> Target:
    return Target(case, f"share of {what}", lambda r: 100 * r.rate(case) / whole(r), "%", goal)


def _training(case: str, goal: float) -> Target:
    return _share(case, "the rate with no loading", lambda r: r.figure(case, "step_alone_rate"), goal)


def _under(case: str, what: str, figure: str, goal: float, unit: str) -> Target:
    return Target(case, what, lambda r: r.figure(case, figure), unit, goal, "under")


def _device_peak(case: str) -> Target:
    return Target(
        case, "peak of GPU memory", lambda r: r.figure(case, "device_peak_mb"), "MB", DEFAULT_MB, "at most"
    )


def _device_growth(case: str, what: str, goal: float) -> Target:
    def growth(r: Results) -> float:
        return r.figure(case, "device_peak_mb") - r.figure(case, "device_before_mb")

    return Target(case, what, growth, "MB", goal, "at most")


def _in_dalis_memory(case: str, plain: str, goal: float) -> list[Target]:
    memory = _device_growth(case, "peak of GPU memory, over an idle process", DALI_MB)
    return [_speed(case, goal, peers_in=plain), memory]


def _on_host(case: str, goal: float) -> list[Target]:
    def memory(r: Results) -> float:
        return 100 * r.figure(case, "host_mb") / r.figure(case, "host_mb", "dataloader")

    speed = _speed(case, goal, "the tuned DataLoader")
    return [speed, Target(case, "share of the DataLoader's memory", memory, "%", 100, "under")]


def _over_opencv(case: str, goal: float) -> Target:
    return Target(
        case, "rate over OpenCV's encoder alone", lambda r: r.rate(case) / r.rate(case, "opencv"), "x", goal
    )


def _file_size(case: str) -> Target:
    def share(r: Results) -> float:
        return r.figure(case, "size_percent")

    return Target(case, "share of the size of OpenCV's files", share, "%", 105, "at most")


def _tenfold_memory(r: Results) -> float:
    def used(case: str) -> float:
        return r.figure(case, "host_mb") + r.figure(case, "device_mb") - r.figure(case, "catalog_mb")

    return 100 * used("tenfold") / used("png")


def _hidden_share(r: Results) -> float:
    step, plain = (1 / r.figure("prefetch", name) for name in ("step_alone_rate", "plain_copy_rate"))
    return 100 * (plain - 1 / r.rate("prefetch")) / (plain - step)


def _second_epoch(r: Results) -> float:
    return r.figure("cache", "second_epoch_rate") / r.figure("cache", "first_epoch_rate")


TARGETS = [
    _speed("png", 50),
    _device_peak("png"),
    *_in_dalis_memory("png_1gb", "png", 15),
    _share("png_no_io_uring", "the plain rate", lambda r: r.rate("png"), 100 * (1 - NOISE)),
    _speed("png_batch_1", 12, peers_in="png"),
    _share("iw3", "the plain rate", lambda r: r.rate("png"), 90),
    _speed("npy", 15, "the tuned DataLoader"),
    _speed("exr", 5, "the tuned DataLoader"),
    _speed("npz", 5, "the tuned DataLoader"),
    _speed("jpeg", None),
    _share("jpeg", "the rate of the JPEG engines alone", lambda r: r.rate("jpeg", "ceiling"), 90),
    _speed("hd_jpeg", 3, "decoding on the host"),
    _speed("hd", 55),
    _device_peak("hd"),
    *_in_dalis_memory("hd_1gb", "hd", 10),
    _device_growth("growing_frames", "growth of GPU memory", GROWING_MB),
    _under("growing_frames", "growth of host memory", "host_growth_mb", GROWING_MB, "MB"),
    _speed("hd_batch_1", 50, "the usual script"),
    _speed("video", None, "the best single decoder"),
    _share("video", "the ceiling of 7 decoders", lambda r: r.rate("video", "ceiling"), 93),
    _speed("video_depth_video", 2.5, "a decoder a file"),
    _speed("video_depth_png", 2.5, "a decoder and a DataLoader"),
    _speed("windows", 2),
    _speed("four_cores", 8, "the best peer on all cores", peers_in="png"),
    _share("transforms", "the plain rate", lambda r: r.rate("png"), 70),
    _share("resized_crop", "the plain rate", lambda r: r.rate("png"), 70),
    _speed("resized_crop", None, "the tuned DataLoader"),
    _share("lenses", "the plain rate", lambda r: r.rate("png"), 50),
    _share("mix", "the plain rate", lambda r: r.rate("png"), 90),
    _speed("mix", None, "the tuned DataLoader"),
    _training("resnet18", 96),
    _training("resnet18_1gb", 90),
    _training("slow_model", 98),
    *_on_host("cpu_png", 1.5),
    *_on_host("cpu_jpeg", 1.2),
    _speed("tar", None, "webdataset"),
    _share("tar", "the rate of loose files", lambda r: r.rate("png"), 90),
    _share("zip", "the rate of loose files", lambda r: r.rate("png"), 90),
    _share("s3", "the rate of local files", lambda r: r.rate("cpu_png"), 80),
    _under("first_batch", "wait", "seconds", 2, "s"),
    _under("first_batch", "memory of the catalog", "catalog_mb", 100, "MB"),
    _share("tenfold", "the plain rate", lambda r: r.rate("png"), 100 * (1 - NOISE)),
    Target(
        "tenfold",
        "share of the plain memory, less catalogs",
        _tenfold_memory,
        "%",
        100 * (1 + NOISE),
        "at most",
    ),
    Target("prefetch", "copy time hidden", _hidden_share, "%", 90),
    _speed("resident", 20, "a DataLoader"),
    Target("cache", "second epoch's rate over the first's", _second_epoch, "x", 1, "over"),
    _over_opencv("to_png", 10),
    _file_size("to_png"),
    _over_opencv("to_depth_png", 8),
    _file_size("to_depth_png"),
    _over_opencv("video_to_png", 8),
    _file_size("video_to_png"),
    _over_opencv("to_jpeg", 1.5),
    Target("stereo_alone", "rate", lambda r: r.rate("stereo_alone"), " a second", 8000),
    Target("stereo_shot", "rate", lambda r: r.rate("stereo_shot"), " a second", None),
    Target("to_stereo_png", "rate", lambda r: r.rate("to_stereo_png"), " a second", 700),
    _speed("cpu_to_png", 1.5, "a DataLoader and OpenCV"),
    _file_size("cpu_to_png"),
    _speed("stereo", None, "a DataLoader and PyAV"),
    _share("stereo", "the rate of the encoder alone", lambda r: r.rate("stereo", "ceiling"), 90),
    _under("stereo", "peak of host memory", "host_mb", 3000, "MB"),
    _share("depth_model", "the model's own rate", lambda r: r.figure("depth_model", "model_alone_rate"), 85),
    _under("many_epochs", "growth of host memory", "host_growth_mb", FLAT_MB, "MB"),
    _under("many_epochs", "growth of device memory", "device_growth_mb", FLAT_MB, "MB"),
]


def judge(cases: Cases) -> list[dict[str, Any]]:
    """A row for each target of the cases that ran."""
    return [_judge(target, Results(cases)) for target in TARGETS if target.case in cases]


def _judge(target: Target, results: Results) -> dict[str, Any]:
    row = {name: getattr(target, name) for name in ("case", "what", "unit", "relation", "goal")}
    try:
        value = target.value(results)
    except KeyError:
        return {**row, "value": None, "verdict": "not measured"}
    if target.goal is None:
        verdict = "reported"
    elif not _RELATIONS[target.relation](value, target.goal):
        verdict = "missed"
    else:
        verdict = f"met, without {', '.join(results.absent)}" if results.absent else "met"
    return {**row, "value": value, "verdict": verdict}
