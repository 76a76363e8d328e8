from array import array

import av
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from framepipe import ConfigError, OutputError, Pipeline
from framepipe.run import run
from framepipe.write import Writer, tracks, write_image
from framepipe.write.track_scan import TrackScan, sound_times
from tests.write.films import FPS, STEREO, beeps, convert, ffmpeg, film, frame_times, joined, sound_format

MP2 = ("mp2", 48000, "stereo")
both = pytest.mark.parametrize("suffix", [".mp4", ".mkv"])


def assert_in_step(path, seconds, within=0.041):
    times, total = beeps(path)
    assert times == pytest.approx(np.arange(seconds) + 0.5, abs=within)
    assert total == pytest.approx(seconds, abs=0.15)


@both
def test_packets_shorter_than_a_tick_are_all_kept(suffix, tmp_path):
    source = film(tmp_path / "pcm.mkv", sounds=[("pcm_s16le", 48000, "stereo")])
    ffmpeg("-i", source, "-c:v", "copy", "-c:a", "truehd", "-strict", "-2", tmp_path / "in.mkv")
    path, told = convert(tmp_path / "in.mkv", suffix)
    assert_in_step(path, 2, within=0.003)
    assert sound_format(path)[0] == {".mkv": "truehd", ".mp4": "aac"}[suffix]
    assert ("does not take this truehd" in told) == (suffix == ".mp4")


@both
@pytest.mark.parametrize("sound", [STEREO, MP2, ("ac3", 48000, "stereo")], ids=lambda sound: sound[0])
@pytest.mark.parametrize("starts", [(10, 10, 10), (10, 3600, 5)], ids=["again", "ahead and back"])
def test_jumps_of_the_clock_are_closed(starts, sound, suffix, tmp_path):
    parts = [film(tmp_path / f"{n}.ts", sounds=[sound], start=start) for n, start in enumerate(starts)]
    path, _ = convert(joined(tmp_path / "in.ts", *parts), suffix)
    assert frame_times(path) == pytest.approx(np.arange(6 * FPS) / FPS, abs=0.001)
    assert_in_step(path, 6)


def test_a_cut_after_a_jump_has_its_own_sound(tmp_path):
    parts = (
        film(tmp_path / "1.ts", sounds=[STEREO], start=9),
        film(tmp_path / "2.ts", 3, sounds=[STEREO], start=1),
    )
    path, _ = convert(joined(tmp_path / "in.ts", *parts), ".mp4", start=55, step=2)
    assert beeps(path)[0] == pytest.approx([0.3, 1.3, 2.3], abs=0.03)


def test_a_writer_closes_jumps_too(tmp_path):
    source = joined(
        tmp_path / "in.ts", *(film(tmp_path / f"{n}.ts", sounds=[STEREO], start=n) for n in (1, 900))
    )
    pipe = Pipeline(img=source, batch_size=16, device="cpu")
    with Writer({"img": tmp_path / "out.mp4"}, source=pipe) as writer:
        for batch in pipe:
            writer.write(batch)
    assert_in_step(tmp_path / "out.mp4", 4)


def test_a_still_picture_over_running_sound_is_no_jump(tmp_path):
    source = film(
        tmp_path / "in.ts",
        14,
        sounds=[MP2],
        frames=[*range(25), *range(325, 350)],
        bf="0",
        tune="zerolatency",
    )
    path, _ = convert(source, ".mkv")
    assert frame_times(path)[25] == pytest.approx(13)
    assert_in_step(path, 14)


@both
def test_a_short_gap_stays_in_picture_and_sound(suffix, tmp_path):
    parts = [film(tmp_path / f"{start}.ts", sounds=[MP2], start=start) for start in (1, 6)]
    path, _ = convert(joined(tmp_path / "in.ts", *parts), suffix)
    assert frame_times(path)[50] == pytest.approx(5)
    assert beeps(path)[0] == pytest.approx([0.5, 1.5, 5.5, 6.5], abs=0.03)


@both
@pytest.mark.parametrize(("byte", "change"), [(10, 77), (11, 8), (11, -8)], ids=["an hour", "ahead", "back"])
def test_a_stray_timestamp_moves_nothing(byte, change, suffix, tmp_path):
    source = film(tmp_path / "in.ts", 4, sounds=[MP2], start=10)
    data = bytearray(source.read_bytes())
    starts = [n for n in range(0, len(data), 188) if data[n + 1] == 0x41 and data[n + 2] == 1]
    data[data.index(b"\0\0\1\xc0", starts[len(starts) // 3]) + byte] += change
    source.write_bytes(data)
    assert_in_step(convert(source, suffix)[0], 4)


@given(
    st.integers(0, 199), st.integers(1, 20), st.sampled_from([-3600, -20, 20, 3600, np.nan]), st.floats(0, 5)
)
def test_any_short_run_of_stray_timestamps_is_put_back(first, length, error, gap):
    right = np.arange(200) * 0.024
    right[(first + 100) % 200 :] += gap
    stamped = right.copy()
    stamped[first : first + length] += error
    times, lost = sound_times(TrackScan(array("d", stamped), array("d", [0.024] * 200)), 100)
    assert times == pytest.approx(right)
    assert lost == 0


@both
@pytest.mark.parametrize(
    ("before", "after", "channels"),
    [
        (MP2, ("mp2", 48000, "mono"), 2),
        (STEREO, ("aac", 32000, "stereo"), 2),
        (("ac3", 48000, "stereo"), ("ac3", 48000, "5.1"), 6),
    ],
)
def test_a_change_of_format_is_encoded_in_the_widest(before, after, channels, suffix, tmp_path):
    parts = (
        film(tmp_path / "1.ts", sounds=[before], start=1),
        film(tmp_path / "2.ts", sounds=[after], start=1),
    )
    path, told = convert(joined(tmp_path / "in.ts", *parts), suffix)
    assert_in_step(path, 4)
    assert sound_format(path) == ("aac", 48000, channels)
    assert "changes from stereo at 48000 Hz to" in told


@both
def test_a_damaged_packet_is_silent_and_told_before_the_first_frame(suffix, tmp_path):
    source = film(tmp_path / "in.mkv", sounds=[("flac", 48000, "stereo")])
    with av.open(str(source)) as container:
        payload = bytes(list(container.demux(audio=0))[10])
    source.write_bytes(source.read_bytes().replace(payload, bytes(len(payload)), 1))
    told_by_then = []
    with pytest.warns(UserWarning) as caught:
        process = [lambda batch: told_by_then.append([str(each.message) for each in caught])]
        run(Pipeline(img=source, device="cpu", process=process, output={"img": tmp_path / f"out{suffix}"}))
    assert any("has 1 damaged packet" in message for message in told_by_then[0])
    assert_in_step(tmp_path / f"out{suffix}", 2, within=0.003)


@pytest.mark.parametrize(("rate", "codec"), [(11025, "aac"), (44100, "mp3")])
def test_mp3_is_copied_only_at_rates_that_mp4_takes(rate, codec, tmp_path):
    source = film(tmp_path / "in.avi", 3, video="mpeg4", sounds=[("libmp3lame", rate, "mono")])
    path, _ = convert(source, ".mp4")
    assert sound_format(path)[0] == codec
    assert beeps(path)[0] == pytest.approx(beeps(source)[0], abs=0.01)


@pytest.mark.parametrize("layout", ["mono", "2.1", "quad", "5.0(side)", "5.1(side)", "6.1", "7.1"])
@pytest.mark.parametrize("codec", ["flac", "pcm_s16le"])  # in Matroska, PCM states only a number of channels
def test_every_channel_is_kept(codec, layout, tmp_path):
    path, _ = convert(film(tmp_path / "in.mkv", 1, sounds=[(codec, 44100, layout)]), ".mp4")
    assert sound_format(path) == ("aac", 48000, av.AudioLayout(layout).nb_channels)
    assert_in_step(path, 1, within=0.003)


@both
def test_tracks_keep_their_flags_and_names(suffix, tmp_path):
    def label(container, stream, sounds):
        for sound, flags, language in zip(sounds, (0, 1), ("deu", "fra"), strict=True):
            sound.disposition = flags
            sound.metadata.update(language=language, title=f"Été {flags}")

    path, _ = convert(film(tmp_path / "in.mkv", 1, sounds=[STEREO, MP2], prepare=label), suffix)
    with av.open(str(path)) as container:
        found = [(each.disposition.value, each.language) for each in container.streams.audio]
        assert found == [(0, "deu"), (1, "fra")]
        assert "Été 1" in container.streams.audio[1].metadata.values() or int(av.__version__[:2]) < 16


@pytest.mark.parametrize("broken", [["Copy"], ["Copy", "Aac"]])
def test_a_fault_that_shows_only_at_the_join_does_not_cost_the_frames(broken, tmp_path, monkeypatch):
    def refuse(self, packet):
        raise ValueError("refused")

    def after_planning(batch):
        for name in broken:
            monkeypatch.setattr(getattr(tracks, name), "convert", refuse)

    path, told = convert(film(tmp_path / "in.mkv", sounds=[MP2]), ".mkv", process=[after_planning])
    assert len(frame_times(path)) == 50
    if "Aac" in broken:
        assert "has only its pictures" in told
    else:
        assert "has its sound encoded as AAC" in told
        assert_in_step(path, 2)


def frames(folder, count):
    for number in range(count):
        write_image(folder / f"{number}.png", torch.full((3, 16, 16), number, dtype=torch.uint8))
    return folder


def sound_file(path, codec):
    tone = film(path.with_name("tone.mkv"), sounds=[("flac", 48000, "stereo")])
    with av.open(str(tone)) as source, av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=48000, layout="stereo")
        for frame in [*source.decode(audio=0), None]:
            container.mux(stream.encode(frame))
    return path


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.wav", "pcm_s16le"),
        ("a.mp3", "libmp3lame"),
        ("a.flac", "flac"),
        ("a.m4a", "aac"),
        ("a.opus", "libopus"),
    ],
)
@pytest.mark.parametrize("start", [0, 2])
def test_a_file_gives_sound_to_a_folder(name, codec, start, tmp_path):
    output = {"audio": sound_file(tmp_path / name, codec), "fps": 5}
    path, told = convert(frames(tmp_path / "in", 10), ".mp4", output, start=start)
    assert beeps(path)[0] == pytest.approx(np.array([0.5, 1.5]) - start / 5, abs=0.004)
    assert "s of sound for" not in told


def test_a_film_gives_sound_to_its_frames_and_a_wrong_rate_is_told(tmp_path):
    source = film(tmp_path / "in.ts", sounds=[STEREO], start=7)
    folder = frames(tmp_path / "in", 10)
    assert_in_step(convert(folder, ".mp4", {"audio": source, "fps": 5})[0], 2)
    told = convert(folder, ".mp4", {"audio": source})[1]
    assert "2.0 s of sound for 0.3 s of video at 30 frames a second. Its own frame rate is 25." in told


@pytest.mark.parametrize("cut", [{"stop": 10}, {"stop_s": 0.4}])
def test_a_sound_file_may_outlast_a_video_that_is_cut_short(cut, tmp_path):
    output = {"audio": sound_file(tmp_path / "dub.flac", "flac")}
    path, told = convert(film(tmp_path / "in.mp4"), ".mkv", output, **cut)
    assert (len(frame_times(path)), told) == (10, "")


def test_a_file_replaces_a_videos_sound(tmp_path):
    source = film(tmp_path / "in.ts", sounds=[("mp2", 48000, "mono")], start=3)
    path, _ = convert(source, ".mkv", {"audio": sound_file(tmp_path / "dub.flac", "flac")}, start=10)
    assert sound_format(path) == ("flac", 48000, 2)
    assert beeps(path)[0] == pytest.approx([0.1, 1.1], abs=0.003)


def test_the_sound_file_is_relative_to_the_yaml_file(tmp_path):
    frames(tmp_path / "in", 1)
    outputs = "{img: {path: a.mp4, audio: a.wav}, quiet: {path: b.mp4, audio: 'no'}}"
    (tmp_path / "p.yaml").write_text(f"img: in\noutput: {outputs}")
    output = Pipeline.from_yaml(tmp_path / "p.yaml").config.output
    assert (output["img"].audio, output["quiet"].audio) == (str(tmp_path / "a.wav"), False)


@pytest.mark.parametrize(
    ("name", "fault"),
    [("none.wav", "no such file"), ("junk.wav", "it is damaged"), ("mute.mp4", "has no sound")],
)
def test_a_bad_sound_file_is_refused_before_any_work(name, fault, tmp_path):
    (tmp_path / "junk.wav").write_text("junk")
    source = film(tmp_path / "mute.mp4", 0.1)
    with pytest.raises(ConfigError, match=fault):
        convert(source, ".mp4", {"audio": tmp_path / name})
    assert not (tmp_path / "out").exists()
    with pytest.raises(ConfigError, match=fault):
        Writer({"img": {"path": tmp_path / "out.mp4", "audio": tmp_path / name}})


def test_the_sound_file_is_never_replaced(tmp_path):
    source, folder = film(tmp_path / "a.mp4", 0.2, sounds=[STEREO]), frames(tmp_path / "in", 1)
    with pytest.raises(ConfigError, match="would replace the file that gives its sound"):
        Writer({"img": {"path": source, "audio": source}}, overwrite=True)
    output = {"img": {"path": tmp_path / "b.mp4", "audio": source}, "other": {"path": source, "field": "img"}}
    with pytest.raises(OutputError, match="which is an input"):
        run(Pipeline(img=folder, output=output), overwrite=True)


def test_a_sound_file_that_vanishes_does_not_cost_the_frames(tmp_path):
    sound = sound_file(tmp_path / "a.flac", "flac")
    with (
        pytest.warns(UserWarning, match="has only its pictures"),
        Writer({"img": {"path": tmp_path / "out.mp4", "audio": sound}}) as writer,
    ):
        writer.write(Pipeline(img=frames(tmp_path / "in", 2)).fetch([0, 1]))
        sound.unlink()
    assert len(frame_times(tmp_path / "out.mp4")) == 2


def test_frames_out_of_order_lose_the_sound_with_a_warning(tmp_path):
    pipe = Pipeline(img=film(tmp_path / "in.mp4", 0.2, sounds=[STEREO]), device="cpu")
    with (
        pytest.warns(UserWarning, match="has no sound, since"),
        Writer({"img": tmp_path / "a.mp4"}) as writer,
    ):
        writer.write(pipe.fetch([2, 1, 0]))
