"""What release d680398 stored opens today: its YAML files, its stopped runs and its cached indexes."""

import json
import os
import sys
import zipfile

import av
import cv2
import numpy as np
import pytest

from framepipe import Pipeline, user_cache
from framepipe.run import run
from tests.released import stored
from tests.run.scene import contents, read_ply, read_video

with zipfile.ZipFile(stored.ARCHIVE) as archive:
    UNDERSTOOD = json.loads(archive.read("yaml.json"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return stored.unpack(tmp_path_factory.mktemp("stored").resolve())


def known(now, then):
    """`now`, without the keys that have been added since."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: known(now[key], then[key]) for key in now if key in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(known, now, then))
    return now


@pytest.mark.parametrize("name", UNDERSTOOD)
def test_a_yaml_file_means_what_it_meant(name, folder):
    then = UNDERSTOOD[name]
    now = known(stored.understood(folder / name, folder), then)
    assert now == (then | {"depth": pytest.approx(then["depth"])} if "depth" in then else then)


def values(path):
    if path.suffix == ".mkv":
        frames, times = read_video(path, "gray16le" if path.stem == "depth" else "rgb24")
        return np.append(frames, times)
    if path.suffix == ".ply":
        return np.hstack(read_ply(path))
    return np.load(path) if path.suffix == ".npy" else cv2.imread(str(path), cv2.IMREAD_UNCHANGED)


@pytest.mark.skipif(sys.platform == "win32", reason="its records have the paths of Linux")
@pytest.mark.parametrize("kind", stored.RUNS)
def test_a_stopped_run_ends_as_the_release_would_have_ended_it(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    project, whole = stored.unpack(tmp_path) / "stopped", tmp_path / "whole" / kind
    before, finished = contents(project / kind), stored.STOP if kind == "frames" else 4
    if kind == "video" and av.__version__ != "18.1.1":  # another PyAV's video cannot be joined to these
        finished = 0
        for segment in list(project.glob("video/.framepipe/*/*.segment")):
            segment.unlink()
    report = run(Pipeline.from_yaml(project / f"{kind}.yaml", device="cpu"), resume=True)
    assert report.already_done == finished
    assert before.items() <= contents(project / kind).items()
    assert contents(project / kind).keys() == contents(whole).keys()
    for name in contents(whole):
        np.testing.assert_allclose(
            values(project / kind / name), values(whole / name), atol=1e-3, err_msg=name
        )


def test_a_cached_index_is_made_again_and_left_for_the_release(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("FRAMEPIPE_CACHE", str(tmp_path))
    clip, status = folder / "stopped/rgb.mp4", (folder / "stopped/rgb.mp4").stat()
    # After its digest, an entry starts with the clip's size and times, which unpacking has changed.
    header, _, arrays = (folder / "index").read_bytes()[32:].partition(b"\n")
    state = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, av.__version__]
    entry = json.dumps([state, *json.loads(header)[1:]]).encode() + b"\n" + arrays
    user_cache.store("videos", key := f"1 None {os.path.realpath(clip)}", entry)

    with Pipeline(img=clip, device="cpu") as pipe:
        in_order, sought = pipe.fetch(range(stored.FRAMES)), pipe.fetch([6, 1])
    frames, times = read_video(clip)
    assert np.abs(in_order.img.permute(0, 2, 3, 1).numpy() - frames.astype(int)).mean() < 2
    assert in_order.timestamp.tolist() == pytest.approx(times)
    assert sought.img.equal(in_order.img[[6, 1]])
    assert len(list(tmp_path.glob("videos/*"))) == 2 and user_cache.load("videos", key) == entry
