"""Whoever follows a PairingError's advice, where its condition is true, gets right pairs."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from framepipe import PairingError
from framepipe.config.load import parse_settings
from tests.catalog.cameras.test_cameras import assert_poses, lines, pose, quaternion
from tests.catalog.folders import catalog_of, paired, pairs, touch, write_video

SETTING = re.compile(r"((?:pair|camera)\.[\w.]+): ([-\w.]*\w)")
FRAMES = 6


def settings_in(line):
    return [f"{key}={value}" for key, value in SETTING.findall(line)]


def followed(root, keys, instant, skips, chosen=()):
    """The pairs at the end of each path through the advice. `instant` tells when each file was taken."""
    try:
        yield pairs(paired(root, **keys, **parse_settings(chosen)))
    except PairingError as error:
        for line in str(error).split("\n"):
            claims = re.findall(r"(\S+) belongs with ([^\s,]+)", line)
            true = all(instant[0][ours] == instant[1][theirs] for ours, theirs in claims)
            new = [each for each in settings_in(line) if each not in chosen]
            if new and true and not (skips and re.search("neither side skips|and so on", line)):
                yield from followed(root, keys, instant, skips, (*chosen, *new))


some_frames = st.sets(st.integers(0, FRAMES - 1), max_size=2).map(
    lambda lost: sorted(set(range(FRAMES)) - lost)
)


@settings(max_examples=120)
@given(
    st.none() | some_frames,
    some_frames,
    st.integers(0, 1),
    st.integers(0, 1),
    st.sampled_from(["{}", "d_{:03}"]),
)
def test_advice_never_mispairs(tmp_path_factory, images, depths, ours, theirs, name):
    root, keys = tmp_path_factory.mktemp("advice"), {}
    instant = (
        {f"{n + ours}.png": n for n in images or ()},
        {f"{name.format(n + theirs)}.png": n for n in depths},
    )
    touch(root, "rgb/{}", instant[0])
    touch(root, "depth/{}", instant[1])
    if images is None:
        write_video(root / "v.mkv", FRAMES)
        keys, ours = {"img": "v.mkv"}, theirs
        instant[0].update({f"v.mkv#{n}": n for n in range(FRAMES)})
    skips = any(each[-1] - each[0] >= len(each) for each in (images, depths) if each)
    ends = list(followed(root, keys, instant, skips))
    # Files that count from different starts and lack their first frames look like any others.
    if ours == theirs or 0 in set(images) & set(depths):
        for end in ends:
            assert all(instant[0][img] == instant[1][depth] for img, depth in end)
    if ours == theirs == 0 and 0 in depths:
        assert ends


def advice(root, **keys):
    with pytest.raises(PairingError) as refusal:
        paired(root, **keys)
    return str(refusal.value)


@pytest.mark.parametrize(
    ("img", "depth"),
    [("abc", "xy"), ([1, 2, 4], [101, 103, 104]), (["1_1", "1_2", "1_4"], ["d1_1", "d1_4", "d1_5"])],
)
def test_order_is_not_offered_against_the_names(tmp_path, img, depth):
    touch(tmp_path, "rgb/{}.png", img)
    touch(tmp_path, "depth/{}.png", depth)
    assert "by: order" not in advice(tmp_path)


def test_whole_number_times_are_not_offered_order(tmp_path):
    touch(tmp_path, "rgb/{}.png", [1403636579763555584, 1403636579813555456])
    touch(tmp_path, "depth/{}.png", [1403636579813555999, 1403636579863555123])
    assert settings_in(advice(tmp_path)) == ["pair.by=time"]


def test_frame_numbers_with_gaps_are_not_taken_for_seconds(tmp_path):
    write_video(tmp_path / "v.mkv", 12)
    touch(tmp_path, "depth/{}.png", [0, 1, 5, 11])
    assert "count frames" in advice(tmp_path, img="v.mkv", pair="time")


def test_clips_are_not_offered_an_offset_that_would_shift_their_frames(tmp_path):
    for n in (0, 1):
        write_video(tmp_path / f"rgb/{n}.mkv", 2)
        write_video(tmp_path / f"depth/{n + 1}.mkv", 2)
    assert settings_in(advice(tmp_path)) == ["pair.by=order"]
    assert pairs(paired(tmp_path, pair="order"))[2] == ("1.mkv#0", "2.mkv#0")


@pytest.mark.parametrize(
    ("text", "line"),
    [(lines(pose(n).flat for n in range(5)), 1), ("".join(f"0 0 1\n{lines(pose(n))}" for n in range(5)), 1)],
)
def test_pose_advice_names_the_line_that_it_would_take(tmp_path, text, line):
    touch(tmp_path, "rgb/{}.png", [1, 2, 4])
    (tmp_path / "poses.txt").write_text(text)
    keys = ["img=rgb", "camera.poses=poses.txt"]
    told = advice(tmp_path, depth=None, **parse_settings(keys)).split("\n")
    (right,) = [each for each in told if f"If 1.png has the pose on line {line}," in each]
    assert_poses(catalog_of(tmp_path, **parse_settings(keys + settings_in(right))), [0, 1, 3])


def test_poses_on_another_clock_are_offered_order_only_if_there_is_one_each(tmp_path):
    touch(tmp_path, "rgb/{}.png", ["1.0", "1.2"])
    (tmp_path / "poses.txt").write_text(lines([50 + n / 10, *quaternion(n)] for n in range(3)))
    keys = ["img=rgb", "camera.poses=poses.txt"]
    told = settings_in(advice(tmp_path, depth=None, **parse_settings(keys)))
    assert_poses(catalog_of(tmp_path, **parse_settings(keys + told)), [0, 2])
