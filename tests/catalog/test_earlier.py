"""States that release 0.1 saved, for data of which it read a time or a camera otherwise."""

import pytest

from framepipe import ConfigError, Pipeline
from tests.catalog.folders import touch

FRAMES = {f"rgb/{n}.png": "" for n in range(3)}
TARTANAIR = {f"{name}_lcam_front/{n}.png": "" for name in ("image", "depth", "flow") for n in range(3)}
CASES = {
    "tartanair": (TARTANAIR, {"preset": "tartanair"}),
    "no flow": (TARTANAIR, {"preset": "tartanair", "extra": {"flow": None}}),
    "last column": (
        FRAMES | {"l.csv": "rgb,time\nrgb/0.png,1.5\nrgb/1.png,2\nrgb/2.png,3\n"},
        {"img": "l.csv"},
    ),
    "unit": (FRAMES | {"l.csv": "time_ms,rgb\n10,rgb/0.png\n20,rgb/1.png\n30,rgb/2.png\n"}, {"img": "l.csv"}),
    "intrinsics": (
        FRAMES | {"K.txt": "ppx,ppy,fx,fy\n319.5,239.5,525,526\n"},
        {"img": "rgb", "camera": {"intrinsics": "K.txt"}},
    ),
    "skew": (
        FRAMES | {"K.txt": "fx: 5\nfy: 5\ncx: 3\ncy: 2\nskew: 1\n"},
        {"img": "rgb", "camera": {"intrinsics": "K.txt"}},
    ),
    "poses": (
        FRAMES | {"p.txt": "time,px,py,pz,qw,qx,qy,qz\n" + "0.5,1,2,3,1,0,0,0\n" * 3},
        {"img": "rgb", "camera": {"poses": "p.txt"}},
    ),
}
DIGESTS = {
    "tartanair": "06c352c120c6d95e",
    "no flow": "7bca982007120701",
    "last column": "558ee81a7b65fa2b",
    "unit": "46b8b96a18573238",
    "intrinsics": "3eba982bbb3956e4",
    "skew": "80036d170db2b9a6",
    "poses": "d09a7dd05c61c5aa",
}


def pipeline(root, case):
    files, keys = CASES[case]
    for name, text in files.items():
        touch(root, name)
        (root / name).write_text(text)
    return Pipeline(root=root, **keys)


@pytest.mark.parametrize("case", CASES)
def test_a_state_of_the_release_goes_on(tmp_path, case):
    pipe = pipeline(tmp_path, case)
    state = pipe.state_dict() | {"position": 2}
    assert state["data"]["digest"] != DIGESTS[case]
    state["data"]["digest"] = DIGESTS[case]
    pipe.load_state_dict(state)
    assert pipe.state_dict()["position"] == 2

    # Other data is still told apart.
    next(tmp_path.glob("[ir]*/0.png")).write_bytes(b"other")
    with pytest.raises(ConfigError, match="saved with other data"):
        Pipeline(root=tmp_path, **CASES[case][1]).load_state_dict(state)
