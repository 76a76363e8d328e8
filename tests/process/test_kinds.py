"""Depth is never taken the wrong way round without a word."""

import pickle

import cv2
import numpy as np
import pytest
import torch

from framepipe import Batch, ConfigError, OutputError, Pipeline
from framepipe.cli import main
from framepipe.process import Colorize, Normals, Points, Stereo
from framepipe.process.chain import Chain
from framepipe.run import run
from framepipe.write import Writer

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SUFFIXES = {"png": ("d/{name}.png", "d"), "mkv": ("d.mkv", "d.mkv")}


def inverse(batch):
    """A stand-in for a model: 0 is a real value, and the range differs from frame to frame."""
    closeness = 20 / batch.depth.where(batch.valid, 9)
    closeness = closeness - closeness.amin((1, 2, 3), keepdim=True)
    return {"depth": closeness.half().float(), "valid": torch.ones_like(batch.valid)}


class Inverse:
    relative = True

    def __call__(self, batch):
        return inverse(batch)


@pytest.fixture
def scene(sample_media):
    def make(depth=None, **keys):
        depth = depth or {"path": sample_media / "depth", "units_per_meter": 1000}
        if "process" not in keys:
            keys["pair"] = {"by": "order", "unmatched": "drop"}
        return Pipeline(img=sample_media / "rgb", depth=depth, **{"stop": 3, "device": "cpu", **keys})

    return make


@pytest.fixture(params=SUFFIXES)
def paths(request, tmp_path):
    return [tmp_path / name for name in SUFFIXES[request.param]]


def processed(pipe):
    return Chain(pipe.config, pipe.device)(pipe.fetch([0, 1, 2]))


def test_relative_depth_comes_back_as_it_was(scene, paths, device):
    pipe = scene(process=[Inverse], output={"depth": paths[0]}, batch_size=2, device=device)
    run(pipe)
    wanted, read = processed(pipe).depth.cpu(), scene({"path": paths[1], "relative": True}).fetch([0, 1, 2])
    assert read.depth_kinds == {"depth": "relative"} and read.valid.all()
    assert (read.depth - wanted).abs().max() <= (0 if paths[1].suffix else wanted.max() / 65535)


def test_one_pass_and_two_give_the_same_picture(scene, paths, tmp_path):
    run(scene(process=[Inverse, "stereo"], output={"depth": paths[0], "stereo": tmp_path / "one.npy"}))
    keys = {"process": "stereo", "output": {"stereo": tmp_path / "two.npy"}}
    run(scene({"path": paths[1], "relative": True}, pair={"by": "order", "unmatched": "drop"}, **keys))
    differ = np.load(tmp_path / "one.npy") != np.load(tmp_path / "two.npy")
    assert differ.mean() <= (0 if paths[1].suffix else 0.002)


def test_relative_depth_saved_with_a_unit_keeps_its_codes_and_stays_relative(scene, paths, caplog):
    pipe = scene(process=[Inverse], output={"depth": {"path": paths[0], "units_per_meter": 1000}})
    run(pipe)
    codes = (processed(pipe).depth * 1000).round()
    assert torch.equal(scene({"path": paths[1]}).fetch([0, 1, 2]).depth, codes)
    torch.testing.assert_close(
        scene({"path": paths[1], "relative": True}).fetch([0, 1, 2]).depth, codes / 1000
    )
    assert "notes that" not in caplog.text
    batch = scene({"path": paths[1], "units_per_meter": 1000}).fetch([0, 1, 2])
    assert "notes that it is relative" in caplog.text
    assert torch.equal(Stereo()(batch)["stereo"], Stereo(relative=True)(batch)["stereo"])
    with pytest.raises(ConfigError, match=r"holds relative depth(.|\n)*depth.relative: true"):
        scene({"path": paths[1], "units_per_meter": "file"})


def test_stored_relative_codes_are_copied_bit_for_bit(scene, paths, sample_media):
    pipe = scene({"path": sample_media / "depth", "relative": True}, output={"depth": paths[0]})
    run(pipe)
    for keys in ({}, {"relative": True}):
        read = scene({"path": paths[1], **keys}).fetch([0, 1, 2])
        assert torch.equal(read.depth, pipe.fetch([0, 1, 2]).depth)
        assert read.depth_kinds["depth"].startswith("relative")


def test_a_noted_unit_is_read_and_reported(scene, paths, sample_media, capsys, caplog):
    run(scene(output={"depth": {"path": paths[0], "units_per_meter": 5000}}))
    read = scene({"path": paths[1], "units_per_meter": "file"})
    assert read.config.depth.units_per_meter == 5000
    torch.testing.assert_close(read.fetch([2]).depth, scene().fetch([2]).depth)
    check = ["check", "--img", str(sample_media / "rgb"), "--depth", str(paths[1])]
    check += ["--set", "pair={by: order, unmatched: drop}"]
    for more, how in (([], "as stored"), (["--set", "depth.units_per_meter=1000"], "at 1000")):
        main(check + more)
        assert f"is read {how}, but its files note 5000 units" in capsys.readouterr().out
    scene({"path": paths[1], "relative": True})
    assert "notes a unit" in caplog.text


@pytest.mark.parametrize(
    ("steps", "unit", "key"), [([Inverse], None, "relative: true"), ([], 500, "units_per_meter: file")]
)
def test_init_goes_by_the_note(scene, tmp_path, capsys, steps, unit, key):
    depth = {"path": tmp_path / "depth/{name}.png", "units_per_meter": unit}
    run(scene(process=steps, output={"img": tmp_path / "rgb/{name}.png", "depth": depth}))
    assert main(["init", str(tmp_path), "-o", str(tmp_path / "p.yaml")]) == 0
    assert f"\n  {key}" in (tmp_path / "p.yaml").read_text()
    assert main(["check", str(tmp_path / "p.yaml")]) == 0
    assert ("relative: larger is nearer" in capsys.readouterr().out) == (unit is None)


def test_a_processor_that_replaces_metres_is_believed_or_warned_of(scene, sample_media):
    said = processed(scene(process=[Inverse, "stereo"]))
    assert torch.equal(said.stereo, Stereo(relative=True)(said)["stereo"])
    with pytest.warns(UserWarning, match="inverse has replaced depth without saying"):
        silent = processed(scene(process=[inverse, "stereo"]))
    assert torch.equal(silent.stereo, Stereo(relative=False)(silent)["stereo"])
    with pytest.raises(ConfigError, match="baseline of stereo needs metric"):
        processed(scene(process=[Inverse, {"stereo": {"baseline": 0.06}}]))
    with pytest.warns(UserWarning, match="but it is relative"):
        processed(scene(process=[Inverse, "points"], camera={"intrinsics": sample_media / "K.txt"}))


def test_a_loop_of_ones_own_goes_by_the_stream_or_warns(scene, sample_media):
    batch = pickle.loads(pickle.dumps(scene({"path": sample_media / "depth", "relative": True}).fetch([0])))
    assert torch.equal(Stereo()(batch.to("cpu"))["stereo"], Stereo(relative=True)(batch)["stereo"])
    batch = scene({"path": sample_media / "depth"}).fetch([0])
    with pytest.warns(UserWarning, match="near and far are swapped"):
        assert torch.equal(Stereo()(batch)["stereo"], Stereo(relative=False)(batch)["stereo"])


@pytest.mark.parametrize("size", [(240, 320), (7, 9)])
def test_depth_given_to_a_writer_does_not_get_the_old_depths_holes(scene, paths, size):
    batch, new = scene().fetch([0, 1, 2]), torch.linspace(1, 2, size[1]).expand(3, 1, *size)
    assert not batch.valid.all()
    with Writer({"depth": paths[0]}) as writer:
        writer.write(batch, depth=new, depth_kinds={"depth": "relative"})
    read = scene({"path": paths[1], "relative": True}).fetch([0, 1, 2])
    assert read.valid.all() and (read.depth - new).abs().max() < 1e-3
    assert not batch.valid.all()


@pytest.mark.parametrize("processor", [Stereo, Colorize, Points])
def test_validity_of_another_size_is_named(scene, processor):
    batch = scene().fetch([0])
    batch.depth = torch.ones(1, 1, 7, 9)
    with pytest.raises(ConfigError, match=r"'valid' is \[1, 1, 240, 320\](.|\n)*batch.valid = None"):
        processor()(batch)


def test_depth_and_validity_may_both_lack_the_channel_axis(scene):
    batch = scene().fetch([0, 1, 2])
    bare = Batch(batch.img, batch.depth[:, 0], valid=batch.valid[:, 0])
    for processor in (Colorize(near=1, far=7), Stereo(near=1, far=7)):
        assert all(map(torch.equal, processor(bare).values(), processor(batch).values()))


@pytest.mark.parametrize("processor", [Points, Normals])
def test_geometry_warns_of_relative_depth(scene, sample_media, processor):
    pipe = scene(
        {"path": sample_media / "depth", "relative": True}, camera={"intrinsics": sample_media / "K.txt"}
    )
    with pytest.warns(UserWarning, match="but it is relative"):
        processor()(pipe.fetch([0]))


@pytest.mark.parametrize(
    ("steps", "told"),
    [
        ([{"stereo": {"near": 5, "far": 1}}], "near is 5 and far is 1, but .* smaller is nearer"),
        ([{"colorize": {"near": 50}}], "near is 50 and far is .* smaller is nearer"),
        ([Inverse, {"stereo": {"near": 0, "far": 9}}], "near is 0 and far is 9, but .* larger is nearer"),
    ],
)
def test_a_range_that_runs_against_the_depth_is_warned_of(scene, steps, told):
    with pytest.warns(UserWarning, match=told):
        processed(scene(process=steps))


def test_flat_empty_and_huge_frames(tmp_path):
    depth = torch.tensor([[3.0, 3, 3], [torch.nan] * 3, [-1e6, torch.inf, 1e6]]).view(3, 1, 1, 3)
    batch = Batch(torch.zeros(3, 3, 1, 3), depth, depth_kinds={"depth": "relative"})
    with Writer({"depth": tmp_path / "{index}.png", "img": tmp_path / "rgb/{index}.png"}) as writer:
        writer.write(batch)
    read = Pipeline(img=tmp_path / "rgb", depth={"path": tmp_path, "relative": True}).fetch([0, 1, 2])
    assert read.depth.flatten(1).tolist() == [[3, 3, 3], [0, 0, 0], [-1e6, -1e6, 1e6]]
    assert cv2.imread(str(tmp_path / "2.png"), cv2.IMREAD_UNCHANGED).tolist() == [[0, 0, 65535]]
    with pytest.raises(OutputError, match="up to 65504"), Writer({"depth": tmp_path / "d.mkv"}) as writer:
        writer.write(batch)


def test_relative_depth_has_no_unit(scene):
    with pytest.raises(ConfigError, match="relative is true, but units_per_meter gives metres"):
        scene({"path": "depth", "relative": True, "units_per_meter": 1000})
