import errno
import json
import subprocess
import sys
import time
from dataclasses import replace

import av
import pytest

from benchmarks import gpu_profile, profiler, timing, usage, workloads
from benchmarks.contenders import mix, stills
from benchmarks.contenders.pipeline import open_pipeline
from benchmarks.machine import ROOT
from benchmarks.trial import Trial
from benchmarks.verify import verify
from framepipe import Pipeline


@pytest.fixture(scope="module")
def work(tmp_path_factory, sample_media):
    folder = tmp_path_factory.mktemp("work")
    workloads.build(sample_media, folder, workloads.TINY)
    return folder


@pytest.fixture
def trial(work):
    return Trial(work, workloads.TINY, "png", batch_size=4, device="cpu", seconds=1, repeats=3)


@pytest.fixture
def wait(monkeypatch):
    """Stops the clock, and gives the function that moves it."""
    waits = []
    monkeypatch.setattr(time, "perf_counter", lambda: sum(waits))
    return waits.append


def benchmark(pairs, work, out, *flags):
    command = ["-m", "benchmarks", pairs, "--work", work, "--out", out, "--tiny", "--seconds", "0.01"]
    done = subprocess.run([sys.executable, *command, *flags], cwd=ROOT, capture_output=True, text=True)
    return done, json.loads(out.read_text())


def test_a_run_measures_checks_and_judges(sample_media, work, tmp_path):
    flags = ["--only", "cpu_jpeg,video", "--contenders", "framepipe,dataloader,pyav", "--repeats", "2"]
    flags += ["--set", "img.dtype=float32", "--commit", "abc1234"]
    done, run = benchmark(sample_media, work, tmp_path / "run.json", *flags)
    assert done.returncode == 0, done.stderr
    assert (run["source"]["commit"], run["settings"]) == ("abc1234", ["img.dtype=float32"])
    ours, peer = run["cases"]["cpu_jpeg"].values()
    assert ours["checked"] == 4 and run["cases"]["video"]["framepipe"]["checked"] == 4
    assert set(ours["decoders"]) == {"img", "depth"}
    assert ours["rate"]["repeats"] == peer["rate"]["repeats"] == 2
    speed = next(target for target in run["targets"] if target["case"] == "cpu_jpeg")
    assert speed["value"] == pytest.approx(ours["rate"]["median"] / peer["rate"]["median"], abs=1e-3)


def test_each_try_has_its_own_keys_and_constants(sample_media, work):
    tries = ["cpu_png benchmarks.contenders.pipeline.verify=None", "cpu_png threads=0", "cpu_png threads=1"]
    command = ["-m", "benchmarks.tune", sample_media, *tries, "--work", work, "--tiny", "--seconds", "0.01"]
    done = subprocess.run([sys.executable, *command], cwd=ROOT, capture_output=True, text=True)
    constant, key, sound = done.stdout.splitlines()
    assert "'NoneType' object is not callable" in constant and "failed: ConfigError" in key
    assert sound.startswith("cpu_png threads=1: 100%") and done.returncode == 1


@pytest.mark.parametrize(
    ("spans", "busy"), [([], 0), ([(5, 9), (0, 2)], 6), ([(0, 10), (2, 3), (8, 12)], 12)]
)
def test_kernels_that_overlap_keep_the_gpu_busy_once(spans, busy):
    assert gpu_profile.covered(spans) == busy


def test_a_profile_is_summed_up_by_thread_and_by_our_innermost_line(tmp_path):
    main, lane = "thread (1): MainThread;run (a.py:1)", "thread (2): x;Pool.run (framepipe/pool.py:7)"
    waiting = f"{main};take (framepipe/b.py:2);wait (threading.py:3)"
    (tmp_path / "all-0.txt").write_text(f"{waiting} 6\n{main} 2\n{lane} 16\nthread (3): y;z (c.py:4) 8\n")
    (tmp_path / "all-1.txt").write_text(f"{waiting} 2\n{lane} 4\n")
    (tmp_path / "gil-0.txt").write_text(f"{main} 1\n{lane} 4\n")
    assert [line.strip() for line in profiler.summary(tmp_path).splitlines()] == [
        *("holding the GIL: 0.50 threads", "0.40 Pool.run (framepipe/pool.py:7)", "0.10 run (a.py:1)"),
        *("MainThread: 1.00 threads", "0.80 take (framepipe/b.py:2) in wait", "0.20 run (a.py:1)"),
        *("Pool.run: 2.00 threads", "2.00 Pool.run (framepipe/pool.py:7)"),
    ]


@pytest.mark.parametrize(
    ("workload", "options"),
    [
        ("hd", {"stream": "img", "suffix": ".jpg"}),
        ("hd", {"stream": "depth", "suffix": ".png"}),
        ("hd", {"stream": "stereo", "suffix": ".png"}),
        ("video", {"stream": "img", "suffix": ".png", "source": "rgb.mp4"}),
    ],
)
def test_written_pictures_are_checked_and_their_stages_timed(trial, workload, options):
    result = stills.with_framepipe(replace(trial, workload=workload, repeats=1), **options)
    assert result.checked == 4 and result.figures["size_percent"] < 105
    assert {"start_s", "loop_s", "write_s"} <= result.figures.keys()


def test_a_contender_past_its_limit_is_recorded_and_the_run_goes_on(sample_media, work, tmp_path):
    flags = ["--only", "cpu_png", "--seconds", "100", "--limit", "0.01"]
    done, run = benchmark(sample_media, work, tmp_path / "run.json", *flags)
    assert done.returncode == 1
    assert [outcome["reason"] for outcome in run["cases"]["cpu_png"].values()] == [
        "no result within 0.01 s"
    ] * 2
    assert {target["verdict"] for target in run["targets"]} == {"not measured"}


def test_a_repeated_clip_has_every_frame_and_regular_keyframes(work):
    with av.open(str(work / "video" / "rgb.mp4")) as container:
        frames = [(round(frame.time * 30), frame.key_frame) for frame in container.decode(video=0)]
    assert frames == [(number, number % 8 == 0) for number in range(48)]


def test_building_never_writes_over_other_files(sample_media, work):
    with pytest.raises(SystemExit, match="Use an empty folder"):
        workloads.build(sample_media, work, replace(workloads.TINY, png=9))


def test_only_the_workloads_that_are_wanted_are_built(sample_media, tmp_path):
    workloads.build(sample_media, tmp_path, workloads.TINY, ["iw3"])
    workloads.build(sample_media, tmp_path, workloads.TINY, ["npy", "iw3"])
    assert {path.name for path in tmp_path.iterdir() if path.is_dir()} == {"png", "iw3", "npy"}


def test_settings_override_a_cases_keys(trial):
    trial = replace(trial, settings=("memory_limit=300MB", "depth.units_per_meter=10"))
    config = open_pipeline(trial, memory_limit="700MB").config
    assert (config.memory_limit, config.depth.units_per_meter) == (300_000_000, 10)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has io_uring")
def test_io_uring_is_forbidden_in_later_threads_too():
    program = """if True:
        import ctypes, threading
        from benchmarks.seccomp import forbid_io_uring

        def call(number):
            print(ctypes.CDLL(None, use_errno=True).syscall(number, -1, 0, 0, 0, 0, 0), ctypes.get_errno())

        forbid_io_uring()
        threading.Thread(target=lambda: [call(number) for number in (425, 426, 427)]).start()
    """
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True)
    assert printed.splitlines() == [f"-1 {errno.EPERM}"] * 3


@pytest.mark.parametrize(
    ("folder", "stream"),
    [(folder, "depth") for folder in ("png", "video", "iw3", "npy", "exr", "npz")]
    + [("png", "img"), ("video", "img")],
)
def test_the_check_notices_one_wrong_value(work, folder, stream):
    img, depth = ("rgb.mp4", "depth.mp4") if folder == "video" else ("rgb", "depth")
    keys = {"path": depth, "encoding": "frame_range" if folder == "iw3" else None}
    with Pipeline(root=work / folder, img=img, depth=keys, device="cpu") as pipeline:
        batch = pipeline.fetch([5, 6])
    assert verify([batch], work / folder / depth) == 4
    batch[stream][1, 0, 7, 7] += 3
    with pytest.raises(ValueError, match="differs from a CPU decode"):
        verify([batch], work / folder / depth)


def test_steady_timing_is_not_swayed_by_a_backlog_or_by_bursts(trial, wait):
    def four_workers():  # each makes 10 samples in 0.8 s, and has two batches ready
        wait(30)
        yield from [10] * 8
        while True:
            wait(0.8)
            yield from [10] * 4

    rate = timing.steady(trial, four_workers(), burst=4).rate
    assert (rate.min, rate.max) == pytest.approx((50, 50))


def test_whole_epochs_are_charged_for_their_start(trial, wait):
    def epoch():
        wait(0.4)
        yield from [10] * 4

    rate = timing.whole_epochs(trial, epoch).rate
    assert (rate.min, rate.max) == pytest.approx((100, 100))


def test_a_loaders_memory_counts_its_workers_and_their_queue(tmp_path, monkeypatch):
    machine, status = tmp_path / "meminfo", tmp_path / "status"
    monkeypatch.setattr(usage, "_MACHINE", machine)
    monkeypatch.setattr(usage, "_STATUS", status)
    machine.write_text("AnonPages: 9000 kB\nShmem: 1000 kB\nShmemHugePages: 0 kB\nCached: 5000 kB\n")
    status.write_text("Name:\tpython\nRssAnon:\t300 kB\nRssFile:\t200 kB\nRssShmem:\t0 kB\n")
    others = usage.others_mb()
    machine.write_text("AnonPages: 10000 kB\nShmem: 1500 kB\nShmemHugePages: 0 kB\nCached: 7000 kB\n")
    assert usage.loader_mb(others) == pytest.approx((300 + 200 + 1000 + 500) * 1024 / 1e6)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_mix_and_its_peer_run(trial):
    brief = replace(trial, seconds=0.01, repeats=1)
    assert mix.with_framepipe(brief).checked == 4
    assert mix.with_dataloader(brief).rate.median > 0
