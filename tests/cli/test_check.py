import shutil

import cv2
import numpy as np
import pytest

from framepipe.survey import check as survey

MILLIMETRES = "depth.units_per_meter=1000"


@pytest.fixture
def check(framepipe, shot):
    def call(*settings, img="rgb", depth="depth", flags=("--json",)):
        sets = [word for setting in settings for word in ("--set", setting)]
        return framepipe("check", "--root", shot, "--img", img, "--depth", depth, *sets, *flags)

    return call


def rewrite_depth(shot, change, suffix=".png"):
    for path in sorted((shot / "depth").iterdir()):
        depth = change(cv2.imread(str(path), cv2.IMREAD_UNCHANGED))
        path.unlink()
        path = path.with_suffix(suffix)
        np.save(path, depth) if suffix == ".npy" else cv2.imwrite(str(path), depth)


def cut(path, size):
    path.write_bytes(path.read_bytes()[:size])


def faulty_files(result, shot):
    files = (fault["file"] for fault in result.json["faults"] if fault["file"])
    return sorted(file.removeprefix(str(shot))[1:].replace("\\", "/") for file in files)


@pytest.mark.parametrize("depth", ["depth", "depth.mkv"])
def test_sound_data_is_described(check, shot, device, depth):
    result = check(
        MILLIMETRES, f"device={device}", "camera={intrinsics: K.txt, poses: poses.txt}", depth=depth
    )
    report = result.json
    assert (result.status, report["ok"], report["faults"], report["warnings"]) == (0, True, [], [])
    assert (report["samples"], report["poses"], report["intrinsics"][0]) == (24, 24, [280, 0, 159.5])
    img = report["streams"]["img"]
    assert (img["format"], img["sizes"]) == ("PNG, 8-bit RGB", {"320x240": 24})
    assert img["decoder"] == ("opencv" if device.type == "cpu" else "cuda_png")
    codes = np.stack([cv2.imread(str(path), cv2.IMREAD_UNCHANGED) for path in (shot / "depth").iterdir()])
    metres = codes[codes > 0] / 1000
    found = report["streams"]["depth"]["depth"]
    assert [found["min"], found["max"], found["holes"]] == pytest.approx(
        [metres.min(), metres.max(), np.mean(codes == 0)]
    )
    assert found["median"] == pytest.approx(np.median(metres), rel=0.05)


def test_every_fault_is_reported_at_once(check, shot, device):
    cut(shot / "rgb/000003.png", 2000)
    cut(shot / "depth/000003.png", 2000)
    cut(shot / "depth/000010.png", 0)
    (shot / "depth/000020.png").unlink()
    shutil.copy(shot / "rgb/000005.png", shot / "depth/000005.png")
    cv2.imwrite(str(shot / "rgb/000012.png"), np.zeros((120, 160, 3), np.uint8))
    result = check("batch_size=4", f"device={device}")
    assert (result.status, result.err) == (1, "")
    assert faulty_files(result, shot) == [
        "depth/000003.png",
        "depth/000005.png",
        "depth/000010.png",
        "rgb/000003.png",
    ]
    text = check("batch_size=4", flags=()).out
    for told in (
        "has no depth frame: 000020.png",
        "looks colour-mapped",
        "160x120",
        "Likewise: ",
        "6 faults",
    ):
        assert told in text


def test_the_quick_check_finds_cut_and_odd_files_and_deep_finds_the_rest(check, shot, monkeypatch):
    monkeypatch.setattr(survey, "SPREAD_SAMPLES", 2)
    cut(shot / "jpeg/000004.jpg", 3000)
    cut(shot / "depth/000006.png", 0)
    cv2.imwrite(str(shot / "depth/000008.png"), np.ones((24, 32), np.uint16))
    damaged = bytearray((shot / "depth/000011.png").read_bytes())
    damaged[5000] ^= 1
    (shot / "depth/000011.png").write_bytes(damaged)
    quick = check(img="jpeg")
    assert faulty_files(quick, shot) == ["depth/000006.png", "jpeg/000004.jpg"]
    assert (quick.json["samples_read"], quick.json["streams"]["depth"]["sizes"]) == (
        5,
        {"320x240": 2, "32x24": 1},
    )
    assert "depth comes in 2 sizes" in quick.json["warnings"][0]
    deep = check(img="jpeg", flags=("--json", "--deep"))
    assert faulty_files(deep, shot) == ["depth/000006.png", "depth/000011.png", "jpeg/000004.jpg"]


def test_a_cut_video_is_found_quickly(check, shot, monkeypatch):
    monkeypatch.setattr(survey, "SPREAD_SAMPLES", 1)
    cut(shot / "depth.mkv", 200_000)
    assert "depth.mkv#23" in faulty_files(check(depth="depth.mkv"), shot)


def test_mixed_sizes_are_sound_once_a_transform_makes_them_equal(check, shot):
    cv2.imwrite(str(shot / "rgb/000012.png"), np.zeros((120, 160, 3), np.uint8))
    report = check("batch_size=4", "transforms=[resize: [60, 80]]").json
    assert (report["faults"], report["warnings"]) == ([], [])


@pytest.mark.parametrize(
    ("setting", "told"),
    [
        ("transforms=[random_crop: 900]", "random_crop"),
        ("window=100", "window spans 100"),
        ("decoder=nvdec", "cannot read"),
        ("camera.poses=absent.txt", "absent.txt"),
    ],
)
def test_keys_that_do_not_fit_the_data_exit_with_2(check, setting, told):
    result = check(setting)
    assert result.status == 2
    assert told in result.json["faults"][0]["message"]


@pytest.mark.parametrize(
    ("change", "suffix", "setting", "told"),
    [
        (lambda codes: codes, ".png", "depth.units_per_meter=1", "median of 3395 m, which is implausible"),
        (lambda codes: codes / 1000, ".npy", MILLIMETRES, "median of 0.003395 m, which is implausible"),
        (lambda codes: codes * 0, ".png", MILLIMETRES, "is empty in 24 of 24 frames"),
        (lambda codes: codes * 0, ".png", "seed=0", "is empty in 24 of 24 frames"),
        (lambda codes: codes * np.nan, ".npy", "seed=0", "is empty in 24 of 24 frames"),
        (
            lambda codes: codes & 0xFF00,
            ".png",
            MILLIMETRES,
            "lost its low bits: every code is a multiple of 256",
        ),
        (
            lambda codes: codes // 32 * 257,
            ".png",
            "seed=0",
            "lost its low bits: every code is a multiple of 257",
        ),
        (lambda codes: codes << 3, ".png", MILLIMETRES, "encoding: rotated_bits"),
        (lambda codes: codes >> 5, ".png", "seed=0", "no 16-bit code is over 255"),
        (lambda codes: (codes >> 5) / np.float32(255), ".npy", "seed=0", "its values are 8-bit steps"),
        (lambda codes: (codes >> 5).astype(np.uint8), ".png", "seed=0", "stored in 8 bits"),
        (lambda codes: (codes >> 5).astype(np.uint8), ".jpg", "seed=0", "stored as JPEG"),
        (lambda codes: codes - 1, ".png", MILLIMETRES, "depth.invalid: [0, 65535]"),
        (lambda codes: np.where(codes, codes / 1000, 1e10), ".npy", "seed=0", "set depth.max"),
        (lambda codes: np.where(codes, codes, -1.0), ".npy", MILLIMETRES, "set depth.min: 0"),
    ],
)
def test_doubtful_depth_gets_one_warning(check, shot, change, suffix, setting, told):
    rewrite_depth(shot, change, suffix)
    result = check(setting)
    (warning,) = result.json["warnings"]
    assert result.status == 0
    assert told in warning


def test_a_camera_or_depth_of_another_shape_is_a_warning(check, shot):
    rewrite_depth(shot, lambda codes: codes[:, :240])
    shapes, camera = check("camera.intrinsics=[525, 525, 319.5, 239.5]").json["warnings"]
    assert "img is 320x240 and depth is 240x240" in shapes
    assert "principal point (319.5, 239.5)" in camera


def test_processors_are_not_imported(check, tmp_path):
    (tmp_path / "mine.py").write_text("raise SystemExit('imported')")
    assert check("process=mine.py:f").status == 0


@pytest.mark.parametrize(
    ("preset", "folder"),
    [("tum", "tum_fr1_rpy"), ("redwood", "redwood_livingroom1"), ("tartanair", "tartanair_v2")],
)
def test_real_captures_raise_no_alarm(framepipe, data, preset, folder):
    report = framepipe("check", "--preset", preset, "--root", data / folder, "--json").json
    assert (report["faults"], report["warnings"]) == ([], [])


def test_each_corrupt_png_is_named(framepipe, data):
    folder = data / "pngsuite/corrupt"
    assert faulty_files(framepipe("check", "--img", folder, "--json"), folder) == sorted(
        p.name for p in folder.iterdir()
    )
