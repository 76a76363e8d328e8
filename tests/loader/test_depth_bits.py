"""8-bit and deeper files in one depth stream."""

import cv2
import numpy as np
import pytest

from framepipe import DecodeError, Pipeline
from framepipe.config.load import load_config
from framepipe.survey.check import check
from tests.catalog.folders import write_video
from tests.decode import clips

MILLIMETRES = {"units_per_meter": 1000}


def scene(root, count, shallow, suffix=".png", level=200, **depth):
    for name in ("rgb", "depth"):
        (root / name).mkdir()
    for number in range(count):
        cv2.imwrite(str(root / "rgb" / f"{number}.png"), np.zeros((8, 8, 3), np.uint8))
        codes = np.full((8, 8), level, np.uint8) if number in shallow else np.full((8, 8), 2000, np.uint16)
        path = root / "depth" / f"{number}{suffix}"
        np.save(path, codes) if suffix == ".npy" else cv2.imwrite(str(path), codes)
    return {"root": str(root), "img": "rgb", "depth": {"path": "depth", **depth}}


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pgm", ".npy"])
@pytest.mark.parametrize("shallow", [{1, 3, 5}, {0}, {0, 1, 2, 3, 4}], ids=str)
def test_the_8_bit_files_are_refused_in_any_order(tmp_path, device, suffix, shallow):
    keys = scene(tmp_path, 6, shallow, suffix, **MILLIMETRES) | {"device": device}
    for more in ({"batch_size": 6, "threads": 4}, {"batch_size": 1, "shuffle": True}):
        with Pipeline(**keys, **more, on_error="skip") as pipe:
            assert {metres for batch in pipe for metres in batch.depth.flatten().tolist()} == {2}
            assert {each["index"] for each in pipe.stats()["skipped"]} == shallow
    with Pipeline(**keys) as pipe, pytest.raises(DecodeError, match=rf"{min(shallow)}\{suffix}.*has 8 bits"):
        pipe.fetch([min(shallow)])


def test_one_deep_file_among_many_8_bit_ones_is_refused(tmp_path):
    with Pipeline(**scene(tmp_path, 60, set(range(60)) - {1}, units_per_meter=25), device="cpu") as pipe:
        assert pipe.fetch([0, 59]).depth.unique().tolist() == [8]
        with pytest.raises(DecodeError, match=r"1\.png.*more than 8 bits"):
            pipe.fetch([1])


def test_clips_are_held_to_it_too(tmp_path):
    write_video(tmp_path / "a.mkv", 2)
    clips.write(tmp_path / "b.mkv", "ffv1", 2, pix_fmt="gray16le")
    with Pipeline(root=tmp_path, img="*.mkv", depth={"path": "*.mkv", **MILLIMETRES}, device="cpu") as pipe:
        assert pipe.fetch([2]).depth.max() > 1
        with pytest.raises(DecodeError, match=r"a\.mkv#1.*8 bits.*b\.mkv"):
            pipe.fetch([1])


@pytest.mark.parametrize(
    ("level", "depth", "wanted", "warned"),
    [
        (200, {}, [200, 2000], True),
        (0, MILLIMETRES, [0, 2], False),
        (51, {"encoding": {"name": "frame_range", "min": 0, "max": 65535}}, [13107, 2000], False),
    ],
    ids=["no unit", "an empty frame", "an encoding that spans the bits"],
)
def test_right_values_are_delivered(tmp_path, caplog, level, depth, wanted, warned):
    with Pipeline(**scene(tmp_path, 4, {0, 2}, level=level, **depth), device="cpu") as pipe:
        assert [batch.depth.max().item() for batch in pipe] == pytest.approx(2 * wanted)
    assert ["8-bit" in message for message in caplog.messages] == [True] * warned


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pgm"])
@pytest.mark.parametrize("depth", [MILLIMETRES, {}], ids=["unit", "no unit"])
def test_check_finds_one_among_many(tmp_path, suffix, depth):
    report = check(load_config(None, scene(tmp_path, 200, {101}, suffix, **depth) | {"device": "cpu"}))
    (told,) = [str(fault.error) for fault in report.faults] if depth else report.warnings
    assert f"101{suffix}" in told and "bit" in told
