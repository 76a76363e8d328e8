import json
import os
import pickle
import shutil
import wave
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from framepipe import ConfigError, DecodeError
from framepipe.catalog.video import nal
from framepipe.catalog.video import scan as video_scan
from framepipe.catalog.video.cache import load_index
from framepipe.catalog.video.damage import first_break
from tests.decode.clips import KINDS, write


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write(tmp_path_factory.mktemp("clip") / "clip.mp4")


@pytest.fixture
def scans(monkeypatch, tmp_path):
    """The paths that were scanned, with an empty cache."""
    monkeypatch.setenv("FRAMEPIPE_CACHE", str(tmp_path / "cache"))
    paths, scan = [], video_scan.scan
    monkeypatch.setattr(
        "framepipe.catalog.video.cache.scan", lambda path, track: paths.append(path) or scan(path, track)
    )
    return paths


@pytest.mark.parametrize(
    ("name", "stream"), [("nasa_13013.mp4", 3), ("nasa_13013_rotated.mp4", 0), ("test_non_zero_start.mp4", 0)]
)
def test_timestamps_are_those_of_another_reader(data, name, stream):
    path = data / "video_torchcodec" / name
    frames = json.loads(Path(f"{path}.stream{stream}.all_frames_info.json").read_text())
    wanted = [float(frame["pts_time"]) for frame in frames]
    np.testing.assert_allclose(load_index(str(path), stream).timestamps, wanted, atol=1e-6)


@pytest.mark.parametrize("kind", ["gaps.mp4", "gaps.mkv", "gaps.ts"])
def test_gaps_in_time_are_kept(tmp_path, kind):
    times = load_index(KINDS[kind](tmp_path / kind), None).timestamps
    wanted = [(number + 3 * (number // 5) + 200 * (number > 20)) / 25 for number in range(40)]
    np.testing.assert_allclose(times - times[0], wanted, atol=1e-6)


def test_stretches_start_at_keyframes(clip):
    index = pickle.loads(pickle.dumps(load_index(clip, None)))
    assert index.keyframe_of.tolist() == [number // 12 * 12 for number in range(40)]
    assert (index.width, index.height, index.codec, index.stream, index.rate) == (192, 160, "h264", 0, 25)


def test_a_track_is_chosen_by_index_or_title(data):
    path = str(data / "azure_kinect_mkv" / "recording.mkv")
    assert [load_index(path, track).stream for track in (None, 2, "DEPTH")] == [0, 2, 1]
    with pytest.raises(ConfigError, match=r"(?s)'depth'.*recording\.mkv.*0 \(COLOR\), 1 \(DEPTH\), 2 \(IR\)"):
        load_index(path, "depth")


def test_the_cache_serves_until_it_or_the_file_changes(clip, tmp_path, scans):
    path = str(tmp_path / "data" / "clip.mp4")
    os.mkdir(tmp_path / "data")
    shutil.copy(clip, path)
    first, second = load_index(path, None), load_index(path, None)
    assert len(scans) == 1 and os.listdir(tmp_path / "data") == ["clip.mp4"]
    assert all(np.array_equal(value, getattr(second, name)) for name, value in vars(first).items())

    (stored,) = (tmp_path / "cache" / "videos").iterdir()
    stored.write_bytes(stored.read_bytes()[:-9])
    assert len(load_index(path, None)) == 40 and len(scans) == 2

    write(path, count=5)
    assert len(load_index(path, None)) == 5


def test_a_file_with_no_video_is_refused(tmp_path):
    with wave.open(str(tmp_path / "sound.wav"), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(1600))
    with av.open(str(tmp_path / "sound.wav")) as old, av.open(str(tmp_path / "sound.mkv"), "w") as new:
        stream = new.add_stream("pcm_s16le", 8000)
        for samples in old.decode(audio=0):
            new.mux(stream.encode(samples))
    with pytest.raises(DecodeError, match=r"(?s)sound\.mkv has no video.*audio"):
        load_index(str(tmp_path / "sound.mkv"), None)


@pytest.mark.parametrize("content", ["empty", "text", "no header"])
def test_what_is_no_video_is_refused(clip, tmp_path, content):
    path = tmp_path / "bad.mp4"
    path.write_bytes(
        {"empty": b"", "text": b"hello\n" * 99, "no header": Path(clip).read_bytes()[:9000]}[content]
    )
    with pytest.raises(DecodeError, match=r"bad\.mp4 cannot be opened as a video"):
        load_index(str(path), None)


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile part.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:1,\npart.ts\n#EXT-X-ENDLIST\n",
    ],
)
@pytest.mark.parametrize("name", ["list.mp4", "list.m3u8"])
def test_a_playlist_is_not_followed(tmp_path, playlist, name):
    write(tmp_path / "part.ts", count=3)
    (tmp_path / name).write_text(playlist)
    with pytest.raises(DecodeError, match="playlist"):
        load_index(str(tmp_path / name), None)


def test_a_path_is_never_a_protocol(clip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(clip, "a.mp4")
    with pytest.raises(DecodeError, match="cannot be read"):
        load_index("concat:a.mp4", None)
    for name in ("é [1] 100%d.mp4", *(["concat:b.mp4"] if os.name == "posix" else [])):
        shutil.copy(clip, name)
        assert len(load_index(name, None)) == 40


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe.mp4")
    with pytest.raises(DecodeError, match="not a regular file"):
        load_index(str(tmp_path / "pipe.mp4"), None)


def test_a_tag_that_is_not_utf_8_does_no_harm(clip, tmp_path):
    (tmp_path / "old.mp4").write_bytes(Path(clip).read_bytes().replace(b"VideoHandler", b"Vid\xe9oHandler"))
    assert len(load_index(str(tmp_path / "old.mp4"), None)) == 40


def test_a_trailer_after_an_mp4_is_no_damage(clip, tmp_path):
    (tmp_path / "phone.mp4").write_bytes(Path(clip).read_bytes() + b"a camera's own notes" * 9)
    assert len(load_index(str(tmp_path / "phone.mp4"), None).packet_of) == 40


@given(st.lists(st.binary(min_size=1, max_size=40), max_size=4), st.integers(1, 4))
def test_units_are_found_by_their_lengths(units, prefix):
    packet = b"".join(len(unit).to_bytes(prefix, "big") + unit for unit in units)
    assert list(nal.units(packet, prefix)) == units
    code = b"\0" * (prefix == 4) + nal.START_CODE
    assert nal.with_start_codes(memoryview(bytearray(packet)), prefix) == code.join([b"", *units])


@given(st.binary(max_size=80), st.sampled_from(["h264", "hevc"]), st.sampled_from(["mov", "matroska", "avi"]))
def test_our_parsers_take_any_bytes(tmp_path, junk, codec, container):
    assert len(nal.parameter_sets(codec, junk)) <= 3 * len(junk)
    assert nal.stands_alone(codec, memoryview(junk), 1) in (True, False)
    assert nal.is_broken(codec, memoryview(junk), 1) in (True, False)
    head = {"mov": b"", "matroska": b"\x18\x53\x80\x67", "avi": b"RIFF"}[container]
    (tmp_path / "junk").write_bytes(head + junk)
    assert (first_break(str(tmp_path / "junk"), container) or 0) <= len(head + junk)
