"""What --resume makes of inputs, outputs and places that have changed since the run began."""

import json
import os
import random
import shutil
import sys
from contextlib import nullcontext, suppress

import av
import numpy as np
import pytest

from framepipe import DecodeError, Error, OutputError, Pipeline
from framepipe.run import description, run, stamps
from tests.run.project import Stop, clip, frames, picture, resume, stack, values
from tests.run.scene import contents

VIDEO = {"path": "out/v.mkv", "codec": "ffv1", "segment_frames": 2}
STACK = {"path": "out/v.npy", "segment_frames": 2}
FILES = {"path": "out/{name}.png"}
each_output = pytest.mark.parametrize("output", [VIDEO, STACK, FILES], ids=["video", "stack", "files"])


def written(here, output):
    return values(here / ("out" if output is FILES else output["path"]))


def stopped(at, **keys):
    with pytest.raises(Error, match="stop here"):
        resume(process=[Stop(at)], **keys)


@pytest.mark.parametrize(("name", "codec"), [("v.mp4", "libx264"), ("v.mkv", "ffv1"), ("v.avi", "ffv1")])
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_cut_video_that_is_copied_again_goes_on(name, codec, on_error, here):
    clip(here / name, range(0, 240, 4), codec)
    whole, expected = (here / name).read_bytes(), values(here / name)
    (here / name).write_bytes(whole[: len(whole) * 9 // 10])
    keys = {"img": name, "output": {"img": VIDEO | {"segment_frames": 5}}, "on_error": on_error}
    with suppress(DecodeError):
        resume(process=[Stop()], **keys)
    (here / name).write_bytes(whole)
    report = resume(process=[Stop()], **keys)
    assert written(here, VIDEO) == expected and not report.skipped
    assert report.already_done or on_error == "skip"


def test_a_cut_video_goes_on_with_the_stop_that_its_error_advises(here):
    clip(here / "v.mp4", range(0, 240, 4), "libx264")
    expected = values(here / "v.mp4")
    os.truncate(here / "v.mp4", os.path.getsize(here / "v.mp4") * 9 // 10)
    keys = {"img": "v.mp4", "output": {"img": VIDEO}}
    with pytest.raises(DecodeError, match="set stop") as raised:
        resume(**keys)
    stop = int(str(raised.value).partition("set stop: ")[2].split()[0])
    assert resume(**keys, stop=stop).already_done >= 20
    assert written(here, VIDEO) == expected[:stop]


@each_output
@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("damaged", [[0], [3], [2, 3], [5]])
def test_a_replaced_frame_is_written(damaged, on_error, output, here):
    frames(here / "rgb")
    for number in damaged:
        (here / f"rgb/{number}.png").write_bytes(b"x")
    keys = {"img": "rgb", "output": {"img": output}, "on_error": on_error}
    with suppress(DecodeError):
        resume(**keys)
    frames(here / "rgb")
    assert not resume(**keys).skipped
    assert written(here, output) == [0, 1, 2, 3, 4, 5]


@each_output
def test_a_frame_that_is_still_damaged_is_told_again(output, here):
    frames(here / "rgb")
    (here / "rgb/3.png").write_bytes(b"x")
    keys = {"img": "rgb", "output": {"img": output}}
    resume(**keys, on_error="skip")
    with pytest.raises(DecodeError, match=r"3\.png"):
        resume(**keys)
    report = resume(**keys, on_error="skip")
    assert (report.samples, [each["index"] for each in report.skipped]) == (0, [3])


def test_a_clip_that_could_not_be_opened_is_taken_in_once_it_can(here):
    for name, value in (("a", 1), ("b", 2), ("c", 3)):
        clip(here / f"clips/{name}.mkv", [value] * 2)
    (here / "clips/b.mkv").write_bytes(b"x")
    keys = {"img": "clips", "output": {"img": "out/{index}.png"}, "on_error": "skip"}
    resume(**keys)
    clip(here / "clips/b.mkv", [2, 2])
    assert resume(**keys).already_done == 2
    assert values(here / "out") == [1, 1, 2, 2, 3, 3]


def test_a_range_that_was_measured_without_a_frame_is_measured_again(here):
    frames(here / "rgb")
    (here / "d").mkdir()
    for number in range(6):
        np.save(here / f"d/{number}.npy", np.full((16, 16), number + 1, np.float32))
    keys = {"img": "rgb", "depth": {"path": "d", "units_per_meter": 1}, "process": ["colorize"]}
    resume(**keys, output={"colorize": "one/{name}.png"})
    whole = (here / "d/5.npy").read_bytes()
    (here / "d/5.npy").write_bytes(whole[:200])
    resume(**keys, output={"colorize": "two/{name}.png"}, on_error="skip")
    (here / "d/5.npy").write_bytes(whole)
    resume(**keys, output={"colorize": "two/{name}.png"})
    assert contents(here / "two") == contents(here / "one")


CHANGES = {
    r"Changed: '.*2\.png'": lambda here: picture(here / "rgb/2.png", 9),
    r"Changed: '.*d\.npy'": lambda here: stack(here / "d.npy", [1, 1, 1, 1, 7, 1]),
    r"Gone from img: 2\.png": lambda here: (here / "rgb/2.png").rename(here / "rgb/2b.png"),
    r"the pose of '.*1\.png', in 'poses\.txt'": lambda here: poses(here, [0, 9, 2, 3, 4, 5]),
    r"the intrinsics of '.*0\.png', in 'K\.txt'": lambda here: (here / "K.txt").write_text("9 9 8 8"),
}


def poses(here, shifts):
    (here / "poses.txt").write_text("".join(f"1 0 0 {x} 0 1 0 0 0 0 1 0 0 0 0 1\n" for x in shifts))


@each_output
@pytest.mark.parametrize("message", CHANGES)
def test_a_change_behind_finished_work_is_refused_by_name(message, output, here):
    frames(here / "rgb"), stack(here / "d.npy", [1] * 6), poses(here, range(6))
    (here / "K.txt").write_text("20 20 8 8")
    camera = {"intrinsics": "K.txt", "poses": "poses.txt"}
    keys = {"img": "rgb", "depth": "d.npy", "pair": "order", "camera": camera, "output": {"img": output}}
    resume(**keys)
    before = contents(here / "out")
    CHANGES[message](here)
    with pytest.raises(OutputError, match=message):
        resume(**keys)
    assert contents(here / "out") == before


def test_a_finished_run_is_not_extended(here):
    frames(here / "rgb")
    resume(img="rgb", output={"img": VIDEO})
    picture(here / "rgb/6.png", 6)
    with pytest.raises(OutputError, match=r"New in img: 6\.png"):
        resume(img="rgb", output={"img": VIDEO})


@each_output
def test_a_clip_that_changes_half_way_is_never_mixed_with_its_old_self(output, here, caplog):
    clip(here / "v.mkv", range(6))
    stopped(4, img="v.mkv", output={"img": output})
    clip(here / "v.mkv", range(10, 16)), clip(here / "other/v.mkv", range(20, 26))
    with pytest.raises(OutputError, match=r"Changed: '.*other.v\.mkv'"):
        resume(root="other", img="v.mkv", output={"img": output}, process=[Stop()])
    resume(img="v.mkv", output={"img": output}, process=[Stop()])
    assert written(here, output) == list(range(10, 16)) and "v.mkv', earlier work" in caplog.text


@pytest.mark.parametrize(("output", "name"), [(VIDEO, "v.mkv"), (STACK, "v.npy"), (FILES, "2.png")])
def test_an_empty_output_is_written_again_and_a_shortened_one_is_named(output, name, here, caplog):
    frames(here / "rgb")
    resume(img="rgb", output={"img": output})
    before = contents(here / "out")
    os.truncate(here / "out" / name, 40)
    assert resume(img="rgb", output={"img": output}).samples == 0
    assert f"{name}'. What is deleted" in caplog.text
    os.truncate(here / "out" / name, 0)
    resume(img="rgb", output={"img": output})
    assert contents(here / "out") == before


def test_an_empty_segment_is_written_again(here):
    frames(here / "rgb")
    stopped(5, img="rgb", output={"img": VIDEO})
    os.truncate(next(here.glob("out/.framepipe/*/2.segment")), 0)
    resume(img="rgb", output={"img": VIDEO}, process=[Stop()])
    assert written(here, VIDEO) == [0, 1, 2, 3, 4, 5]


MINE = """
import os
def f(batch, weights):
    assert batch.index[0] != 4 or os.path.exists(weights), "stop here"
"""


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
@pytest.mark.parametrize("to", ["renamed", "deeper/{still}/project"])
def test_a_project_that_has_moved_goes_on(move, to, here, monkeypatch):
    def go(folder):
        step = {f"{folder / 'mine.py'}:f": {"weights": str(folder / "weights")}}
        monkeypatch.chdir(folder)
        return resume(img=folder / "rgb", process=[step], output={"img": VIDEO, "index": "more/{name}.npy"})

    monkeypatch.setattr(sys, "path", list(sys.path))
    frames(here / "rgb"), (here / "mine.py").write_text(MINE)
    with pytest.raises(Error, match="stop here"):
        go(here)
    monkeypatch.chdir(here.parent)
    (moved := here.parent / to).parent.mkdir(parents=True, exist_ok=True)
    move(here, moved), (moved / "weights").touch()
    assert go(moved).already_done == 4
    assert written(moved, VIDEO) == [0, 1, 2, 3, 4, 5]


def test_inputs_are_read_again_only_once_after_a_copy(here, monkeypatch):
    frames(here / "rgb")
    resume(img="rgb", output={"img": FILES})
    read, checksum = [], stamps._checksum
    monkeypatch.setattr(stamps, "_checksum", lambda *given: read.append(given[0]) or checksum(*given))
    shutil.copytree(here / "rgb", here / "copy", copy_function=shutil.copy)
    for folder, reads in (("rgb", 0), ("copy", 6), ("copy", 6)):
        assert (resume(img=folder, output={"img": FILES}).samples, len(read)) == (0, reads)


def test_a_short_run_reads_little_of_a_long_file(here, monkeypatch):
    monkeypatch.setattr(stamps, "_BLOCK", 10), monkeypatch.setattr(stamps, "_LEAST_READ", 100)
    (path := here / "long").write_bytes(bytes(1000))
    assert [stamps.stamp_of(str(path), share).stride for share in (1, 0.6, 0.25, 0.001)] == [1, 1, 4, 10]
    stamp = stamps.stamp_of(str(path), 0.25)._replace(version="")
    path.write_bytes(bytes(1500))
    assert stamps.renewed(stamp, str(path)).size == 1500
    path.write_bytes(bytes(960) + b"x" * 40)
    assert stamps.renewed(stamp, str(path)) is None


def test_an_upgrade_goes_on_with_a_notice(here, monkeypatch, caplog):
    frames(here / "rgb")
    stopped(4, img="rgb", output={"img": VIDEO})
    monkeypatch.setattr(description, "__version__", "99.0")
    assert resume(img="rgb", output={"img": VIDEO}, process=[Stop()]).already_done == 4
    assert "another version of framepipe" in caplog.text


def test_segments_of_another_encoder_are_not_joined_to_new_ones(here, monkeypatch):
    frames(here / "rgb")
    stopped(4, img="rgb", output={"img": VIDEO})
    monkeypatch.setattr(av, "__version__", "99.0")
    assert resume(img="rgb", output={"img": VIDEO}, process=[Stop()]).samples == 6


@pytest.mark.parametrize("seed", range(8))
def test_after_any_changes_a_resumed_run_is_right_or_refused(seed, here):
    choose, truth = random.Random(seed), dict(enumerate(range(8)))
    frames(here / "rgb", truth.values())
    output = choose.choice([VIDEO, STACK, {"path": "out/{index}.png"}])
    keys = {"img": "rgb", "output": {"img": output}, "on_error": "skip", "batch_size": choose.choice([1, 3])}
    for _ in range(8):
        number, value = choose.randrange(8), choose.choice([None, choose.randrange(256)])
        if choose.random() < 0.7 and (value is not None or sum(each is None for each in truth.values()) < 4):
            truth[number] = value
            picture(here / f"rgb/{number}.png", value or 0)
            if value is None:
                (here / f"rgb/{number}.png").write_bytes(b"x")
        try:
            report = resume(**keys, process=[Stop(choose.choice([None, choose.randrange(8)]))])
        except OutputError as error:
            assert f"{number}.png" in str(error)
            shutil.rmtree(here / "out")
        except Error as error:
            assert "stop here" in str(error)
        else:
            result = values(here / ("out" if "{" in output["path"] else output["path"]))
            assert result == [each for each in truth.values() if each is not None]
            assert {each["index"] for each in report.skipped} == {n for n in truth if truth[n] is None}


@pytest.mark.parametrize("finished", [False, True])
def test_a_record_without_stamps_goes_on_after_its_clip_is_replaced(finished, here):
    keys = {"img": "v.mkv", "output": {"img": FILES}}
    clip(here / "v.mkv", [0] * 6)
    with suppress(Error):
        resume(**keys, process=[Stop(None if finished else 4)])
    [record] = here.rglob("record.json")
    record.write_text(json.dumps({"version": 1, "pipeline": json.loads(record.read_text())["pipeline"]}))
    clip(here / "v.mkv", range(0, 240, 40))
    with pytest.raises(OutputError, match="has changed") if finished else nullcontext():
        resume(**keys, process=[Stop()])
    assert written(here, FILES) == ([0] * 6 if finished else list(range(0, 240, 40)))


@pytest.mark.skipif(sys.platform == "win32", reason="its record has the paths of Linux")
def test_a_run_that_release_0_1_0_began_goes_on(request, tmp_path, monkeypatch, caplog):
    """The folder is as that release left it, stopped by a damaged fifth frame; the project lay elsewhere."""
    here = shutil.copytree(request.path.with_name("begun_by_0_1_0"), tmp_path / "project")
    monkeypatch.chdir(here)
    keys, same_encoders = json.loads((here / "keys.json").read_text()), av.__version__ == "18.1.1"
    for segment in () if same_encoders else list(here.glob("out/.framepipe/*/*.segment")):
        segment.unlink()  # another PyAV's video could not be joined to them
    with pytest.raises(OutputError, match="seed was"):
        resume(**keys, seed=1)
    assert resume(**keys).already_done == 4 * same_encoders
    assert "another version of framepipe (0.1.0)" in caplog.text
    for name in ("out/v.mkv", "out/v.npy", "out/frames"):
        assert values(here / name) == [0, 40, 80, 120, 160, 200]
    assert values(here / "out/v.mp4") == pytest.approx([0, 40, 80, 120, 160, 200], abs=3)
    picture(here / "rgb/1.png", 7)
    with pytest.raises(OutputError, match=r"Changed: '.*1\.png'"):
        resume(**keys)


def test_what_release_0_1_0_made_with_a_wrong_camera_is_made_again(data, tmp_path, caplog):
    def written(folder, resume=False, **keys):
        output = {"points": tmp_path / folder / "{index}.ply"}
        run(
            Pipeline(preset="tartanair", root=data / "tartanair_v2", process="points", output=output, **keys),
            resume=resume,
        )
        return [path.read_bytes() for path in sorted((tmp_path / folder).glob("*.ply"))]

    wrong = written("old", camera={"intrinsics": {"fx": 320, "fy": 320, "cx": 320, "cy": 320}})
    (record,) = tmp_path.glob("old/.framepipe/*/record.json")
    record.write_text(json.dumps({"version": 1, "pipeline": json.loads(record.read_text())["pipeline"]}))
    assert written("old", resume=True) == written("new") != wrong
    assert "how cameras and times are read" in caplog.text
