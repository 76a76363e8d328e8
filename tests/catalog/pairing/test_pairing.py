import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from framepipe import PairingError
from framepipe.catalog.pairing.nearest import closest_first
from tests.catalog.folders import catalog_of, files, paired, pairs, touch, write_video


def make(root, img, depth):
    touch(root, "rgb/{}.png", img)
    touch(root, "depth/{}.png", depth)


def stems(catalog):
    return [(img.removesuffix(".png"), depth.removesuffix(".png")) for img, depth in pairs(catalog)]


@pytest.mark.parametrize(
    ("img", "depth"),
    [
        (["cat", "dog"], ["cat", "dog"]),
        (["photo"], ["scan"]),
        (["rgb_2", "rgb_10"], ["d0002", "d0010"]),
        (["cam1_7", "cam1_8"], ["tof2_v3_7", "tof2_v3_8"]),
        (["26_0_0001", "33_0_0001"], ["26_d", "33_d"]),
        (["1.100", "1.133"], ["1.104", "1.129"]),
    ],
)
def test_auto(tmp_path, caplog, img, depth):
    make(tmp_path, img, depth)
    assert stems(paired(tmp_path)) == list(zip(img, depth, strict=True))
    assert not caplog.text


def test_orphans_are_named_on_each_side(tmp_path, caplog):
    make(tmp_path, [1, 2, 3, 4], [1, 3, 9])
    with pytest.raises(PairingError) as refusal:
        paired(tmp_path)
    assert str(refusal.value).replace(str(tmp_path), "").replace("\\", "/").split("\n") == [
        "2 of 4 images in '/rgb' have no depth frame: 2.png, 4.png",
        "  1 of 3 depth frames in '/depth' has no image: 9.png",
        "  Matched by name against '/depth' (3 frames).",
        "  To go on without them, set pair.unmatched: drop",
    ]
    assert stems(paired(tmp_path, pair={"unmatched": "drop"})) == [("1", "1"), ("3", "3")]
    assert "2.png, 4.png" in caplog.text


@pytest.mark.parametrize("name", ["{}", "depth_{}"])
def test_a_constant_offset_is_suggested_and_never_dropping(tmp_path_factory, name):
    root = tmp_path_factory.mktemp("offset")
    make(root, [1, 2, 3], map(name.format, [0, 1, 2]))
    with pytest.raises(PairingError, match=r"set pair\.offset: -1") as refusal:
        paired(root)
    assert "drop" not in str(refusal.value)
    assert stems(paired(root, pair={"offset": -1})) == [(str(n + 1), name.format(n)) for n in range(3)]
    with pytest.raises(PairingError, match=r"set pair\.offset: -1"):
        paired(root, pair={"offset": 1})


def test_each_stream_may_have_its_own_offset(tmp_path):
    make(tmp_path, [1, 2], [0, 1])
    touch(tmp_path, "mask/{}.png", [1, 2])
    with pytest.raises(PairingError, match=r"set pair\.offset\.depth: -1"):
        paired(tmp_path, extra={"mask": "mask"})
    catalog = paired(tmp_path, extra={"mask": "mask"}, pair={"offset": {"depth": -1}})
    assert (files(catalog, "depth"), files(catalog, "mask")) == (["0.png", "1.png"], ["1.png", "2.png"])


def test_other_padding_suggests_numbers(tmp_path):
    make(tmp_path, [9, 10], ["09", "10"])
    with pytest.raises(PairingError, match=r"set pair\.by: number"):
        paired(tmp_path)
    assert stems(paired(tmp_path, pair="number")) == [("9", "09"), ("10", "10")]


def test_order_is_never_guessed(tmp_path):
    make(tmp_path, "ab", "xy")
    with pytest.raises(PairingError, match=r"set pair\.by: order"):
        paired(tmp_path, pair={"unmatched": "drop"})
    assert stems(paired(tmp_path, pair={"by": "order"})) == [("a", "x"), ("b", "y")]


@pytest.mark.parametrize("twins", [["1.png", "1.jpg", "2.png"], ["l_1.png", "r_1.png", "l_2.png"]])
def test_two_files_with_one_key_suggest_a_glob(tmp_path, twins):
    touch(tmp_path, "rgb/{}", twins)
    touch(tmp_path, "depth/{}.png", [1, 2])
    with pytest.raises(PairingError, match=r"(?s)Two files of img .* 1: .*glob, such as '(l_)?\*\."):
        paired(tmp_path)


def test_both_streams_in_one_folder(tmp_path):
    touch(tmp_path, "{}_color.png", [1, 2])
    touch(tmp_path, "{}_depth.png", [1, 2])
    for img in (".", "*.png"):
        with pytest.raises(
            PairingError, match=r"glob of its own, such as '\*_color\.png' and '\*_depth\.png'"
        ):
            paired(tmp_path, img=img, depth="*_depth.png")
    catalog = paired(tmp_path, img="*_color.png", depth="*_depth.png")
    assert stems(catalog) == [("1_color", "1_depth"), ("2_color", "2_depth")]
    halves = {"img": {"path": ".", "region": "left"}, "depth": {"path": ".", "region": "right"}}
    assert len(paired(tmp_path, **halves)) == 4


@pytest.mark.parametrize(
    ("img", "depth"),
    [("{}/rgb.png", "{}/raw.png"), ("{}/rgb/1.png", "{}/depth/1.png"), ("rgb/{}/1.png", "d/{}/1.png")],
)
def test_a_folder_for_each_frame(tmp_path, img, depth):
    touch(tmp_path, img, ["den", "hall", "yard"])
    touch(tmp_path, depth, ["hall", "yard"])
    catalog = paired(tmp_path, img=img.format("*"), depth=depth.format("*"), pair={"unmatched": "drop"})
    for stream, pattern in (("img", img), ("depth", depth)):
        expected = [str(tmp_path / pattern.format(room)) for room in ("hall", "yard")]
        assert catalog.sources[stream].names(catalog.frames[stream]) == expected


@pytest.mark.parametrize(
    ("img", "depth"),
    [
        ("seq{0}/rgb_{1}.png", "seq{0}/depth_{1:03}.png"),
        ("seq{0}/seq{0}_rgb_{1}.png", "seq{0}/seq{0}_depth_{1}.png"),
        ("rgb{0}/{1}.png", "depth_0{0}/d{1}.png"),
    ],
)
def test_numbers_count_within_their_folders(tmp_path, img, depth):
    both = [(1, 9), (1, 10), (2, 9), (3, 9), (3, 10)]
    touch(tmp_path, "{}", [img.format(*each) for each in [*both, (2, 10)]])
    touch(tmp_path, "{}", [depth.format(*each) for each in [*both, (1, 11)]])
    globs = {name: re.sub("{.*?}", "*", each) for name, each in (("img", img), ("depth", depth))}
    catalog = paired(tmp_path, **globs, pair={"unmatched": "drop"})
    for stream, pattern in (("img", img), ("depth", depth)):
        expected = [str(tmp_path / pattern.format(*each)) for each in both]
        assert catalog.sources[stream].names(catalog.frames[stream]) == expected


def test_time_is_one_to_one_and_closest_first(tmp_path, caplog):
    make(tmp_path, ["5.000", "5.010", "5.100", "5.200"], ["5.008", "5.120", "5.221"])
    catalog = paired(tmp_path)
    assert stems(catalog) == [("5.010", "5.008"), ("5.100", "5.120")]
    assert catalog.timestamps.tolist() == [5.01, 5.1]
    assert "5.000.png, 5.200.png" in caplog.text
    assert "5.221.png" in caplog.text
    assert len(paired(tmp_path, pair={"tolerance_s": 0.03})) == 3


def test_two_clocks(tmp_path):
    make(tmp_path, ["1.0", "2.0"], ["101.0", "102.0"])
    with pytest.raises(
        PairingError, match=r"(?s)from 1\.000 to 2\.000 s, and depth from 101\.000 .*pair\.offset_s: 100$"
    ):
        paired(tmp_path)
    assert stems(paired(tmp_path, pair={"offset_s": 100})) == [("1.0", "101.0"), ("2.0", "102.0")]


def test_times_inside_names_and_in_other_units(tmp_path):
    make(tmp_path / "a", ["c_1.25", "c_1.5"], ["d_1.251", "d_1.499"])
    assert stems(paired(tmp_path / "a", pair="time")) == [("c_1.25", "d_1.251"), ("c_1.5", "d_1.499")]
    make(tmp_path / "b", [1403636579763555584, 1403636579813555456], [1403636579814000000])
    catalog = paired(tmp_path / "b", pair={"by": "time", "time_unit": "ns"})
    assert catalog.timestamps.tolist() == pytest.approx([1403636579.813555], abs=1e-6)


instants = st.lists(st.integers(0, 300), max_size=25, unique=True)


@given(instants, instants, st.integers(1, 400))
def test_closest_first_equals_the_plain_method(ours, theirs, tolerance):
    ours, theirs = [2 * each for each in ours], [2 * each + 1 for each in theirs]
    expected = [-1] * len(ours)
    gaps = [(abs(a - b), min(a, b), i, j) for i, a in enumerate(ours) for j, b in enumerate(theirs)]
    for gap, _, i, j in sorted(gaps):
        if gap <= tolerance and expected[i] == -1 and j not in expected:
            expected[i] = j
    seconds = [1305031229 + np.array(each) / 1000 for each in (ours, theirs)]
    assert closest_first(*seconds, tolerance / 1000).tolist() == expected


def test_a_video_joins_by_order_and_the_counts_must_agree(tmp_path):
    write_video(tmp_path / "rgb.mkv", 3)
    touch(tmp_path, "depth/{}.png", [7, 8, 20])
    assert stems(paired(tmp_path, img="rgb.mkv")) == [
        ("rgb.mkv#0", "7"),
        ("rgb.mkv#1", "8"),
        ("rgb.mkv#2", "20"),
    ]
    assert np.isnan(catalog_of(tmp_path, img="depth", depth="rgb.mkv").timestamps).all()
    touch(tmp_path, "depth/2.png")
    with pytest.raises(PairingError, match=r"has 3 frames, but .* has 4"):
        paired(tmp_path, img="rgb.mkv")
    by_number = paired(tmp_path, img="rgb.mkv", pair={"by": "number", "unmatched": "drop"})
    assert stems(by_number) == [("rgb.mkv#2", "2")]
    assert (
        files(paired(tmp_path, img="rgb.mkv", pair={"offset": 1, "unmatched": "drop"}), "depth")[0] == "7.png"
    )


def test_frame_numbers_are_not_taken_for_seconds(tmp_path):
    write_video(tmp_path / "rgb.mkv", 12, rate=10)
    touch(tmp_path, "depth/{}.png", range(12))
    with pytest.raises(PairingError, match=r"(?s)count frames.*11\.png.*Remove pair\.by"):
        paired(tmp_path, img="rgb.mkv", pair="time")


def test_videos_and_folders_join_by_time(tmp_path):
    write_video(tmp_path / "rgb.mkv", 6, rate=10)
    write_video(tmp_path / "slow.mkv", 3, rate=5)
    with pytest.raises(PairingError, match=r"pair\.by: time"):
        paired(tmp_path, img="rgb.mkv", depth="slow.mkv")
    expected = [(f"rgb.mkv#{2 * n}", f"slow.mkv#{n}") for n in range(3)]
    assert pairs(paired(tmp_path, img="rgb.mkv", depth="slow.mkv", pair="time")) == expected
    touch(tmp_path, "depth/{}.png", ["0.105", "0.49"])
    assert stems(paired(tmp_path, img="rgb.mkv", pair="time")) == [
        ("rgb.mkv#1", "0.105"),
        ("rgb.mkv#5", "0.49"),
    ]


@pytest.mark.parametrize("count", [2, 4])
def test_flow_may_be_one_short(tmp_path, count):
    make(tmp_path, range(count), range(count))
    flows = [f"{n}_{n + 1}_flow.flo" for n in range(count - 1)]
    touch(tmp_path, "flow/{}", flows)
    assert files(paired(tmp_path, extra={"flow": "flow"}), "flow") == [*flows, None]
    with pytest.raises(PairingError, match="no mask frame"):
        paired(tmp_path, extra={"mask": "flow"})


def test_flow_may_not_lack_another_frame(tmp_path):
    make(tmp_path, range(4), range(4))
    touch(tmp_path, "flow/{}.flo", [0, 2])
    with pytest.raises(PairingError, match=r"1 of 4 images .* no flow frame: 1\.png"):
        paired(tmp_path, extra={"flow": "flow"})


def test_flow_one_short_at_an_offset_suggests_it(tmp_path):
    make(tmp_path, [1, 2, 3], [1, 2, 3])
    touch(tmp_path, "flow/{}.flo", [0, 1])
    with pytest.raises(PairingError, match=r"set pair\.offset\.flow: -1"):
        paired(tmp_path, extra={"flow": "flow"})
    catalog = paired(tmp_path, extra={"flow": "flow"}, pair={"offset": {"flow": -1}})
    assert files(catalog, "flow") == ["0.flo", "1.flo", None]
