import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from framepipe import ConfigError, PairingError
from framepipe.catalog.cameras import pose_file
from framepipe.catalog.cameras.intrinsics_file import read_intrinsics
from framepipe.catalog.cameras.pose_file import read_poses
from framepipe.catalog.cameras.rigid import interpolate
from framepipe.catalog.text.table import parse_table
from tests.catalog.folders import catalog_of, touch, write_video

K = [[525.5, 0, 319.5], [0, 520, 239.25], [0, 0, 1]]
AXIS = np.array([2, -1, 2]) / 3


def pose(n):
    """A camera that turns and moves steadily with n."""
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = cv2.Rodrigues(AXIS * 0.7 * n)[0], (n, 2 * n, -1)
    return matrix


def quaternion(n):
    return [n, 2 * n, -1, *(AXIS * np.sin(0.35 * n)), np.cos(0.35 * n)]


def lines(rows, separator=" "):
    return "".join(separator.join(f"{value:.12g}" for value in row) + "\n" for row in rows)


def posed(root, text, names=range(3), img="rgb", **poses):
    touch(root, "rgb/{}.png", names)
    (root / "poses.txt").write_text(text)
    return catalog_of(root, img=img, camera={"poses": {"path": "poses.txt", **poses}})


def assert_poses(catalog, numbers):
    assert catalog.pose_valid.tolist() == [n is not None for n in numbers]
    expected = [np.eye(4) if n is None else pose(n) for n in numbers]
    np.testing.assert_allclose(catalog.poses, expected, atol=1e-5)


@pytest.mark.parametrize(
    "text",
    [
        "525.5 0 319.5\n0 520 239.25\n0 0 1",
        "\ufeff# K\r\n5.255e+02,0,319.5\r\n0,520,239.25\r\n\r\n0,0,1,\r\n",
        "Camera 2\n525,5;0;319,5\n0;520;239,25\n0;0;1\n",
        "525,5\t0\t319,5\n0\t520\t239,25\n0\t0\t1\n",
        "525.5 0 319.5 0\n0 520 239.25 0\n0 0 1 0\n0 0 0 1\n",
        "array([[525.5,   0.  , 319.5 ],\n  [  0.  , 520.  , 239.25],\n  [0., 0., 1.]])",
        "K = [525.5 0 319.5; 0 520 239.25; 0 0 1];",
        "525.5 520 319.5 239.25  # fx fy cx cy",
        "cx,cy,fx,fy\n319.5,239.25,525.5,520\n",
        "width: 640\nfx: 525.5\nfy: 520\ncx: 319.5\ncy: 239.25\n",
        '{"fx":525.5,"fy":520,"ppx":319.5,"ppy":239.25}',
        '{"width": 640,\n"intrinsic_matrix": [\n525.5,\n0,\n0,\n0,\n520,\n0,\n319.5,\n239.25,\n1\n]}',
    ],
)
def test_intrinsics_as_people_save_them(tmp_path, text):
    (tmp_path / "K.txt").write_bytes(text.encode())
    assert read_intrinsics(str(tmp_path / "K.txt")).tolist() == K


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("525 0 320\n0 525\n0 0 1", "line 2: found 2 numbers"),
        ("525 0 32O\n0 525 240\n0 0 1", "line 1: '32O' is not a number"),
        ("525 0 0\n0 525 0\n320 240 1", "(?s)line 3: .*transposed"),
        ("nan 0 320\n0 525 240\n0 0 1", "line 1: .*finite"),
        ("1,200 0 600\n0 1,200 340\n0 0 1", "line 1: the comma in '1,200'"),
        ("1,200.5 0 600\n0 1,200.5 340\n0 0 1", "line 1"),
        ("fx: 1\nfy: 1\ncx: 1\n", "line 1: cy is missing"),
        ("", "no rows of numbers"),
    ],
)
def test_wrong_intrinsics_name_their_line(tmp_path, text, message):
    (tmp_path / "K.txt").write_text(text)
    with pytest.raises(ConfigError, match=message):
        read_intrinsics(str(tmp_path / "K.txt"))


@pytest.mark.parametrize("given", [K, np.array(K), {"fx": 525.5, "fy": 520, "cx": 319.5, "cy": 239.25}])
def test_inline_intrinsics(tmp_path, given):
    touch(tmp_path, "1.png")
    assert catalog_of(tmp_path, img=".", camera={"intrinsics": given}).intrinsics.tolist() == [K]


def test_each_sequence_has_its_own_camera(tmp_path):
    for name, focal in (("a", 100), ("b", 200)):
        touch(tmp_path / name, "rgb/{}.png", range(2))
        (tmp_path / name / "K.txt").write_text(f"{focal} {focal} 8 8")
    (tmp_path / "b/poses.txt").write_text(lines(pose(n).ravel() for n in range(2)))
    camera = {"intrinsics": "K.txt", "poses": {"path": "poses.txt", "optional": True}}
    catalog = catalog_of(tmp_path / "*", img="rgb", camera=camera, start=1)
    assert catalog.intrinsics[:, 0, 0].tolist() == [100, 200]
    assert_poses(catalog, [None, 1])
    assert catalog.fingerprint() != catalog_of(tmp_path / "*", img="rgb", start=1).fingerprint()
    with pytest.raises(ConfigError, match=r"camera\.poses: .* does not exist"):
        catalog_of(tmp_path / "*", img="rgb", camera={"poses": "poses.txt"})


@pytest.mark.parametrize(
    "text",
    [
        lines(pose(n).ravel() for n in range(3)),
        lines((pose(n)[:3].ravel() for n in range(3)), ","),
        lines([n, *pose(n).ravel()] for n in range(3)),
        "\n".join(lines(pose(n)) for n in range(3)),
        "".join(f"{n}\t{n}\t{n + 1}\n" + lines(pose(n)) for n in range(3)),
        lines(quaternion(n) for n in range(3)),
        "qw qx qy qz x y z\n" + lines([q[6], *q[3:6], *q[:3]] for q in map(quaternion, range(3))),
        "# t qw qx qy qz x y z\n" + lines([5, q[6], *q[3:6], *q[:3]] for q in map(quaternion, range(3))),
        "timestamp, frame, x, y, z, qx, qy, qz, qw\n"
        + lines(([9.5 + n, n, *quaternion(n)] for n in (0, 2, 1)), ", "),
    ],
    ids=["4x4", "3x4", "timed", "stacked", "redwood", "quaternion", "header", "comment", "stray"],
)
def test_each_form_of_pose_file(tmp_path, text):
    assert_poses(posed(tmp_path, text), [0, 1, 2])


def test_a_trajectory_is_interpolated_but_not_past_its_ends_or_gaps(tmp_path, caplog):
    flipped = [*quaternion(1)[:3], *(-value for value in quaternion(1)[3:])]
    rows = [
        [10.0, *quaternion(0)],
        [10.1, *flipped],
        [10.2, *quaternion(2)],
        [15.0, *quaternion(3)],
        [15.1, *[np.nan] * 7],
    ]
    names = ["9.99", "10.0", "10.025", "10.15", "12.0", "15.0", "15.05", "15.2"]
    assert_poses(posed(tmp_path, lines(rows), names), [None, 0, 0.25, 1.5, None, 3, None, None])
    assert "9.99.png, 12.0.png" in caplog.text
    assert posed(tmp_path, lines(rows), names, max_gap_s=5).pose_valid[4]


@given(st.floats(0, 9), st.floats(0, 4), st.floats(0, 1))
def test_interpolation_follows_a_steady_motion(start, length, share):
    ends = np.array([pose(start), pose(start + length)])
    between = interpolate(np.array([0, 1e4]), ends, np.array([share * 1e4]), None)
    np.testing.assert_allclose(between[0], pose(start + share * length), atol=1e-5)


def test_a_trajectory_on_another_clock(tmp_path):
    write_video(tmp_path / "clip.mkv", 3)
    text = lines([500 + n / 5, *quaternion(n)] for n in range(3))
    with pytest.raises(PairingError, match=r"500\.000 to 500\.400 s, but the images from 0\.000"):
        posed(tmp_path, text, img="clip.mkv")
    assert_poses(posed(tmp_path, text, img="clip.mkv", offset_s=500), [0, 0.5, 1])
    assert_poses(posed(tmp_path, text, img="clip.mkv", by="order"), [0, 1, 2])


def test_frame_numbers_in_a_trajectory_are_not_a_videos_seconds(tmp_path):
    write_video(tmp_path / "clip.mkv", 3)
    assert_poses(posed(tmp_path, lines([n, *quaternion(n)] for n in range(3)), img="clip.mkv"), [0, 1, 2])
    keyframes = lines([n, *quaternion(n)] for n in (0, 2))
    assert_poses(posed(tmp_path, keyframes, img="clip.mkv", by="number"), [0, None, 2])


def test_poses_a_line_need_as_many_lines_as_samples(tmp_path):
    text = lines(pose(n).ravel() for n in range(5))
    with pytest.raises(PairingError, match=r"(?s)5 poses, but .* 3 samples.*by: number"):
        posed(tmp_path, text, [1, 4, 6])
    assert_poses(posed(tmp_path, text, [1, 4, 6], by="number"), [1, 4, None])
    assert_poses(posed(tmp_path, text, [1, 4, 6], by="number", offset=-1), [0, 3, None])


@pytest.mark.parametrize("lost", ["-inf", "nan", "-1.#INF", "-nan(ind)", "0", "1e300"])
def test_a_lost_pose_is_flagged(tmp_path, lost):
    text = lines([pose(0).ravel()]) + f"{lost} " * 16 + "\n" + lines([pose(2).ravel()])
    assert_poses(posed(tmp_path, text), [0, None, 2])


def test_a_file_for_each_frame(tmp_path):
    touch(tmp_path, "frame-{}.color.png", [2, 10, 11, 12])
    for n in (2, 10, 30):
        (tmp_path / f"frame-{n}.pose.txt").write_text(lines(pose(n)))
    (tmp_path / "frame-12.pose.txt").write_text("-inf -inf -inf -inf\n" * 4)
    assert_poses(catalog_of(tmp_path, img=".", camera={"poses": "*.pose.txt"}), [2, 10, None, None])


def test_pose_files_at_a_constant_offset_are_refused(tmp_path):
    touch(tmp_path, "rgb/{}.png", [1, 2, 3])
    for n in range(3):
        touch(tmp_path, f"pose/{n}.txt")
        (tmp_path / f"pose/{n}.txt").write_text(lines(pose(n)))
    with pytest.raises(PairingError, match="offset: -1"):
        catalog_of(tmp_path, img="rgb", camera={"poses": "pose"})
    assert_poses(catalog_of(tmp_path, img="rgb", camera={"poses": {"path": "pose", "offset": -1}}), [0, 1, 2])


def test_other_conventions_become_camera_to_world_in_opencv_axes(tmp_path):
    inverted = lines(np.linalg.inv(pose(n)).ravel() for n in range(3))
    assert_poses(posed(tmp_path, inverted, direction="world_to_camera"), [0, 1, 2])
    still = lines([np.eye(4).ravel()] * 3)
    right_down_forward = {
        "opengl": [[1, 0, 0], [0, -1, 0], [0, 0, -1]],
        "ned": [[0, 1, 0], [0, 0, 1], [1, 0, 0]],
    }
    for axes, expected in right_down_forward.items():
        assert posed(tmp_path, still, axes=axes).poses[0, :3, :3].T.tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            lines([pose(0).ravel(), pose(1).ravel()[:15], pose(2).ravel()]),
            "line 2: found 15 numbers in place of 16",
        ),
        ("# poses\n" + lines([quaternion(0)]) + "1 2 3 0 0 O 1\n", "line 3: 'O' is not a number"),
        (lines(pose(n).T.ravel() for n in range(3)), "line 1: this is no rotation"),
        (lines([[1, 2, 3, 4, 5, 6, 7]] * 3), "line 1: this is no rotation"),
        (lines([[1, 2, 3, 4, 5, 6]] * 3), "line 1: found 6 numbers"),
        (lines([quaternion(0)], ",") + "#REF!,0,0,0,0,0,1\n", "line 2: '#REF!' is not a number"),
        (
            "timestamp, frame, x, y, z, qx, qy, qz\n1, 0, 0, 0, 0, 0, 0, 1\n",
            "line 2: there is no number for qw",
        ),
        (lines([*pose(0), *pose(1)[:2]]), "line 6: the file ends in the middle"),
    ],
    ids=["short", "slip", "transposed", "quaternion", "euler", "cell", "column", "cut"],
)
def test_wrong_poses_name_their_line(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        posed(tmp_path, text)


@given(
    st.lists(st.lists(st.floats(allow_nan=False), min_size=3, max_size=3), min_size=1),
    st.sampled_from([" ", "\t", ",", ", ", ";", " | "]),
    st.sampled_from(["", "# note\n\n", "x y z\n"]),
)
def test_a_table_reads_back_exactly(rows, separator, lead):
    assert parse_table(lead + "\n".join(separator.join(map(repr, row)) for row in rows), "t").rows == rows


@given(
    st.lists(st.sampled_from(["0", "1", "-2.5", "inf", "1,5", "fx:", "0 0 0 1", *" \n\n,;[#"])).map("".join)
)
def test_any_text_is_read_or_refused_by_line(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.txt"
    path.write_text(text)
    for read, shape in ((read_intrinsics, (3, 3)), (lambda path: read_poses(path).poses[0], (4, 4))):
        try:
            assert read(str(path)).shape == shape
        except ConfigError as error:
            assert "any.txt, line" in str(error)


@pytest.mark.parametrize(
    ("keys", "key"), [({"by": "order", "offset": 1}, "offset"), ({"offset_s": 0.5}, "offset_s")]
)
def test_an_offset_that_does_not_apply_is_warned_of(tmp_path, caplog, keys, key):
    assert_poses(posed(tmp_path, lines(map(quaternion, range(3))), **keys), range(3))
    assert f"camera.poses.{key} is not applied" in caplog.text


def test_poses_that_many_sequences_share_are_read_once(tmp_path, monkeypatch):
    touch(tmp_path, "{}/a.png", range(4))
    rows = "".join(f"{n}/a.png {lines([quaternion(n)])}" for n in range(4))
    (tmp_path / "poses.txt").write_text(f"file x y z qx qy qz qw\n{rows}")
    reads, read = [], pose_file.read_table
    monkeypatch.setattr(pose_file, "read_table", lambda path: reads.append(path) or read(path))
    assert_poses(catalog_of(tmp_path / "?", img=".", camera={"poses": "../poses.txt"}), range(4))
    assert len(reads) == 1


def with_depth_camera(root, text, file="both.txt"):
    touch(root, "rgb/{}.png", range(2))
    touch(root, "depth/{}.png", range(2))
    (root / "both.txt").write_text(text)
    camera = {"intrinsics": "both.txt", "distortion": {}, "depth": {"intrinsics": file, "to_img": np.eye(4)}}
    return catalog_of(root, img="rgb", depth={"path": "depth", "units_per_meter": 1}, camera=camera)


def named(form, value):
    return "".join(f"{form.format(term)} = {value}\n" for term in ("fx", "fy", "cx", "cy"))


@pytest.mark.parametrize(("img", "depth"), [("{}_rgb", "{}_d"), ("{}", "Depth.{}"), ("color_{}", "ir_{}")])
def test_each_camera_takes_its_own_numbers_from_one_file(tmp_path, img, depth):
    catalog = with_depth_camera(tmp_path, named(depth, 580) + named(img, 520))
    assert (catalog.intrinsics[0, 0, 0], catalog.lenses["depth_intrinsics"][0, 0, 0]) == (520, 580)


def test_advice_on_depths_camera_names_its_keys(tmp_path, caplog):
    with pytest.raises(ConfigError, match="several cameras"):
        with_depth_camera(tmp_path, named("Camera1.{}", 520) + named("Camera2.{}", 580))
    with pytest.raises(ConfigError, match=r"(?s)camera\.depth\.intrinsics: .*set camera\.depth: null"):
        with_depth_camera(tmp_path, named("{}", 520), "absent.txt")
    with_depth_camera(tmp_path, named("{}", 520) + "k1 = 0.1")
    assert "camera.depth.distortion" in caplog.text and "camera.distortion" not in caplog.text
