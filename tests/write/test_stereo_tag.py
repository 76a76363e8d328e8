import re

import av
import numpy as np
import pytest

from framepipe import ConfigError, Pipeline
from framepipe.process import Stereo
from framepipe.run import run
from tests.run.scene import SMALL, read_video, scene


def write(path, process, **keys):
    output = {"stereo": {"path": str(path), "segment_frames": 2, **keys}}
    run(scene(process=[process], output=output, stop=4, **SMALL))
    return path


def box_mode(path):
    """1 for top and bottom, 2 for side by side."""
    _, found, rest = path.read_bytes().partition(b"st3d")
    return rest[4] if found else None


@pytest.mark.parametrize(
    ("layout", "box", "mode"),
    [
        ("side_by_side", 2, "left_right"),
        ("half_side_by_side", 2, "left_right"),
        ("top_bottom", 1, "top_bottom"),
        ("half_top_bottom", 1, "top_bottom"),
        ("cross_eyed", None, "right_left"),
        ("anaglyph", None, None),
    ],
)
def test_each_container_states_the_layout_once(tmp_path, layout, box, mode):
    step = {"stereo": {"layout": layout}}
    assert box_mode(write(tmp_path / "a.mp4", step, stereo_tag=True)) == box
    with av.open(str(write(tmp_path / "a.mkv", step, stereo_tag=True))) as container:
        stream = container.streams.video[0]
        assert stream.metadata.get("stereo_mode") == mode
        assert (stream.sample_aspect_ratio or 1) == 1  # unset is None or 0, by PyAV's version
    quicktime = write(tmp_path / "a.mov", step, stereo_tag=True).read_bytes()
    settings = re.search(rb"frame-packing=(\d)", quicktime)  # as x264 notes them
    assert (settings and int(settings[1])) == {2: 3, 1: 4, None: None}[box]
    # FFmpeg 9 fails on frames that are tagged both by the container and by the bitstream.
    assert b"st3d" not in quicktime and b"vexu" not in quicktime
    assert not any(b"frame-packing=" in (tmp_path / name).read_bytes() for name in ("a.mp4", "a.mkv"))


def test_there_is_no_tag_unless_asked_and_it_changes_no_pixel(tmp_path):
    plain, tagged = (write(tmp_path / f"{tag}.mp4", "stereo", stereo_tag=tag) for tag in (None, True))
    assert box_mode(plain) is None
    assert np.array_equal(read_video(plain)[0], read_video(tagged)[0])
    assert Pipeline(img=str(tagged), device="cpu").fetch([3]).img.shape == (1, 3, 48, 128)


def test_the_layout_is_that_of_an_instance_or_is_named(tmp_path):
    def own(batch):
        return {"stereo": batch.img}

    assert box_mode(write(tmp_path / "a.mp4", Stereo(layout="top_bottom"), stereo_tag=True)) == 1
    assert box_mode(write(tmp_path / "d.mp4", {Stereo: {"layout": "top_bottom"}}, stereo_tag=True)) == 1
    assert box_mode(write(tmp_path / "b.mp4", own, stereo_tag="half_side_by_side", codec="hevc")) == 2
    with pytest.raises(ConfigError, match="Name the layout"):
        write(tmp_path / "c.mp4", own, stereo_tag=True)


def test_ten_bits_reach_the_video(tmp_path):
    def ramp(batch):
        """64 levels of ten bits, where eight have 16."""
        return {"img": batch.img.float().zero_() + (400 + batch.img.new_tensor(range(64)).float()) / 1023}

    output = {"stereo": {"path": str(tmp_path / "a.mp4"), "bits": 10, "crf": 1, "stereo_tag": True}}
    run(scene(process=[ramp, {"stereo": {"bits": 16}}], output=output, stop=1, **SMALL))
    with av.open(str(tmp_path / "a.mp4")) as container:
        luma = np.frombuffer(next(container.decode(video=0)).planes[0], "<u2")
    assert len(np.unique(luma[:128])) > 40
