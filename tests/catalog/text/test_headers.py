"""What a camera file or a list says of its columns is understood, refused or warned of."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from framepipe import ConfigError, PairingError
from tests.catalog.cameras.test_cameras import K, assert_poses, lines, pose, posed, quaternion
from tests.catalog.folders import catalog_of, pairs, touch

PARTS = ("x", "y", "z", "qx", "qy", "qz", "qw")
FOUR = {"fx": 525.5, "fy": 520, "cx": 319.5, "cy": 239.25}
FLAT = "525.5, 0, 319.5, 0, 520, 239.25, 0, 0, 1"


def camera(root, text):
    touch(root, "1.png")
    (root / "K.txt").write_text(text)
    return catalog_of(root, img=".", camera={"intrinsics": "K.txt"}).intrinsics[0].tolist()


@given(
    st.sampled_from(
        [
            ("p{}", "q{}"),
            ("t_{}", "q_{}"),
            ("p_RS_R_{} [m]", "q_RS_{} []"),
            ("field.pose.position.{}", "field.pose.orientation.{}"),
            ("{}_pos", "{}_rot"),
            ("Translation{}", "Quaternion{}"),
            ("{} (m)", "quat.{}"),
        ]
    ),
    st.permutations([*PARTS, "timestamp", "v_RS_R_x [m s^-1]", "state"]),
    st.sampled_from([",", ", ", ";", "\t"]),
    st.sampled_from(["{}\n", "#{}\n", "% {}\n", "Run 4\n\n{}\n", "# {}\n# made by hand\n"]),
)
def test_pose_columns_in_any_order_and_spelling(tmp_path_factory, style, order, separator, frame):
    titles = [style[len(part) - 1].format(part[-1]) if part in PARTS else part for part in order]
    rows = [dict(zip(PARTS, quaternion(n), strict=True)) | {"state": "tracking well"} for n in range(3)]
    text = "".join(separator.join(str(row.get(part, 7.5)) for part in order) + "\n" for row in rows)
    root = tmp_path_factory.getbasetemp() / "columns"
    assert_poses(posed(root, frame.format(separator.join(titles)) + text), [0, 1, 2])


@pytest.mark.parametrize(
    ("header", "order"),
    [
        ("x y z w i j k", [0, 1, 2, 6, 3, 4, 5]),
        ("# columns: qw qx qy qz tx ty tz", [6, 3, 4, 5, 0, 1, 2]),
        ("# each line is (qw, qx, qy, qz, x, y, z) in metres", [6, 3, 4, 5, 0, 1, 2]),
        ("x y z x y z w", range(7)),
        ("Camera poses of the kitchen take 1b", range(7)),
        ("# converted from wxyz to xyzw", range(7)),
    ],
)
def test_headers_among_words(tmp_path, caplog, header, order):
    assert_poses(
        posed(tmp_path, f"{header}\n" + lines(np.array(quaternion(n))[order] for n in range(3))), range(3)
    )
    assert not caplog.text


@pytest.mark.parametrize("header", ["# t qw qx qy qz x y z", "t,qw,qx,qy,qz,x,y,z", ",t,qw,qx,qy,qz,x,y,z,"])
@pytest.mark.parametrize("row", ["{},", ",{},", ",{},,"])
def test_blank_columns_shift_no_title(tmp_path, header, row):
    rows = [lines([[n, q[6], *q[3:6], *q[:3]]], ",").strip() for n, q in enumerate(map(quaternion, range(3)))]
    assert_poses(posed(tmp_path, "\n".join([header, *map(row.format, rows)])), range(3))


def test_a_matrix_goes_by_its_cells_titles(tmp_path):
    header = "r11 r12 r13 r21 r22 r23 r31 r32 r33 tx ty tz\n"
    assert_poses(
        posed(tmp_path, header + lines([*pose(n)[:3, :3].flat, *pose(n)[:3, 3]] for n in range(3))), range(3)
    )
    header = ",".join(f"m{row}{column}" for column in range(4) for row in range(4)) + "\n"
    assert_poses(posed(tmp_path, header + lines((pose(n).T.flat for n in range(3)), ",")), range(3))


@pytest.mark.parametrize(
    "header",
    [
        "x,y,z,q0,q1,q2,q3",
        "x y z w x y z",
        "t,x,y,z,roll,pitch,yaw",
        "east,north,up,qw,qx,qy,qz",
        "qx qy qz qw a b c",
        "# the quaternion is (w, x, y, z)",
    ],
)
def test_a_pose_header_that_denies_the_usual_order_is_refused(tmp_path, header):
    with pytest.raises(ConfigError, match=r"(?s)line 1: the header .*Name the columns"):
        posed(tmp_path, f"{header}\n" + "0 0 0 1 0 0 0\n" * 3)


def test_a_header_that_tells_nothing_is_warned_of(tmp_path, caplog):
    assert_poses(posed(tmp_path, "a,b,c,d,e,f,g\n" + lines(map(quaternion, range(3)), ",")), range(3))
    assert "line 1: the header 'a,b,c,d,e,f,g' is not understood" in caplog.text
    assert camera(tmp_path, "a,b,c,d\n525.5,520,319.5,239.25") == K
    assert "'a,b,c,d' is not understood, so the columns are taken as fx fy cx cy" in caplog.text


def test_a_stated_direction_is_not_passed_over(tmp_path, caplog):
    text = "# world-to-camera\n" + lines(np.linalg.inv(pose(n)).flat for n in range(3))
    assert_poses(posed(tmp_path, text, direction="world_to_camera"), range(3))
    assert not caplog.text
    posed(tmp_path, text)
    assert "camera.poses.direction" in caplog.text


@pytest.mark.parametrize(
    ("header", "time"), [("#timestamp [ns]", "{}000000000"), ("time_ms", "{}000"), ("sec,nsec", "{},0")]
)
def test_a_header_states_the_unit_of_time(tmp_path, header, time):
    rows = "".join(f"{time.format(10 + n)},{lines([quaternion(n)], ',')}" for n in range(3))
    assert_poses(posed(tmp_path, f"{header},x,y,z,qx,qy,qz,qw\n{rows}", ["10.5", "12.0"]), [0.5, 2])


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("file,x,y,z,qx,qy,qz,qw\n", "{name},{pose}"),
        ("x,y,z,qx,qy,qz,qw,frame\n", "{pose},C:\\my takes\\rgb\\{name}"),
        ("", "rgb/{name},{pose}"),
    ],
)
def test_a_column_of_file_names_finds_the_images(tmp_path, header, row):
    rows = [row.format(name=f"{n}.png", pose=lines([quaternion(n)], ",").strip()) for n in (2, 7, 0)]
    assert_poses(posed(tmp_path, header + "\n".join(rows)), [0, None, 2])
    with pytest.raises(PairingError, match="do not tell the images' poses"):
        posed(tmp_path / "other", header + "\n".join(rows), names="ab")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,(0.375),0,0,0,0,1\n", r"line 1: \(0\.375\) may be a spreadsheet's negative"),
        ("0;0;0;0;0;0;1\n0;(1,5);0;0;0;0;1\n", r"line 2: \(1,5\) may be"),
        ("x,y,z,qx,qy,qz,qw,note\n0,0,0,0,0,0,1,ok\n0,,0,0,0,0,1,2\n", "line 3: '' is not a number"),
        ("x,y,z,qx,qy,qz,qw,note\n0,O,0,0,0,0,1,ok\n", "line 2: 'O' is not a number"),
        ('file,x,y,z,qx,qy,qz,qw\n0.png,"1,200",0,0,0,0,0,1\n', "line 2: .*'1,200'"),
        ("0.5 1 2 3 0 0 O 1\n", "line 1: 'O' is not a number"),
    ],
)
def test_a_doubtful_cell_is_refused(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        posed(tmp_path, text)


@given(
    st.sampled_from(
        ["fx fy cx cy", "f_x f_y c_x c_y", "FX FY ppx ppy", "fu fv u0 v0", "focal_x focal_y px py"]
    ),
    st.permutations(range(4)),
    st.sampled_from([",", " ", "\t", "; "]),
    st.sampled_from(
        ["{}\n{}", "# {}\n{}", "Camera 2\n{}\n{}\n", "{1}  # {0}", "# intrinsics ({}) in pixels\n{}"]
    ),
)
def test_intrinsics_in_any_order_and_spelling(tmp_path_factory, names, order, separator, frame):
    parts = (separator.join(str(each[n]) for n in order) for each in (names.split(), [*FOUR.values()]))
    assert camera(tmp_path_factory.getbasetemp() / "orders", frame.format(*parts)) == K


@pytest.mark.parametrize(
    "text",
    [
        "%YAML:1.0\n" + "".join(f"Camera.{key}: {value}\n" for key, value in FOUR.items()) + "Camera.k1: 0.0",
        "".join(f"Camera{n}.{key}: {value * n}\n" for n in (2, 1) for key, value in FOUR.items()),
        "".join(f"{key} {value}\n" for key, value in FOUR.items()),
        "".join(f"{key};{value}\n".replace(".", ",") for key, value in FOUR.items()),
        "name,value\n" + "".join(f"{key},{value}\n" for key, value in FOUR.items()),
        ",".join(f"{key}={value}" for key, value in FOUR.items()),
        "".join(f"{key}_rgb = {value};\n{key}_d = 1;\n" for key, value in FOUR.items()),
        "# width 640, height 480\n525.5 520 319.5 239.25",
        "# K = [fx 0 cx; 0 fy cy; 0 0 1]\n525.5 520 319.5 239.25",
        json.dumps({"K": K}),
        json.dumps({"width": 640, "camera_matrix": K, "dist_coeffs": [0, 0, 0.0]}, indent=2),
        json.dumps({"intrinsic_matrix": K}),
        json.dumps({"cam_K": np.ravel(K).tolist(), "depth_scale": 1.0}, separators=(",", ":")),
        f"image_width: 640\ncamera_matrix:\n  rows: 3\n  cols: 3\n  data: [{FLAT}]\n",
        f"%YAML:1.0\ncamera_matrix: !!opencv-matrix\n   rows: 3\n   cols: 3\n   dt: d\n   data: [ {FLAT} ]\n",
        "camera_model: pinhole\nintrinsics: [525.5, 520, 319.5, 239.25] #fu, fv, cu, cv\n",
        "camera,width,height,cx,cy,fx,fy\nleft 2,640,480,319.5,239.25,525.5,520\n",
    ],
)
def test_camera_files_of_other_programs(tmp_path, caplog, text):
    assert camera(tmp_path, text) == K
    assert not caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("width,height,fx,fy\n640,480,525,520\n", "line 1: the header"),
        ("cx cy a b\n319.5 239.5 525 520\n", "line 1: the header"),
        ('{"principal_point": [319.5, 239.5], "focal": [525, 520]}', "line 1"),
        (
            "".join(f"{who}.{key}: 1\n" for who in ("left", "right") for key in FOUR),
            "several cameras: left, right",
        ),
        ("fx,fy,cx,cy\n525,520,319,239\n530,520,319,239\n", "line 3"),
        ("fx,fy,cx,cy\n1,525.5,1,520.5,8,7\n", "line 2: found 6 numbers"),
        ("Camera.fx: 1\nCamera.fy:\nCamera.cx: 1\nCamera.cy: 1", "line 1: fy is missing"),
        ("fx: 1,200\nfy: 1\ncx: 1\ncy: 1\n", "line 1: fx is '1,200'"),
    ],
)
def test_intrinsics_that_are_not_understood_are_refused(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        camera(tmp_path, text)


@pytest.mark.parametrize(
    ("more", "told"),
    [
        ({"k1": 0.26}, "lens distortion, which is not read: k1"),
        ({"coeffs": [0, -1e-3]}, "not read: coeffs"),
        ({"camera_model": "OPENCV_FISHEYE"}, "not read: camera_model"),
        ({"crop_edge": 10}, "keys that are not read: crop_edge"),
        ({"K": np.eye(3).tolist()}, "which differ"),
    ],
)
def test_no_key_of_a_json_camera_is_dropped_unsaid(tmp_path, caplog, more, told):
    assert camera(tmp_path, json.dumps(FOUR | more)) == K
    assert told in caplog.text


@pytest.mark.parametrize("row", ['"1,525.5",520.5,8,7', "1.525,5;520,5;8;7", "1 525,5\t520,5\t8\t7"])
def test_grouped_thousands_in_a_spreadsheets_cell(tmp_path, row):
    assert camera(tmp_path, f"fx fy cx cy\n{row}") == [[1525.5, 0, 8], [0, 520.5, 7], [0, 0, 1]]


def test_skew_is_kept(tmp_path):
    assert camera(tmp_path, json.dumps(FOUR | {"skew": 2}))[0] == [525.5, 2, 319.5]


def listed(root, header, row, times=("1.5", "2.5"), **keys):
    touch(root, "rgb/{}.png", range(2))
    touch(root, "depth/{}.png", range(2))
    rows = [row.format(img=f"rgb/{n}.png", depth=f"depth/{n}.png", time=time) for n, time in enumerate(times)]
    (root / "list.csv").write_text("\n".join([header, *rows]))
    return catalog_of(root, pair={"list": "list.csv"}, **keys)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("rgb,depth,timestamp", "{img},{depth},{time}"),
        ("# rgb depth t", "{img} {depth} {time}"),
        ("depth,depth_time,rgb,rgb_time", "{depth},9.5,{img},{time}"),
        ("depth,time,rgb,time", "{depth},9.5,{img},{time}"),
        ("Time,exposure_time,rgb,depth", "{time},0.01,{img},{depth}"),
        ("rgb depth time [ms]", "{img} {depth} {time}e3"),
        ("#timestamp_ms,rgb,depth", "{time}e3,{img},{depth}"),
        ("rgb,depth,time\n,,[ms]", "{img},{depth},{time}e3"),
        ("", "{time}e+00 {img} {depth}"),
        ("", "{time} {depth} {img}"),
    ],
)
def test_a_lists_times_are_found_wherever_they_stand(tmp_path, header, row):
    assert listed(tmp_path, header, row).timestamps.tolist() == [1.5, 2.5]


def test_times_that_cannot_be_read_are_warned_of(tmp_path, caplog):
    assert np.isnan(
        listed(tmp_path, "rgb,depth,time", "{img},{depth},{time}", ["12:00", "12:01"]).timestamps
    ).all()
    assert "line 2: '12:00' is not a time" in caplog.text


def test_a_column_of_times_leaves_one_pose_a_sample_in_order(tmp_path):
    (tmp_path / "poses.txt").write_text(lines([500 + n / 2, *quaternion(n)] for n in range(2)))
    assert_poses(
        listed(tmp_path, "rgb,depth,time", "{img},{depth},{time}", camera={"poses": "poses.txt"}), [0, 1]
    )


@pytest.mark.parametrize(("times", "partners"), [((2.001, 1.001), "10"), ((701, 702), "01")])
def test_columns_of_times_pair_two_lists_if_they_share_a_clock(tmp_path, times, partners):
    for name, own in (("rgb", (1, 2)), ("depth", times)):
        touch(tmp_path, name + "/{}.png", range(2))
        (tmp_path / f"{name}.csv").write_text(
            "file,time\n" + "".join(f"{name}/{n}.png,{own[n]}\n" for n in range(2))
        )
    expected = [(f"{n}.png", f"{partner}.png") for n, partner in enumerate(partners)]
    assert pairs(catalog_of(tmp_path, img="rgb.csv", depth="depth.csv")) == expected
