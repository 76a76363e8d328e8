"""Colour, shape, orientation, subtitles, chapters and tags."""

import struct
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from framepipe import Batch, ConfigError, DecodeError, Pipeline
from framepipe.convert.yuv import RED_AND_BLUE
from framepipe.run import run
from framepipe.write import Writer
from framepipe.write.packing import pack_picture, pack_yuv420
from framepipe.write.settings import CAN_ROTATE
from framepipe.write.subtitles import CAN_CONVERT
from tests.write.films import GREEN, STEREO, beeps, convert, ffmpeg, film, flat, frame_times, hdr_film

HAS_CHAPTERS = hasattr(av.container.OutputContainer, "set_chapters")
both = pytest.mark.parametrize("suffix", [".mp4", ".mkv"])


def codes_and_tags(path, number=0):
    with av.open(str(path)) as container:
        frame, context = list(container.decode(video=0))[number], container.streams.video[0].codec_context
        kind = "<u2" if "10" in frame.format.name else "u1"
        codes = [int(np.frombuffer(plane, kind)[8]) for plane in frame.planes]
        return codes, (context.colorspace, context.color_primaries, context.color_trc)


def shown_aspect(path):
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        return Fraction(stream.codec_context.width, stream.codec_context.height) * (
            stream.sample_aspect_ratio or 1
        )


def wide(container, stream, sounds):
    stream.codec_context.sample_aspect_ratio = Fraction(32, 27)


@pytest.mark.parametrize("matrix", RED_AND_BLUE)
@pytest.mark.parametrize(
    ("bits", "dtype", "top"),
    [(8, torch.uint8, 255), (10, torch.uint8, 255), (10, torch.uint16, 65535), (10, torch.float32, 1)],
)
@given(seed=st.integers(0, 99))
def test_yuv_follows_the_standards_formula(matrix, bits, dtype, top, device, seed):
    values = np.random.default_rng(seed).random((64, 3))
    values[:8] = np.indices((2, 2, 2)).reshape(3, 8).T
    values = values if top == 1 else (values * top).round()
    rgb = torch.from_numpy(values).to(dtype)[:, :, None, None].repeat(1, 1, 2, 2).to(device)
    found = pack_yuv420(pack_picture(rgb, bits)[0], matrix).flatten(1)[:, 3:].cpu().numpy()
    (kr, kb), (red, green, blue) = RED_AND_BLUE[matrix], values.T / top
    y = kr * red + (1 - kr - kb) * green + kb * blue
    right = np.stack([16 + 219 * y, 128 + 112 * (blue - y) / (1 - kb), 128 + 112 * (red - y) / (1 - kr)], 1)
    assert np.abs(found - right * 2 ** (bits - 8)).max() < (
        0.51 if dtype == torch.uint8 and bits == 8 else 0.65
    )


@pytest.mark.parametrize(
    ("size", "source", "img", "tags"),
    [
        ((1280, 32), {}, {}, (2, 2, 2)),
        ((96, 64), {}, {}, (6, 2, 2)),
        ((1280, 32), {}, {"matrix": "bt709"}, (1, 1, 1)),
        (
            (1280, 32),
            {"colorspace": "bt470bg", "color_primaries": "bt470bg", "color_trc": "6"},
            {},
            (5, 5, 6),
        ),
        ((96, 64), {"colorspace": "bt709"}, {}, (1, 1, 1)),
        (
            (96, 64),
            {"colorspace": "bt2020nc", "color_primaries": "bt2020", "color_trc": "14"},
            {},
            (9, 9, 14),
        ),
    ],
)
def test_yuv_is_written_with_the_matrix_that_it_was_read_with(size, source, img, tags, tmp_path):
    path, told = convert(flat(tmp_path / "in.mp4", size=size, **source), ".mp4", img=img)
    assert codes_and_tags(path) == (pytest.approx(GREEN, abs=1), tags)
    assert not told


def test_sequences_in_one_batch_keep_their_matrices_or_share_the_first(tmp_path):
    for name, matrix in (("a", "smpte170m"), ("b", "bt709")):
        (tmp_path / name).mkdir()
        flat(tmp_path / name / "v.mp4", colorspace=matrix)
    output = {"img": tmp_path / "{sequence}.mp4", "all": {"path": tmp_path / "all.mp4", "field": "img"}}
    pipe = Pipeline(
        root=[tmp_path / "a", tmp_path / "b"], img="v.mp4", batch_size=4, device="cpu", output=output
    )
    run(pipe)
    assert codes_and_tags(tmp_path / "a.mp4") == (pytest.approx(GREEN, abs=1), (6, 2, 2))
    assert codes_and_tags(tmp_path / "b.mp4") == (pytest.approx(GREEN, abs=1), (1, 1, 1))
    back = Pipeline(img=tmp_path / "all.mp4", device="cpu").fetch(range(4)).img
    assert (back.int() - pipe.fetch(range(4)).img).abs().max() <= 3


def hdr_data(path):
    with av.open(str(path)) as container:
        data = next(container.decode(video=0)).side_data
        terms = struct.unpack_from("20i", bytes(data.get("MASTERING_DISPLAY_METADATA")))
        return [*map(Fraction, terms[::2], terms[1::2])], struct.unpack("2I", data.get("CONTENT_LIGHT_LEVEL"))


@pytest.mark.parametrize(("suffix", "codec"), [(".mp4", None), (".mkv", "hevc"), (".mp4", "h264")])
def test_hdr_stays_hdr_in_10_bits(suffix, codec, device, tmp_path):
    source, output = (
        hdr_film(tmp_path / "in.mp4"),
        {"bits": 10, "codec": codec, "crf": 1, "segment_frames": 3},
    )
    path, told = convert(source, suffix, output, img={"dtype": "float16"}, device=device)
    assert codes_and_tags(path, -1) == ([501, 470, 563], (9, 9, 16))
    assert hdr_data(path) == hdr_data(source)
    assert not told
    with av.open(str(path)) as container:
        assert container.streams.video[0].codec_context.name == (codec or "hevc")


@pytest.mark.parametrize(
    ("output", "advice"),
    [({}, "Set bits: 10"), ({"bits": 10}, "Set img.dtype: float16"), ({"codec": "ffv1"}, "set codec: hevc")],
)
def test_hdr_through_8_bits_is_told(output, advice, tmp_path):
    assert advice in convert(hdr_film(tmp_path / "in.mp4"), ".mkv", output)[1]


def test_the_bitstreams_tags_count_before_the_containers(tmp_path):
    source = hdr_film(tmp_path / "in.mp4")
    before = source.read_bytes()
    source.write_bytes(before.replace(b"nclx\0\x09\0\x10\0\x09", b"nclx\0\1\0\1\0\1"))
    assert source.read_bytes() != before
    assert codes_and_tags(convert(source, ".mp4", {"bits": 10})[0])[1] == (9, 9, 16)


@pytest.mark.parametrize("size", [(16, 16), (17, 35), (18, 70)])
def test_10_bits_at_any_size(size, tmp_path):
    ramp = torch.linspace(0, 1, size[1]).expand(1, 3, *size)
    with Writer({"img": {"path": tmp_path / "out.mp4", "bits": 10, "crf": 1}}) as writer:
        writer.write(Batch(ramp))
    back = Pipeline(img={"path": tmp_path / "out.mp4", "dtype": "float32"}, device="cpu").fetch([0]).img
    assert (back[..., : size[0], : size[1]] - ramp).abs().max() < 0.004


def test_bits_are_not_for_lossless_video(tmp_path):
    with pytest.raises(ConfigError, match="bits is for h264 and hevc"):
        Writer({"img": {"path": tmp_path / "a.mkv", "codec": "ffv1", "bits": 10}})
    with (
        pytest.raises(ConfigError, match="take 16 bits"),
        Writer({"img": {"path": tmp_path / "a.mkv", "bits": 10}}) as writer,
    ):
        writer.write(Batch(torch.zeros(1, 1, 16, 16)))


@pytest.mark.parametrize(("suffix", "codec"), [(".mp4", "h264"), (".mkv", "h264"), (".mov", "hevc")])
@pytest.mark.parametrize(
    ("transforms", "aspect"),
    [([], Fraction(16, 9)), ([{"resize": 32}], Fraction(16, 9)), ([{"resize": [36, 64]}], Fraction(16, 9))],
)
def test_the_pixel_aspect_is_kept_unless_both_sides_are_given(transforms, aspect, suffix, codec, tmp_path):
    source = film(tmp_path / "in.mp4", 0.1, prepare=wide)
    assert shown_aspect(convert(source, suffix, {"codec": codec}, transforms=transforms)[0]) == aspect


def test_ffv1_says_that_it_loses_the_pixel_aspect(tmp_path):
    source = film(tmp_path / "in.mp4", 0.1, prepare=wide)
    assert "pixel aspect of 32/27" in convert(source, ".mkv", {"codec": "ffv1"})[1]


def turned(path):
    """As a phone held upright stores it."""
    data = bytearray(film(path, 0.1, prepare=wide).read_bytes())
    struct.pack_into(">9i", data, data.index(b"tkhd") + 44, 0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30)
    path.write_bytes(data)
    return path


def rotation(path):
    with av.open(str(path)) as container:
        return next(container.decode(video=0)).rotation


@both
def test_the_rotation_is_applied_or_kept(suffix, tmp_path):
    source = turned(tmp_path / "in.mp4")
    path, _ = convert(source, suffix)
    assert (rotation(path), shown_aspect(path)) == (0, Fraction(9, 16))
    path, told = convert(source, suffix, img={"upright": False})
    assert (rotation(path), shown_aspect(path)) == (rotation(source) * CAN_ROTATE, Fraction(16, 9))
    assert rotation(source) == -90
    assert ("is shown turned" in told) != CAN_ROTATE


def test_interlaced_input_is_told(tmp_path):
    assert "is interlaced" in convert(film(tmp_path / "in.ts", 0.4, flags="+ildct+ilme"), ".mp4")[1]


@pytest.fixture
def subtitled(tmp_path):
    def make(name, codec, *more):
        text = "1\n00:00:00,200 --> 00:00:00,900\nÉté\nvient\n\n2\n00:00:01,200 --> 00:00:01,500\nBye\n"
        (tmp_path / "s.srt").write_text(text, "utf-8")
        chapter = "[CHAPTER]\nTIMEBASE=1/10\nSTART={}\nEND={}\ntitle={}\n".format
        tags = ";FFMETADATA1\ntitle=Noël\nlocation=+48+002/\n" + chapter(0, 3, "One") + chapter(3, 9, "Two")
        (tmp_path / "tags.txt").write_text(tags + chapter(9, 20, "Three"), "utf-8")
        inputs = [
            each
            for file in (film(tmp_path / "v.mp4"), "s.srt", "tags.txt")
            for each in ("-i", tmp_path / file)
        ]
        flags = ["-metadata:s:s", "language=fra", "-disposition:s", "default", *more]
        ffmpeg(*inputs, "-map_metadata", 2, "-c:v", "copy", "-c:s", codec, *flags, tmp_path / name)
        return tmp_path / name

    return make


def subtitles(path):
    with av.open(str(path)) as container:
        packets = [each for each in container.demux(subtitles=0) if each.size > 2]
        times = [
            (float(each.pts * each.time_base), float((each.duration or 0) * each.time_base))
            for each in packets
        ]
        return container.streams.subtitles[0].language, times, b"".join(map(bytes, packets))


@both
@pytest.mark.parametrize(("name", "codec"), [("in.mkv", "srt"), ("in.mkv", "ass"), ("in.mp4", "mov_text")])
def test_subtitles_are_cut_with_the_picture(name, codec, suffix, subtitled):
    path, told = convert(subtitled(name, codec), suffix, start=10, stop=35)
    if not name.endswith(suffix):
        assert ("becomes plain text" if CAN_CONVERT else "A newer PyAV converts it") in told
    if name.endswith(suffix) or CAN_CONVERT:
        language, times, text = subtitles(path)
        assert (language, times) == ("fra", [(0, 0.5), (0.8, 0.2)])
        assert "Été".encode() in text and text.endswith(b"Bye")


@pytest.mark.skipif(not CAN_CONVERT, reason="needs a newer PyAV")
def test_subtitles_that_overlap_keep_their_times_in_mp4(tmp_path):
    cues = [(0, 900, "sign"), (200, 400, "a"), (200, 500, "b"), (700, 950, "c")]
    text = "".join(f"1\n00:00:00,{first:03} --> 00:00:00,{end}\n{words}\n\n" for first, end, words in cues)
    (tmp_path / "s.srt").write_text(text)
    ffmpeg("-i", film(tmp_path / "v.mp4", 1), "-i", tmp_path / "s.srt", "-c", "copy", tmp_path / "in.mkv")
    _, times, packets = subtitles(convert(tmp_path / "in.mkv", ".mp4")[0])
    assert times == [(0, 0.2), (0.2, 0.2), (0.4, 0.1), (0.5, 0.2), (0.7, 0.2), (0.9, 0.05)]
    texts = [each[1:] for each in packets.split(b"\0")[1:]]
    assert texts == [b"sign", b"sign\na\nb", b"sign\nb", b"sign", b"sign\nc", b"c"]


@both
@pytest.mark.parametrize(("name", "codec"), [("in.mkv", "srt"), ("in.mp4", "mov_text")])
def test_chapters_and_the_title_are_kept(name, codec, suffix, subtitled):
    path, told = convert(subtitled(name, codec), suffix, {"audio": False}, start=10, stop=40)
    assert ("The chapters of" in told) != HAS_CHAPTERS
    with av.open(str(path)) as container:
        assert container.metadata["title"] == "Noël"
        assert "location" not in map(str.lower, container.metadata)
        if HAS_CHAPTERS:
            found = [
                (each["metadata"]["title"], float(each["end"] * each["time_base"]))
                for each in container.chapters()
            ]
            assert found == [("Two", 0.5), ("Three", 1.2)]


@pytest.mark.skipif(not hasattr(av.container.OutputContainer, "add_mux_stream"), reason="needs a newer PyAV")
def test_picture_subtitles_stay_in_matroska_and_are_missed_elsewhere(tmp_path):
    def add(container, stream, sounds):
        packet = av.Packet(b"\x80\0\0")  # the end of a display set
        packet.stream, packet.time_base = container.add_mux_stream("hdmv_pgs_subtitle"), Fraction(1, 10)
        packet.pts = packet.dts = 5
        container.mux(packet)

    source = film(tmp_path / "in.mkv", 1, prepare=add)
    assert subtitles(convert(source, ".mkv", start=5)[0])[1:] == ([(0.3, 0)], b"\x80\0\0")
    assert "does not take hdmv_pgs_subtitle. To keep it as it is, write .mkv" in convert(source, ".mp4")[1]


def test_fonts_stay_in_matroska_and_are_missed_elsewhere(subtitled, tmp_path):
    (tmp_path / "a.ttf").write_bytes(b"glyphs")
    source = subtitled("in.mkv", "ass", "-attach", tmp_path / "a.ttf", "-metadata:s:t", "mimetype=font/ttf")
    assert "such as fonts" in convert(source, ".mp4")[1]
    path, told = convert(source, ".mkv")
    assert (b"glyphs" in path.read_bytes()) == hasattr(av.container.OutputContainer, "add_attachment")
    assert (b"glyphs" in path.read_bytes()) != ("such as fonts" in told)


def test_a_new_rate_leaves_subtitles_out_and_says_so(subtitled):
    assert "since fps changes the timing" in convert(subtitled("in.mkv", "srt"), ".mkv", {"fps": 5})[1]


def test_a_resumed_film_has_the_bytes_of_one_run(tmp_path):
    source = film(tmp_path / "in.mkv", sounds=[STEREO, ("flac", 44100, "5.1")], prepare=wide)
    stops = [30]

    def stop(batch):
        if stops and stops[0] in batch.index:
            raise DecodeError(f"stopped at {stops.pop()}")

    def pipeline(name):
        output = {"img": {"path": tmp_path / name / "o.mp4", "segment_frames": 10}}
        return Pipeline(img=source, batch_size=5, device="cpu", process=[stop], output=output)

    with pytest.warns(UserWarning, match="encoded as AAC"):
        with pytest.raises(DecodeError, match="stopped"):
            run(pipeline("resumed"))
        assert run(pipeline("resumed"), resume=True).already_done == 30
        run(pipeline("whole"))
    assert (tmp_path / "resumed/o.mp4").read_bytes() == (tmp_path / "whole/o.mp4").read_bytes()


def version_1_segment(path, rgb, numbers, rate):
    """As release 0.1 wrote it."""
    tags = dict.fromkeys(("colorspace", "color_primaries", "color_trc"), "bt709")
    options = {"crf": "18", "preset": "veryfast", "color_range": "tv", "chroma_sample_location": "center"}
    with av.open(str(path), "w", format="matroska") as container:
        container.metadata["RATE"] = str(rate)
        stream = container.add_stream("libx264", rate=rate, options=options | tags)
        context = stream.codec_context
        context.width, context.height, context.thread_type = 96, 64, "AUTO"
        for number, pixels in zip(numbers, pack_yuv420(rgb).numpy(), strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "yuv420p")
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def test_segments_of_version_1_are_joined_with_new_ones(tmp_path):
    source, stops = flat(tmp_path / "in.mp4", seconds=0.6, prepare=wide), [True]

    def stop(batch):
        if stops and stops.pop():
            raise DecodeError("stopped")

    output = {"img": {"path": tmp_path / "o.mp4", "segment_frames": 5}}
    pipe = Pipeline(img=source, device="cpu", process=[stop], output=output)
    with pytest.raises(DecodeError, match="stopped"):
        run(pipe)
    [record] = filter(Path.is_dir, Path(tmp_path, ".framepipe").iterdir())
    version_1_segment(record / "5.segment", pipe.fetch(range(5, 10)).img, range(5, 10), 30)
    with pytest.warns(UserWarning, match="An earlier framepipe began"):
        assert run(pipe, resume=True).already_done == 5
    assert frame_times(tmp_path / "o.mp4") == pytest.approx(np.arange(15) / 25)
    back = Pipeline(img=tmp_path / "o.mp4", device="cpu").fetch(range(15)).img
    assert (back.int() - pipe.fetch(range(15)).img).abs().max() <= 3


@pytest.mark.parametrize("by_writer", [False, True])
def test_each_set_of_a_mix_is_written_by_its_own_keys(by_writer, tmp_path):
    source = flat(tmp_path / "v.mp4", colorspace="smpte170m")
    mix = [{"name": "a", "img": source}, {"name": "a/b", "img": {"path": source, "matrix": "bt709"}}]
    output = {"img": tmp_path / "out" / "{sequence}.mp4"}
    pipe = Pipeline(mix=mix, batch_size=4, device="cpu", output=output)
    if by_writer:
        with Writer(output, source=pipe) as writer:
            for batch in pipe:
                writer.write(batch)
    else:
        run(pipe)
    written = [codes_and_tags(tmp_path / "out" / f"{name}.mp4") for name in pipe.catalog.sequence_names]
    assert written == [(pytest.approx(GREEN, abs=1), tags) for tags in [(6, 2, 2), (1, 1, 1)]]


def test_a_track_that_one_set_of_a_mix_names_is_not_sought_in_the_next(tmp_path):
    with av.open(str(tmp_path / "two.mkv"), "w") as container:
        for stream in [container.add_stream("ffv1", rate=25, width=96, height=64) for _ in range(2)]:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((64, 96, 3), np.uint8))))
            container.mux(stream.encode(None))
    mix = [
        {"img": {"path": tmp_path / "two.mkv", "track": 1}},
        {"img": film(tmp_path / "v.mp4", sounds=[STEREO])},
    ]
    pipe = Pipeline(mix=mix, device="cpu", output={"img": tmp_path / "out" / "{sequence}.mp4"})
    run(pipe)
    assert beeps(tmp_path / "out" / f"{pipe.catalog.sequence_names[1]}.mp4")[0] == pytest.approx(
        [0.5, 1.5], abs=0.03
    )
