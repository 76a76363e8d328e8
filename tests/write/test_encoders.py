import threading

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from framepipe import DecodeError, DeviceError, Pipeline
from framepipe.run import run
from framepipe.write import budget, encoders, video
from framepipe.write.budget import share
from tests.write.films import convert, film, frame_times, hdr_film

STEREO_1080P = 3840 * 1080 * 3 // 2


@pytest.mark.parametrize(
    ("frame_bytes", "segment_frames", "limit", "right"),
    [
        (STEREO_1080P, 64, 0, (2, 8)),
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


@pytest.mark.parametrize("cores", [1, 5])
def test_x265_has_a_thread_for_each_usable_core(cores, tmp_path, monkeypatch):
    parameters, add_encoder = [], video.add_encoder

    def noted(container, encoder, *arguments):
        parameters.extend(encoder.options["x265-params"].split(":"))
        return add_encoder(container, encoder, *arguments)

    monkeypatch.setattr(video, "add_encoder", noted)
    monkeypatch.setattr(video, "usable_cores", lambda: cores)
    output = {"img": {"path": tmp_path / "out.mp4", "codec": "hevc"}}
    run(Pipeline(img=film(tmp_path / "in.mp4"), device="cpu", output=output))
    assert {each for each in parameters if each.startswith("pools")} == {f"pools={cores}"}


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


@pytest.fixture
def stand_in(monkeypatch):
    """x264 in NVENC's place, which runs all of that path but NVENC itself. Change `options` to spoil it."""

    def encoder(output, colour, gpu):
        encoder.calls += 1
        pixel_format = "yuv420p10le" if output.bits == 10 else "nv12"
        options = {"preset": "ultrafast", **encoders._colour_tags(colour), **encoder.options()}
        return encoders.Encoder(encoder.name, options, pixel_format=pixel_format)

    encoder.name, encoder.options, encoder.calls = "libx264", dict, 0
    monkeypatch.setattr(video, "on_nvenc", encoder)
    video.why_no_nvenc.cache_clear()
    yield encoder
    video.why_no_nvenc.cache_clear()


def by_stand_in(path):
    with av.open(str(path)) as container:
        return container.streams.video[0].codec_context.profile == "Constrained Baseline"


@pytest.mark.parametrize("encoder", ["nvenc", "auto"])
def test_an_encoder_that_passes_its_trial_is_used(encoder, stand_in, tmp_path):
    path, told = convert(film(tmp_path / "in.mp4", 1), ".mp4", {"encoder": encoder, "segment_frames": 10})
    assert by_stand_in(path) and not told
    assert frame_times(path) == pytest.approx(np.arange(25) / 25)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("absent", "lacks the encoder"),
        ("refuses", "failed"),
        ("headers", "another encoder"),
        ("wrong", "other pictures"),
    ],
)
def test_an_encoder_that_fails_its_trial_is_not(fault, reason, stand_in, tmp_path):
    stand_in.name = "absent" if fault == "absent" else "libx264"
    stand_in.options = {
        "refuses": lambda: {"preset": "none"},
        "headers": lambda: {"refs": str(1 + stand_in.calls % 2)},
        "wrong": lambda: {"x264-params": "range=pc:fullrange=on"},
    }.get(fault, dict)
    source, seen = film(tmp_path / "in.mp4", 0.4), []
    with pytest.raises(DeviceError, match=f"needs NVENC, but a trial .*{reason}"):
        convert(source, ".mp4", {"encoder": "nvenc"}, process=[lambda batch: seen.append(batch)])
    assert not seen
    path, told = convert(source, ".mp4", {"encoder": "auto"})
    assert "is encoded on the CPU" in told and reason in told
    assert not by_stand_in(path)


def test_auto_takes_the_cpu_to_keep_hdr_data(stand_in, tmp_path):
    source, output = hdr_film(tmp_path / "in.mp4"), {"bits": 10, "codec": "h264"}
    assert "would lose the source's mastering" in convert(source, ".mp4", {**output, "encoder": "auto"})[1]
    assert not stand_in.calls
    assert "NVENC is not given" in convert(source, ".mp4", {**output, "encoder": "nvenc"})[1]


@pytest.mark.filterwarnings("ignore:.*is encoded on the CPU")
@pytest.mark.parametrize(("before", "after"), [(True, True), (False, True), (True, False)])
def test_a_resumed_run_keeps_the_encoder_that_began_it(before, after, stand_in, tmp_path):
    source, stops = film(tmp_path / "in.mp4", 1), [20]

    def stop(batch):
        if stops and stops[0] in batch.index:
            raise DecodeError(f"stopped at {stops.pop()}")

    def go(name, works):
        stand_in.name = "libx264" if works else "absent"
        video.why_no_nvenc.cache_clear()
        output = {"img": {"path": tmp_path / name, "encoder": "auto", "segment_frames": 10}}
        run(Pipeline(img=source, batch_size=5, device="cpu", process=[stop], output=output), resume=True)
        return (tmp_path / name).read_bytes()

    with pytest.raises(DecodeError, match="stopped"):
        go("a.mp4", before)
    if after:
        assert go("a.mp4", after) == go("b.mp4", before)
    else:
        with pytest.raises(DeviceError, match="can only be resumed with it"):
            go("a.mp4", after)


@pytest.mark.parametrize("output", [{}, {"bits": 10}])
def test_auto_writes_the_video_with_or_without_nvenc(output, device, tmp_path):
    source = film(tmp_path / "in.mp4", 0.4, size=(320, 240))
    path, _ = convert(source, ".mp4", {"encoder": "auto", "segment_frames": 6, **output}, device=device)
    written, read = (Pipeline(img=each, device="cpu").fetch(range(10)).img for each in (path, source))
    assert (written.int() - read).abs().max() <= 3
