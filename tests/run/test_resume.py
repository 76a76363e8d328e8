import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import yaml

from framepipe import ConfigError, DecodeError, Error, OutputError
from framepipe.cli import main
from framepipe.run import run
from tests.run.scene import FRAMES, KEYS, SMALL, contents, read_video, scene
from tests.write.full_disk import fill_disk

TRANSFORMS = [{"resize": [48, 64]}, {"random_flip": 0.5}]
BUILT_IN = ["colorize", "stereo", {"points": {"step": 4}}]
STOPPER = """
import os, pathlib, signal, time

def stop(batch):
    how, _, at = os.environ.get("STOP", "").partition(" ")
    if how == "join" and not hasattr(stop, "armed"):
        from framepipe.write.video import Video
        stop.armed = Video._retimed
        def dying(*arguments):
            for number, packet in enumerate(stop.armed(*arguments)):
                if number == 10:
                    os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
                yield packet
        Video._retimed = dying
    elif at and int(at) in batch.index:
        out = pathlib.Path(__file__).with_name("out")
        while not list(out.glob(f".framepipe/*/{int(at) // 5 * 5 - 5}.segment")):
            time.sleep(0.01)
        if how == "interrupt":
            signal.raise_signal(signal.SIGINT)
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
"""


def outputs(folder):
    return {
        "stereo": {"path": str(folder / "sbs.mp4"), "segment_frames": 5},
        "depth": {"path": str(folder / "depth.mkv"), "units_per_meter": 1000},
        "colorize": str(folder / "colour" / "{name}.png"),
        "points": str(folder / "all.ply"),
    }


def job(folder, *more, **keys):
    return scene(
        **{"transforms": TRANSFORMS, "process": [*BUILT_IN, *more], "output": outputs(folder)} | keys
    )


@pytest.fixture(scope="module")
def one_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("one")
    run(job(folder))
    assert len(contents(folder)) == FRAMES + 3
    return contents(folder)


class Fails:
    def __init__(self, at):
        self.at, self.seen = at, []

    def __call__(self, batch):
        if self.at in batch.index.tolist():
            raise RuntimeError("stop here")
        self.seen += batch.index.tolist()


def test_kills_at_several_points(one_run, tmp_path, capsys):
    (tmp_path / "stopper.py").write_text(STOPPER)
    keys = {
        "transforms": TRANSFORMS,
        "process": [*BUILT_IN, "stopper.py:stop"],
        "output": outputs(tmp_path / "out"),
    }
    (tmp_path / "p.yaml").write_text(yaml.safe_dump(KEYS | keys | {"batch_size": 1}))
    command = ["run", str(tmp_path / "p.yaml"), "--resume"]
    for stop in ("kill 7", "interrupt 16", "join"):
        ended = subprocess.run(
            [sys.executable, "-m", "framepipe", *command],
            env=os.environ | {"STOP": stop},
            capture_output=True,
            text=True,
        )
        if stop.startswith("interrupt"):
            assert (ended.returncode, "--resume" in ended.stderr, "Traceback" in ended.stderr) == (
                130,
                True,
                False,
            )
        else:
            assert ended.returncode in (-9, signal.SIGTERM), ended.stderr
        left = contents(tmp_path / "out")
        assert left.items() <= one_run.items() and "sbs.mp4" not in left
    assert main([*command, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["samples"], report["already_done"]) == (0, FRAMES)
    assert contents(tmp_path / "out") == one_run
    assert {path.suffix for path in (tmp_path / "out").rglob(".framepipe/*/*")} == {".json", ".done"}


def test_a_segment_that_a_copy_has_cut_short_is_written_again(one_run, tmp_path):
    for at in (13, 18):  # the second run must hand the sizes on
        with pytest.raises(Error, match="stop here"):
            run(job(tmp_path, Fails(at), batch_size=1), resume=True)
    segments = list(tmp_path.glob(".framepipe/*/5.segment"))
    assert len(segments) == 3
    for segment in segments:
        os.truncate(segment, segment.stat().st_size * 3 // 4)
    run(job(tmp_path, Fails(None)), resume=True)
    assert contents(tmp_path) == one_run


@pytest.mark.parametrize("at", [0, 5, 13, 23])
def test_resuming_gives_the_same_bytes_and_redoes_no_finished_segment(at, device, tmp_path):
    run(job(tmp_path / "one", device=str(device)))
    step = Fails(at)
    with pytest.raises(Error, match="stop here"):
        run(job(tmp_path / "two", step, batch_size=1, device=str(device)))
    step.at, step.seen = None, []
    report = run(job(tmp_path / "two", step, batch_size=7, device=str(device)), resume=True)
    assert step.seen == list(range(at // 5 * 5, FRAMES))
    assert report.already_done == at // 5 * 5
    assert contents(tmp_path / "two") == contents(tmp_path / "one")


@pytest.mark.parametrize("after", [False, True])
def test_stopping_at_every_rename(after, tmp_path, monkeypatch):
    def small(folder):
        output = {"img": {"path": folder / "a.mp4", "segment_frames": 2}, "depth": folder / "{name}.npy"}
        return scene(**SMALL, stop=3, output=output)

    run(small(tmp_path / "one"))
    replace, left = os.replace, [0]

    def stopping(source, destination):
        left[0] -= 1
        if left[0] >= 0 or after:
            replace(source, destination)
        if left[0] < 0:
            raise KeyboardInterrupt

    # Two records, two segments, three arrays, the video, and two journals.
    for renames in range(10):
        left[0] = renames
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(os, "replace", stopping)
            run(small(tmp_path / str(renames)))
        run(small(tmp_path / str(renames)), resume=True)
        assert contents(tmp_path / str(renames)) == contents(tmp_path / "one")


def test_files_resume_one_by_one_and_a_deleted_one_is_made_again(tmp_path):
    step = Fails(11)
    keys = {"process": [step], "output": {"depth": tmp_path / "{name}.npy"}, "batch_size": 1, **SMALL}
    with pytest.raises(Error, match="stop here"):
        run(scene(**keys))
    (tmp_path / "000004.npy").unlink()
    [journal] = tmp_path.glob(".framepipe/*/*.done")
    journal.write_bytes(journal.read_bytes() + b"11 2")  # a line cut short
    step.at, step.seen = None, []
    assert run(scene(**keys), resume=True).outputs["depth"]["files"] == FRAMES
    assert step.seen == [4, *range(11, FRAMES)]


def test_old_files_are_not_taken_for_finished_after_an_overwrite_stops(tmp_path):
    step = Fails(8)
    output = {"depth": tmp_path / "{name}.npy"}
    run(scene(output=output))
    with pytest.raises(Error, match="stop here"):
        run(scene(output=output, process=[step], **SMALL), overwrite=True)
    step.at = None
    run(scene(output=output, process=[step], **SMALL), resume=True)
    assert {np.load(path).shape for path in tmp_path.glob("*.npy")} == {(48, 64)}


def test_refusals_name_the_way_on_and_touch_nothing(one_run, tmp_path):
    run(job(tmp_path))
    with pytest.raises(OutputError, match=r"sbs\.mp4' exists already.*\n.*--resume.*--overwrite"):
        run(job(tmp_path))
    with pytest.raises(ConfigError, match="Both"):
        run(job(tmp_path), resume=True, overwrite=True)
    changes = {
        "seed was not set, and is now 1": {"seed": 1},
        "data.frames was 24, and is now 20": {"stop": 20},
        r"process.1.options.strength was not set": {
            "process": ["colorize", {"stereo": {"strength": 0.1}}, BUILT_IN[2]]
        },
        "transforms.0": {"transforms": [{"center_crop": [48, 64]}, TRANSFORMS[1]]},
    }
    for message, keys in changes.items():
        with pytest.raises(OutputError, match=f"(?s)has changed.*{message}.*--resume.*--overwrite"):
            run(job(tmp_path, **keys), resume=True)
    assert run(job(tmp_path, threads=1, on_error="skip"), resume=True).samples == 0
    for record in tmp_path.rglob("record.json"):
        record.write_text(record.read_text().replace('"version": 1', '"version": 2', 1))
    with pytest.raises(OutputError, match="has version 2"):
        run(job(tmp_path), resume=True)
    shutil.rmtree(tmp_path / ".framepipe")
    with pytest.raises(OutputError, match="no record"):
        run(job(tmp_path), resume=True)
    assert contents(tmp_path) == one_run
    assert run(job(tmp_path), overwrite=True).samples == FRAMES
    assert contents(tmp_path) == one_run


def test_a_processor_whose_code_has_changed_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    code = tmp_path / "mine.py"
    keys = {"stop": 2, "process": [f"{code}:f"], "output": {"x": tmp_path / "x.npy"}}
    code.write_text("def f(batch): return {'x': batch.index + 1}")
    run(scene(**keys))
    code.write_text("def f(batch): return {'x': batch.index + 2}")
    with pytest.raises(OutputError, match=r"process\.0\.code was"):
        run(scene(**keys), resume=True)
    run(scene(**keys), overwrite=True)
    assert np.load(tmp_path / "x.npy").tolist() == [2, 3]


def test_a_run_that_left_nothing_is_in_no_ones_way(tmp_path):
    with pytest.raises(ConfigError, match="asks for 'stereo'"):
        run(scene(output={"stereo": tmp_path / "a.mp4"}))
    assert run(scene(output={"stereo": tmp_path / "a.mp4"}, process=["stereo"], **SMALL)).samples == FRAMES
    (tmp_path / "a.mp4").unlink()
    assert run(scene(output={"img": tmp_path / "a.mp4"}, **SMALL)).samples == FRAMES


def test_damaged_frames_stop_a_run_and_can_then_be_skipped(sample_media, tmp_path):
    shutil.copytree(sample_media / "rgb", tmp_path / "rgb")
    for number in (4, 5, 6, 7, 11, 23):
        (tmp_path / "rgb" / f"{number:06d}.png").write_bytes(b"no picture")
    output = {"colorize": {"path": tmp_path / "a.mp4", "segment_frames": 4}}
    keys = {"img": tmp_path / "rgb", "process": ["colorize"], "output": output, **SMALL}
    with pytest.raises(DecodeError, match=r"000007\.png"):  # one of those that the range is measured on
        run(scene(**keys))
    assert run(scene(**keys, on_error="skip")).samples == 18
    keys["process"] = [{"colorize": {"near": 1, "far": 7}}]
    with pytest.raises(DecodeError, match=r"000004\.png"):
        run(scene(**keys), overwrite=True)
    report = run(scene(**keys, on_error="skip"), resume=True)
    assert (report.already_done, report.samples, len(report.skipped)) == (4, 14, 6)
    assert (read_video(tmp_path / "a.mp4")[1] * 30).round().tolist() == [0, 1, 2, 3, 8, 9, 10, *range(12, 23)]


def test_a_run_goes_on_once_the_disk_has_room(one_run, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(OutputError, match=r"disk is full.*\n.*--resume"):
        fill_disk(patch, when=lambda drafts: drafts > 30)
        run(job(tmp_path))
    assert contents(tmp_path).items() < one_run.items()
    run(job(tmp_path), resume=True)
    assert contents(tmp_path) == one_run
