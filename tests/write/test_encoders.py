import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from framepipe.write import budget, video
from framepipe.write.budget import share
from tests.write.films import convert, film

STEREO_1080P = 3840 * 1080 * 3 // 2


@pytest.mark.parametrize(
    ("frame_bytes", "segment_frames", "limit", "right"),
    [
        (STEREO_1080P, 64, 0, (2, 10)),
        (STEREO_1080P, 250, 0, (1, 24)),
        (STEREO_1080P, None, 0, (1, 24)),
        (STEREO_1080P, 250, 4 << 30, (3, 24)),
        (4 * STEREO_1080P, 64, 0, (1, 24)),
        (640 * 480 * 3, 64, 0, (3, 24)),
    ],
)
def test_encoders_on_16_cores(frame_bytes, segment_frames, limit, right):
    assert share(frame_bytes, segment_frames, 16, hevc=False, limit=limit) == right


@given(st.integers(1, 1 << 28), st.integers(1, 250), st.integers(1, 256), st.integers(0, 1 << 36))
def test_a_memory_limit_never_changes_the_threads(frame_bytes, segment_frames, cores, limit):
    usual, limited = (
        share(frame_bytes, segment_frames, cores, hevc=False, limit=each) for each in (0, limit)
    )
    assert limited.threads == usual.threads >= 1
    assert 1 <= usual.at_once <= limited.at_once <= 3


def test_no_more_encoders_run_than_fit_and_their_number_changes_no_byte(tmp_path, monkeypatch):
    source, lanes, add_encoder = film(tmp_path / "in.mp4"), set(), video.add_encoder

    def noted(*arguments):
        lanes.add(threading.current_thread())
        return add_encoder(*arguments)

    monkeypatch.setattr(video, "add_encoder", noted)
    monkeypatch.setattr(budget, "_BYTES_A_CORE", 1)
    alone = convert(source, ".mp4", {"segment_frames": 10})[0].read_bytes()
    assert len(lanes) == 1
    lanes.clear()
    assert convert(source, ".mp4", {"segment_frames": 10}, memory_limit=1 << 28)[0].read_bytes() == alone
    assert len(lanes) == 3
