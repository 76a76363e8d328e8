import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from framepipe import Pipeline
from tests.catalog.recording.bags import COLOUR, DEPTH, Bag, colour, depth


def episode():
    with h5py.File("episode.hdf5", "w") as file:
        file["observations/images/top"] = [colour(n) for n in range(6)]
        file["observations/depth/top"] = [depth(n) for n in range(6)]
        file["action"] = np.zeros((6, 14))
    return "episode.hdf5"


def bag(container="bag"):
    return Bag(container).image("/camera/infra1/image_raw", colour(0)[..., 0], "mono8").pairs(6).save(".")


@pytest.mark.parametrize("make", [episode, bag, lambda: bag("mcap").parent, lambda: bag("db3") and "."])
def test_init_check_preview_and_run(framepipe, make):
    assert framepipe("init", make(), "-o", "p.yaml").status == 0
    batch = Pipeline.from_yaml("p.yaml", device="cpu", depth={"units_per_meter": 1}).fetch([4])
    assert np.array_equal(batch.img[0].permute(1, 2, 0), colour(4)) and np.array_equal(
        batch.depth[0, 0], depth(4)
    )
    checked = framepipe("check", "p.yaml", "--json")
    assert (checked.status, checked.json["samples"], checked.json["faults"]) == (0, 6, [])
    assert framepipe("preview", "p.yaml", "-o", "p.png").status == 0 and Path("p.png").exists()
    assert framepipe("run", "p.yaml", "--set", "output.img=out/{name}.png").status == 0
    assert len(list(Path("out").rglob("*.png"))) == 6


def test_init_takes_the_unit_that_a_bag_states(framepipe):
    framepipe("init", bag(), "-o", "p.yaml")
    assert Pipeline.from_yaml("p.yaml").config.depth.units_per_meter == 1000
    assert framepipe("preview", "p.yaml", "-o", "p.png").status == 0


def test_check_lists_the_topics(framepipe):
    result = framepipe("check", "--img", bag())
    assert result.status and COLOUR in result.out + result.err and DEPTH in result.out + result.err


def test_init_knows_a_realsense_bag(framepipe, data):
    for n, path in enumerate([data / "realsense_bag", *data.glob("realsense_bag/*.bag")]):
        framepipe("init", path, "-o", f"{n}.yaml")
        assert len(Pipeline.from_yaml(f"{n}.yaml", pair={"tolerance_s": 0.11})) == 1
        assert "preset: realsense" in Path(f"{n}.yaml").read_text("utf-8")


@pytest.mark.parametrize(("make", "module", "extra"), [(episode, "h5py", "hdf5"), (bag, "lz4", "ros")])
def test_a_missing_extra_is_named(framepipe, monkeypatch, make, module, extra):
    path, command = make(), f'pip install "framepipe[{extra}]"'
    monkeypatch.setitem(sys.modules, module, None)
    for words in (["init", path], ["init", "."], ["check", "--img", path]):
        result = framepipe(*words)
        assert result.status and command in " ".join((result.out + result.err).split())
    result = framepipe("doctor", "--json")
    assert (result.status, result.json["missing_extras"][extra]) == (0, command)


@pytest.mark.parametrize("names", ["a", "ab"])
def test_init_takes_the_cameras_that_a_bag_states(framepipe, names):
    for name in names:
        Bag().pairs(2).camera_info("/camera/color/camera_info", [8, 0, 4.5, 0, 8, 2.5, 0, 0, 1]).save(
            ".", name
        )
    framepipe("init", ".", "-o", "p.yaml")
    assert Pipeline.from_yaml("p.yaml").fetch([1]).intrinsics[0, 0].tolist() == [8, 0, 4.5]


def test_init_counts_stacks_as_clips(framepipe):
    for name in ("1.h5", "2.h5"):
        Path(episode()).rename(name)
    assert "img:  # 2 clips" in framepipe("init", ".").out
