import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from framepipe import ConfigError
from framepipe.batch import FIELDS
from framepipe.config.camera import Poses
from framepipe.config.encoding import PackedFloat16
from framepipe.config.load import load_config, parse_settings
from framepipe.config.pair import Pair
from framepipe.config.schema import RESERVED_NAMES, Config
from framepipe.config.stream import Stream


def keywords(**keys):
    return load_config(None, {"img": "rgb", **keys})


def test_preset_then_file_then_keywords(tmp_path):
    (tmp_path / "p.yaml").write_text("preset: 7scenes\ndepth: {invalid: [1]}\nbatch_size: 4\nseed: 3\n")
    config = load_config(tmp_path / "p.yaml", {"depth": "filtered", "batch_size": 8, "seed": None})
    assert (config.depth.path, config.depth.units_per_meter, config.depth.invalid) == ("filtered", 1000, (1,))
    assert (config.batch_size, config.seed, config.camera.intrinsics.fx) == (8, 0, 585)


def test_null_removes():
    config = keywords(preset="tartanair", depth={"units_per_meter": None}, extra={"flow": None}, camera=None)
    assert (config.depth.units_per_meter, config.extra, config.camera.poses) == (None, {}, None)
    assert keywords(preset="tum", depth=None).streams.keys() == {"img"}


def test_what_replaces_a_presets_value_takes_none_of_it():
    camera = keywords(preset="tum", camera={"intrinsics": "K.txt", "poses": "slam.txt"}).camera
    assert (camera.intrinsics.path, camera.intrinsics.fx, camera.poses.optional) == ("K.txt", None, False)
    assert keywords(preset="tum", camera={"intrinsics": {"fx": 517.3}}).camera.intrinsics.fy == 525
    assert keywords(preset="scannet", camera={"intrinsics": [1, 2, 3, 4]}).camera.intrinsics.path is None
    assert keywords(preset="tartanair", depth={"encoding": PackedFloat16()}).depth.encoding == PackedFloat16()


def test_an_encodings_keys_merge():
    encoding = keywords(preset="iw3", depth={"encoding": {"max": 9}}).depth.encoding
    assert (encoding.name, encoding.max) == ("frame_range", 9)


def test_paths_belong_to_whoever_names_them(tmp_path, monkeypatch):
    (tmp_path / "pipes").mkdir()
    (tmp_path / "pipes/p.yaml").write_text("img: rgb\nprocess: [my.py:blur]\noutput: {img: out/a.mp4}\n")
    monkeypatch.chdir(tmp_path)
    config = load_config("pipes/p.yaml", {"output": {"depth": "b.mkv"}})
    assert (config.root, config.img.path) == (str(tmp_path / "pipes"), "rgb")
    assert str(tmp_path / "pipes/my.py") in repr(config.process).replace("\\\\", "\\")
    assert [each.path for each in config.output.values()] == [
        str(tmp_path / "pipes/out/a.mp4"),
        str(tmp_path / "b.mkv"),
    ]
    assert load_config("pipes/p.yaml", {"root": ["a", Path("b")]}).roots == (
        str(tmp_path / "a"),
        str(tmp_path / "b"),
    )
    assert keywords().root == str(tmp_path)
    assert keywords(root="~/x").root == os.path.join(os.path.expanduser("~"), "x")


def test_python_values():
    config = keywords(
        img=Path("rgb"),
        depth=Stream(path="d", kind="depth", units_per_meter=2),
        extra={"flow": (Path(name) for name in ("1.flo", "2.flo"))},
        batch_size=np.int64(4),
        window=np.int64(3),
        pair="order",
        sampler=range(3),
    )
    assert (config.img.path, config.depth.units_per_meter, config.batch_size) == ("rgb", 2, 4)
    assert (config.extra["flow"].kind, config.extra["flow"].path) == ("flow", ("1.flo", "2.flo"))
    assert (config.window.length, config.pair.by) == (3, "order")
    assert pickle.loads(pickle.dumps(config)) == config


def test_the_callers_keys_are_left_as_they_were():
    keys = {"img": "rgb", "pair": {"list": Path("l.txt")}, "camera": {"poses": "p.txt"}}
    load_config(None, keys)
    assert keys == {"img": "rgb", "pair": {"list": Path("l.txt")}, "camera": {"poses": "p.txt"}}


@pytest.mark.parametrize(
    ("given", "name"), [(1, "cuda:1"), (torch.device("cuda", 0), "cuda:0"), ("CPU", "cpu")]
)
def test_devices(given, name):
    assert keywords(device=given).device == name


@pytest.mark.parametrize(
    ("given", "size"),
    [("2GB", 2 * 10**9), ("1.5 GiB", 3 * 2**29), ("512m", 512 * 10**6), (1e9, 10**9), (64, 64)],
)
def test_byte_sizes(given, size):
    assert keywords(memory_limit=given).memory_limit == size


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({"batchsize": 2}, "batch_size"),
        ({"Shufle": True}, "shuffle"),
        ({"dpeth": None}, "depth"),
        ({"dtype": "float32"}, "img.dtype or depth.dtype"),
        ({"units_per_meter": 1000}, "depth.units_per_meter or extra.NAME.units_per_meter"),
        ({"depth_scale": 1000}, "depth.units_per_meter or extra.NAME.units_per_meter"),
        ({"num_workers": 4}, "threads"),
        ({"unmatched": "drop"}, "pair.unmatched"),
        ({"depth": {"path": "d", "units_per_metre": 1}}, "depth.units_per_meter"),
        ({"depth": {"pth": "d"}}, "depth.path"),
        ({"depth": {"path": "d", "batch_size": 2}}, "batch_size"),
        ({"pair": {"tolerance": 1}}, "pair.tolerance_s"),
        ({"shard": {"rnak": 0}}, "shard.rank"),
        ({"extra": {"m": {"path": "m", "knd": "mask"}}}, "extra.m.kind"),
        ({"transforms": [{"reszie": [2, 2]}]}, "transforms[0].resize"),
        ({"output": {"img": {"path": "a.jpg", "qualty": 9}}}, "output.img.quality"),
        ({"cache": "hots"}, "host"),
        ({"preset": "TUM"}, "tum"),
    ],
)
def test_a_slip_gets_the_nearest_right_word(keys, advice):
    with pytest.raises(ConfigError) as refusal:
        keywords(**keys)
    assert str(refusal.value).split("\n")[1] == f"  Did you mean {advice}?"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"batch_size": 0}, "batch_size: 0 should be at least 1"),
        ({"batch_size": True}, "batch_size: True should be a whole number"),
        ({"batch_size": 2.5}, "batch_size: 2.5 should be a whole number"),
        ({"threads": "many"}, "threads: 'many' should be a whole number, or 'auto'"),
        ({"memory_limit": "2 gigs"}, "memory_limit: '2 gigs' should be auto, or a size such as"),
        ({"memory_limit": 0.5}, "memory_limit: 0.5 should be auto, or a size such as"),
        ({"device": "gpu"}, "device: 'gpu' should be auto, cpu, cuda"),
        ({"version": 2}, "version: 2 is newer than this framepipe"),
        ({"img": None}, "img is not set"),
        ({"img": 5}, "img.path: 5 should be text, or a list"),
        ({"img": ""}, "img: the path is empty"),
        ({"depth": {"units_per_meter": 1}}, "depth.path is missing"),
        ({"depth": {"path": "d", "units_per_meter": 0}}, "depth.units_per_meter: 0 should be above 0"),
        ({"depth": {"path": "d", "kind": "flow"}}, "is always of kind depth"),
        ({"window": {"length": 0}}, "window.length: 0 should be at least 1"),
        ({"shard": {"rank": 2, "world_size": 2}}, "rank below its world_size"),
        ({"extra": {"pose": "p"}}, "'pose', which is a field of Batch"),
        ({"extra": {"a": "p", "a_valid": "q"}}, "'a_valid', which is a field of Batch"),
        ({"pair": {"offset": {"dpeth": 1}}, "depth": "d"}, "offset only for: depth"),
        ({"camera": {"intrinsics": {"fx": 1}}}, "lacks fy, cx, cy"),
        ({"camera": {"intrinsics": [[1, 2], [3, 4]]}}, "should be a file, a 3x3 matrix"),
        ({"sampler": "random"}, "sampler: 'random' should be an iterable"),
        ({"root": []}, "at least one folder"),
        ({"root": 7}, "root: 7 should be text, or a list"),
    ],
)
def test_a_wrong_value_is_named_with_its_key(keys, message):
    with pytest.raises(ConfigError) as refusal:
        keywords(**keys)
    assert message in str(refusal.value).split("\n")[0]


def test_settings_are_read_as_yaml_is():
    settings = ["depth=0010", "depth.invalid=[0, 1e10]", "img=*.png", "root=C:\\a #1", "shuffle=true"]
    settings += [
        "output.depth={name}.npy",
        "pair.by=time",
        "pair.offset=-1",
        "camera=null",
        "window=4",
        "window.pad=yes",
    ]
    assert parse_settings(settings) == {
        "depth": {"path": "0010", "invalid": [0, 1e10]},
        "img": "*.png",
        "root": "C:\\a #1",
        "shuffle": True,
        "output": {"depth": "{name}.npy"},
        "pair": {"by": "time", "offset": -1},
        "camera": None,
        "window": {"length": 4, "pad": True},
    }
    assert parse_settings(["img={image,color}", "depth={path: 007}"]) == {
        "img": "{image,color}",
        "depth": {"path": "007"},
    }
    for wrong in ("shuffle", "a..b=1", "transforms=[{resize: [2, 2]]"):
        with pytest.raises(ConfigError, match="--set"):
            parse_settings([wrong])


def test_the_first_fields_of_a_batch_are_reserved():
    """A later field may not take a name from users' streams."""
    assert set(FIELDS[: FIELDS.index("pose_valid") + 1]) <= RESERVED_NAMES


def test_every_key_is_described():
    schema = Config.model_json_schema()
    parts = [schema, *(schema["$defs"][name] for name in ("Pair", "Window", "Shard", "Intrinsics", "Poses"))]
    assert all("description" in key for part in parts for key in part["properties"].values())
    assert "sampler" not in schema["properties"]


def test_torch_is_not_imported():
    code = "import sys, framepipe.config.load, framepipe.catalog.build; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("page", "model"), [("configuration", Config), ("pairing", Pair), ("cameras", Poses)]
)
def test_the_manual_has_every_key(page, model):
    text = (Path(__file__).parents[2] / "docs" / f"{page}.md").read_text(encoding="utf-8")
    assert [key for key in model.model_fields if f"`{key}`" not in text] == []
