"""Several sets in one pipeline, against each set read by itself."""

import json
import pickle
import shutil
import threading
from collections import Counter

import cv2
import numpy as np
import pytest
import torch

from framepipe import ConfigError, DecodeError, PairingError, Pipeline
from framepipe.cli import main
from framepipe.config.load import parse_settings
from tests.loader import numbered

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
PINHOLE = {"fx": 30, "fy": 30, "cx": 15.5, "cy": 11.5}


@pytest.fixture
def sets(tmp_path, sample_media):
    """Each with another layout, size, unit and cameras. One has no depth, and one is video."""
    small, large = numbered.write(tmp_path / "small", 9), numbered.write(tmp_path / "large", 5, (48, 64))
    np.save(tmp_path / "large" / "depth.npy", np.random.default_rng(0).random((5, 24, 32), np.float32))
    return {
        "small": small
        | {"depth": {"path": "depth", "units_per_meter": 1000}, "camera": {"intrinsics": PINHOLE}},
        "bare": {"root": sample_media, "img": "jpeg", "stop": 6},
        "large": large
        | {
            "depth": {"path": "depth.npy", "units_per_meter": 1, "max": 0.5},
            "extra": {"mask": "depth"},
        },
        "film": {
            "root": sample_media,
            "img": "rgb.mp4",
            "depth": {"path": "depth.mkv", "units_per_meter": 5000},
            "camera": {"intrinsics": "K.txt", "poses": "poses.txt"},
        },
    }


def entries(sets, **weights):
    return [{"name": name, "weight": weights.get(name), **keys} for name, keys in sets.items()]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "keys",
    [{"shuffle": True, "cache": "host"}, {"memory_limit": "1MB", "window": 2}],
    ids=["cached", "windows in little memory"],
)
def test_each_sample_is_what_its_own_set_gives(sets, keys, device):
    common = {"transforms": [{"resize": [24, 32]}], "device": device, "window": keys.get("window")}
    pipe = Pipeline(mix=entries(sets), batch_size=7, **common | keys)
    alone = {}
    for name, own in sets.items():
        (alone[name],) = Pipeline(**own, **common, batch_size=100)
    for _ in range(2):
        seen = []
        for batch in pipe:
            seen += batch.index.tolist()
            for at, name in enumerate(batch.source):
                own, number = alone[name], pipe.sampler.sets[name].samples.index(batch.index[at].item())
                assert batch.file[at] == own.file[number]
                assert batch.sequence[at] == f"{name}/{own.sequence[number]}"
                for key, flag in {
                    "img": None,
                    "depth": "valid",
                    "mask": "mask_valid",
                    "pose": "pose_valid",
                    "intrinsics": "intrinsics_valid",
                }.items():
                    if key not in own or own[key] is None:
                        assert not batch[flag][at].any() and batch[key][at].isfinite().all()
                        continue
                    slack = 4 if name == "bare" and device == "cuda" else 0  # who decodes a JPEG varies
                    assert (batch[key][at].float() - own[key][number].float()).abs().mean() <= slack
                    if flag in own:
                        assert batch[flag][at].equal(own[flag][number])
        assert sorted(seen) == list(range(pipe.sampler.samples))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("window", [None, 2])
def test_sets_of_one_size_keep_their_own_units_and_cameras(sets, window, device):
    small = sets["small"]
    alike = {
        "a": small,
        "b": small | {"camera": {"intrinsics": PINHOLE | {"fx": 40}}, "start": 3},
        "c": small | {"depth": {"path": "depth", "units_per_meter": 256, "max": 99}, "step": 2},
    }
    pipe = Pipeline(mix=entries(alike), window=window, batch_size=6, shuffle=True, device=device)
    alone = {name: [*Pipeline(**own, window=window, device=device)] for name, own in alike.items()}
    for batch in [*pipe, pipe.fetch([-1, 0, 9, 1])]:
        numbers = zip(batch.source, batch.index.tolist(), strict=True)
        own = [alone[name][pipe.sampler.sets[name].samples.index(index)] for name, index in numbers]
        for key in ("img", "depth", "valid", "intrinsics"):
            assert batch[key].equal(torch.cat([each[key] for each in own]))


def test_fetch_keeps_its_order_and_a_mix_pickles(sets):
    pipe = Pipeline(mix=entries(sets), transforms=[{"resize": [24, 32]}], device="cpu")
    batch = pickle.loads(pickle.dumps(pipe)).fetch([10, 0, 9, 1, 15])
    assert batch.source == ["bare", "small", "bare", "small", "large"]
    assert batch.valid.flatten(1).any(1).tolist() == [False, True, False, True, True]
    assert not pipe.fetch([9]).valid.any()
    assert pipe.explain()["film.depth"].decoder == "pyav"


def test_a_set_without_lenses_passes_through_undistort_and_register(sets):
    camera = {
        "intrinsics": PINHOLE,
        "distortion": {"k1": 0.1},
        "depth": {
            "intrinsics": PINHOLE,
            "to_img": [[1, 0, 0, 0.1], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]],
        },
    }
    two = {"lens": sets["small"] | {"camera": camera}, "plain": sets["small"] | {"camera": None}}
    steps = {"transforms": ["undistort", "register"], "device": "cpu"}
    batch = Pipeline(mix=entries(two), **steps).fetch([2, 11])
    expected = Pipeline(**two["lens"], **steps).fetch([2]), Pipeline(**two["plain"], device="cpu").fetch([2])
    for key in ("img", "depth", "valid"):
        assert batch[key].equal(torch.cat([each[key] for each in expected]))
    two["plain"]["camera"] = {"intrinsics": PINHOLE, "distortion": {"model": "fisheye", "k1": 0.1}}
    with pytest.raises(ConfigError, match="plain sees depth through a fisheye"):
        Pipeline(mix=entries(two))


def test_thirty_sets_take_no_more_threads_than_one(tmp_path):
    keys = numbered.write(tmp_path, 60)

    def threads(mix):
        pipe = Pipeline(
            **keys, mix=mix, batch_size=4, threads=2, memory_limit="50KB", shuffle=True, device="cpu"
        )
        before, most, files = set(threading.enumerate()), 0, set()
        for batch in pipe:
            numbered.assert_right(batch)
            most, files = max(most, len(set(threading.enumerate()) - before)), files | {*batch.file}
        assert len(files) == 60
        return most

    assert threads([{"start": 2 * n, "stop": 2 * n + 2} for n in range(30)]) <= 4  # two read, two decode


def test_damage_stays_in_its_set(tmp_path):
    first, second = numbered.write(tmp_path / "a", 3), numbered.write(tmp_path / "b", 3)
    (tmp_path / "a" / "depth" / "2.png").write_bytes(b"no picture")
    cv2.imwrite(str(tmp_path / "b" / "depth" / "0.png"), np.ones((24, 32), np.uint8))
    mix = [first, second | {"depth": None}, second | {"stop": 1}]
    pipe = Pipeline(mix=mix, batch_size=4, on_error="skip", device="cpu")
    assert sorted(index for batch in pipe for index in batch.index.tolist()) == [0, 1, 3, 4, 5, 6]
    with pytest.raises(DecodeError, match=r"2\.png"):
        list(Pipeline(mix=mix, device="cpu"))


@pytest.fixture
def file(tmp_path):
    numbered.write(tmp_path / "sets" / "one", 4)
    numbered.write(tmp_path / "two", 2)
    (tmp_path / "sets" / "one.yaml").write_text(
        "img: one/rgb\ndepth: {path: one/depth, units_per_meter: 100}\nbatch_size: 9\n"
    )
    (tmp_path / "mix.yaml").write_text(
        "img: {dtype: float32}\ndepth: {max: 300}\nbatch_size: 2\nmix:\n"
        "  - {from: sets/one.yaml, weight: 1}\n"
        "  - {name: two, root: two, img: rgb, weight: 2}\n"
    )
    return tmp_path / "mix.yaml"


def test_keys_come_from_the_top_level_a_file_the_entry_and_settings(file):
    one, two = Pipeline.from_yaml(file).config.mix
    assert (one.name, one.img.dtype, one.depth.max, one.depth.units_per_meter) == ("one", "float32", 300, 100)
    assert (two.depth, two.root) == (None, str(file.parent / "two"))
    pipe = Pipeline.from_yaml(file, **parse_settings(["mix.one.weight=4", "mix.1.depth=depth"]))
    assert [each.per_epoch for each in pipe.sampler.sets.values()] == [4, 2]
    assert (pipe.config.batch_size, pipe.config.mix[1].depth.max) == (2, 300)
    assert Pipeline(**pipe.config.model_dump()).config.mix == pipe.config.mix


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("mix.two.wieght=2", r"mix\[1\].wieght(.|\n)*mix\[1\].weight"),
        ("mix.two.weight=null", "one has a weight and two none"),
        ("mix.two.weight=0", "above 0"),
        ("mix.two.name=one", "two sets are called 'one'"),
        ("mix.two.batch_size=2", "same for all sets"),
        ("mix.two.img.dtype=uint8", "float32 in set one, but uint8 in set two"),
        ("mix.three.weight=1", "Its sets are: one, two"),
        ("mix.two.root=absent", "Set two: root"),
        ("mix.two.from=FILE", "itself a mix"),
        ("mix=[a.yaml]", "should be a set's keys"),
        ("window=3", "Set two has no sequence"),
        ("shufle=true", "Did you mean shuffle"),
    ],
)
def test_mistakes_are_named(file, setting, message):
    with pytest.raises(ConfigError, match=message):
        Pipeline.from_yaml(file, **parse_settings([setting.replace("FILE", str(file))]))


def test_a_fault_in_an_included_file_names_its_line(file):
    (file.parent / "sets" / "one.yaml").write_text("img: one/rgb\nstep: -1\n")
    with pytest.raises(ConfigError, match=r"one\.yaml, line 2: mix\[0\].step"):
        Pipeline.from_yaml(file)


def test_what_a_mix_passes_over_or_doubts_is_warned_of(file, caplog):
    with (file.parent / "sets" / "one.yaml").open("a") as included:
        included.write("transforms: [resize: 8]\n")
    Pipeline.from_yaml(file, mix={"two": {"depth": "depth", "weight": 0.001}})
    for words in (
        "not its transforms",
        "in metres in set one, but as stored in set two",
        "two gets no sample",
    ):
        assert words in caplog.text


def test_check_reports_each_set(file, capsys):
    assert main(["check", str(file)]) == 0
    assert "one, 33.3% of an epoch" in capsys.readouterr().out
    assert main(["preview", str(file), "-o", str(file.with_suffix(".png"))]) == 0
    shutil.rmtree(file.parent / "two")
    (file.parent / "sets" / "one" / "depth" / "1.png").unlink()
    capsys.readouterr()
    assert main(["check", str(file), "--json"]) != 0
    report = json.loads(capsys.readouterr().out)
    assert [fault["message"][:8] for fault in report["faults"]] == ["Set one:", "Set two:"]
    assert report["sets"]["one"]["samples"] == 3
    with pytest.raises(PairingError, match="Set one"):
        Pipeline.from_yaml(file)


def test_check_reports_what_the_order_leaves_out(file, capsys):
    assert main(["check", str(file), "--set", "mix.two.weight=0.001", "--json"]) == 0
    assert "two gets no sample" in "".join(json.loads(capsys.readouterr().out)["warnings"])


def test_run_writes_each_sample_of_a_mix_once(file):
    output = f"output.depth={file.parent}/out/{{sequence}}/{{name}}.npy"
    assert main(["run", str(file), "--set", output]) == 0
    assert Counter(path.parts[-3] for path in file.parent.glob("out/*/*/*.npy")) == {"one": 4, "two": 2}
    assert main(["run", str(file), "--set", output, "--set", "mix.one.img.decoder=cpu", "--resume"]) == 0


def test_check_finds_sizes_that_cannot_share_a_batch(file, capsys):
    numbered.write(file.parent / "two", 2, (8, 8))
    assert main(["check", str(file)]) != 0
    assert "differ in size" in capsys.readouterr().out
    assert main(["check", str(file), "--set", "transforms=[resize: [8, 8]]"]) == 0


def test_ranks_agree_on_the_size_and_views_drawn_for_a_mixed_batch(sets, tmp_path):
    archive = shutil.make_archive(str(tmp_path / "packed"), "zip", sets["small"]["root"])
    mix = entries(sets | {"small": sets["small"] | {"root": archive}})
    keys = {"mix": mix, "views": {"count": [1, 3], "frames_per_batch": 4}, "shuffle": True, "device": "cpu"}
    keys["transforms"] = [{"fit": {"sizes": [[12, 16], [8, 16]]}}]
    first, second = (
        [batch.depth.shape for batch in Pipeline(**keys, shard={"rank": rank, "world_size": 2})]
        for rank in (0, 1)
    )
    assert first == second and {shape[-2:] for shape in first} == {(12, 16), (8, 16)}
