"""Both video decoders against a straight read."""

import random
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from framepipe import DecodeError
from framepipe.catalog.video.cache import load_index
from framepipe.decode.block import Frame
from framepipe.decode.choose import open_decoder
from framepipe.decode.protocol import Declined
from framepipe.decode.video import packets as video_packets
from framepipe.decode.video import pyav
from framepipe.decode.video.packets import Demuxed, Plain
from framepipe.device.transfer import side_stream
from tests.decode import clips
from tests.decode.clips import KINDS, read, same, straight_read, write

REAL = [
    *("av1_video.mkv", "bt2020_10bit.mp4", "bt601_full_range.mp4", "bt601_limited_range.mp4"),
    *("bt709_full_range.mp4", "discard_first_keyframe.mp4", "h264_10bits.mp4", "h265_10bits.mp4"),
    *("h265_video.mp4", "nasa_13013.mp4", "nasa_13013_hdr.mp4", "nasa_13013_rotated.mp4"),
    *("test_non_zero_start.mp4", "testsrc2_12bit_hdr.mp4", "testsrc2_444_8bit_hevc.mp4"),
    *("testsrc2_av1_10bit.mp4", "testsrc2_odd_height_and_width_444.mp4", "testsrc2_vp8.webm"),
    *("testsrc2_odd_height_and_width_vp9.mp4", "testsrc2_vp9.webm"),
]
ON_EVERY_NVDEC = {("h264", "yuv420p"), ("h264", "yuvj420p"), ("hevc", "yuv420p"), ("hevc", "yuv420p10le")}


@pytest.fixture(params=["pyav", pytest.param("nvdec", marks=pytest.mark.gpu)])
def decoder(request):
    device = torch.device("cuda:0" if request.param == "nvdec" else "cpu")
    with closing(open_decoder(request.param, device, 2)) as opened:
        yield opened


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    made = {}

    def build(kind):
        if kind not in made:
            made[kind] = KINDS[kind](tmp_path_factory.mktemp("clip") / kind)
        return made[kind]

    return build


def check_every_frame(decoder, path, track=None, scattered=40):
    index, wanted = load_index(path, track), straight_read(path, track)
    assert len(index) == len(wanted)
    if decoder.name == "nvdec" and (reason := decoder.refusal(index)):
        usual = (index.codec, index.pixel_format) in ON_EVERY_NVDEC and min(index.width, index.height) >= 144
        assert not usual or index.irregular == "interlaced"
        assert read(decoder, path, index) == [Declined(reason)] * len(index)
        return
    order = random.Random(0).sample(range(len(index)), min(len(index), scattered))
    found = [*enumerate(read(decoder, path, index)), *((n, *read(decoder, path, index, [n])) for n in order)]
    for number, outcome in found:
        assert isinstance(outcome, Frame), outcome
        assert outcome.block.pixels.is_cuda == decoder.on_gpu
        assert same(outcome, wanted[number]), number


@pytest.mark.parametrize("kind", KINDS)
def test_built_clips_in_any_order(decoder, built, kind):
    check_every_frame(decoder, built(kind))


def test_a_picture_cropped_at_the_top_is_right_or_declined(decoder, tmp_path):
    path = write(tmp_path / "cropped.mp4", count=4, options={"x264-params": "crop-rect=0,4,6,2"})
    for outcome, picture in zip(
        read(decoder, path, load_index(path, None)), straight_read(path), strict=True
    ):
        assert (decoder.on_gpu and isinstance(outcome, Declined)) or same(outcome, picture)


@pytest.mark.parametrize(("name", "track"), [*((name, None) for name in REAL), ("nasa_13013.mp4", 3)])
def test_real_clips_in_any_order(decoder, data, request, name, track):
    # Every frame alone takes minutes on a CPU with such long groups, so only a GPU machine does it.
    scattered = 1000 if request.config.getoption("--require-gpu") else 8
    check_every_frame(decoder, str(data / "video_torchcodec" / name), track, scattered)


@pytest.mark.parametrize(
    ("kind", "first"), [("b-frames.avi", 0), ("edit-list.mp4", 15), ("mid-stream.ts", 12)]
)
def test_frames_bear_their_painted_numbers(decoder, built, kind, first):
    frames = read(decoder, built(kind), load_index(built(kind), None))
    assert [clips.number_in(clips.planes_in(frame)[0]) for frame in frames] == list(range(first, 40))


def test_equal_timestamps_keep_their_order(decoder, tmp_path):
    def halve(number, packet):
        packet.pts = packet.dts = number // 2 * 80
        return packet

    source = write(tmp_path / "source.mkv", options={"x264-params": "keyint=7:bframes=0"})
    path = clips.remux(source, tmp_path / "equal.mkv", halve)
    assert load_index(path, None).timestamps[:4].tolist() == [0, 0, 0.08, 0.08]
    check_every_frame(decoder, path)


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.integers(0, 2), st.sets(st.integers(0, 39), min_size=1)), max_size=5),
    st.integers(1, 9),
)
def test_any_history_of_requests_gives_the_same_frames(decoder, built, history, group):
    for which, numbers in history:
        path, numbers = built(("open-gop.mp4", "hevc.ts", "all-intra.mp4")[which]), sorted(numbers)
        frames = read(decoder, path, load_index(path, None), numbers, group)
        assert [clips.number_in(clips.planes_in(frame)[0]) for frame in frames] == numbers


@pytest.mark.parametrize("kind", ["open-gop.mp4", "hevc.ts", "vp9.webm", "mpeg4.avi", "ffv1.mkv"])
def test_frame_threads_change_nothing(built, monkeypatch, kind):
    monkeypatch.setattr(pyav, "_SMALL_PIXELS", 0)
    with closing(pyav.PyAv(torch.device("cpu"), 4)) as decoder:
        check_every_frame(decoder, built(kind), scattered=10)


def test_stretches_decode_at_once_on_changing_streams(decoder, built):
    path = built("open-gop.mp4")
    index, wanted = load_index(path, None), straight_read(path)
    device = torch.device("cuda:0" if decoder.on_gpu else "cpu")

    def stretch(first):
        frames = []
        for request in clips.requests(path, index, range(first, first + 12), group=5):
            with side_stream(device):
                frames += decoder.decode(request)
        return all(map(same, frames, wanted[first:]))

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(stretch, [0, 12, 24] * 8))


@pytest.mark.parametrize("kind", ["three-edits.mp4", "hevc.mkv", "b-frames.avi"])
def test_plain_reads_give_the_demuxers_packets_even_after_a_change(built, monkeypatch, kind):
    monkeypatch.setattr(video_packets, "_WINDOW_BYTES", 1)
    path, index = built(kind), load_index(built(kind), None)
    with closing(Demuxed(path, index)) as demuxed, closing(Plain(path, index)) as plain:
        wanted = [bytes(demuxed.read(number)) for number in range(len(index.packets))]
        for number in [*range(len(wanted)), *random.Random(0).choices(range(len(wanted)), k=200)]:
            packet = plain.read(number)
            assert packet == wanted[number]
            packet[:4] = b"used"


def test_reading_in_order_decodes_each_packet_once(decoder, built, monkeypatch):
    path, numbers, original = built("b-frames.ts"), [], Demuxed.read
    monkeypatch.setattr(
        Demuxed, "read", lambda self, number: numbers.append(number) or original(self, number)
    )
    read(decoder, path, load_index(path, None), group=2)
    assert numbers == list(range(40))


@pytest.mark.parametrize("lanes", [2, 4])
def test_lanes_that_pause_inside_their_stretches_decode_each_packet_once(built, monkeypatch, lanes):
    numbers, original = [], Demuxed.read
    monkeypatch.setattr(
        Demuxed, "read", lambda self, number: numbers.append(number) or original(self, number)
    )
    with ExitStack() as stack:
        decoder = stack.enter_context(closing(open_decoder("pyav", torch.device("cpu"), lanes)))
        threads = [stack.enter_context(ThreadPoolExecutor(1)) for _ in range(lanes)]
        for kind, rests in (("b-frames.ts", False), ("b-frames.mkv", True), ("b-frames.mkv", False)):
            path, index = built(kind), load_index(built(kind), None)
            numbers.clear()
            for step in range(0, 12, 2):
                for thread, keyframe in zip(threads, range(0, 40, 12), strict=False):
                    frames = range(40)[keyframe + step :][:2]
                    if frames:
                        thread.submit(read, decoder, path, index, frames).result()
            assert sorted(numbers) == list(range(min(12 * lanes, 40)))
            if rests:
                decoder.rest()


@pytest.mark.parametrize(
    ("codec", "suffix", "pix_fmt"),
    [
        *(("ffv1", "mkv", name) for name in ("gray", "gray16le", "gray10le", "bgr0", "gbrp16le", "yuva420p")),
        *(("rawvideo", "nut", name) for name in ("gray16be", "rgb48be", "nv12", "yuyv422", "yuv411p")),
        ("rawvideo", "avi", "bgr24"),
        ("png", "mov", "rgb24"),
        ("libx265", "mp4", "gray12le"),
    ],
)
def test_every_pixel_format_keeps_its_codes(tmp_path, codec, suffix, pix_fmt):
    path = write(tmp_path / f"clip.{suffix}", codec, 4, pix_fmt=pix_fmt)
    with closing(pyav.PyAv(torch.device("cpu"), 1)) as decoder:
        found = clips.planes_in(read(decoder, path, load_index(path, None))[1])
    picture = straight_read(path)[1]
    plane = picture.planes[0]
    if pix_fmt in ("bgr0", "bgr24", "rgb24"):
        wanted = clips.painted(1).transpose(2, 0, 1)
    elif pix_fmt == "rgb48be":
        wanted = np.frombuffer(plane, ">u2").reshape(160, 192, 3).transpose(2, 0, 1)
    elif pix_fmt == "nv12":
        pairs = np.frombuffer(picture.planes[1], "u1").reshape(80, 96, 2)
        wanted = [np.frombuffer(plane, "u1").reshape(160, 192), pairs[..., 0], pairs[..., 1]]
    elif pix_fmt == "yuyv422":
        packed = np.frombuffer(plane, "u1").reshape(160, 384)
        wanted = [packed[:, ::2], packed[:, 1::4], packed[:, 3::4]]
    else:
        wanted = clips.planes_of(picture)[:3]
        wanted = [wanted[2], *wanted[:2]] if pix_fmt.startswith("gbr") else wanted
    assert len(found) == len(wanted) and all(map(np.array_equal, found, wanted))


def sound_frames(decoder, path, source):
    """The numbers of the frames that come out, each checked; every other must be an error that names it."""
    wanted, sound = straight_read(source), []
    for number, outcome in enumerate(read(decoder, path, load_index(path, None))):
        if isinstance(outcome, Frame):
            assert same(outcome, wanted[number]), number
            sound.append(number)
        else:
            assert isinstance(outcome, DecodeError) and f"{path}#{number} " in str(outcome), outcome
    return sound


@pytest.mark.parametrize(
    ("kind", "fill"),
    [("b-frames.mp4", bytes), ("b-frames.mp4", random.Random(0).randbytes), ("hevc.mkv", bytes)],
)
@pytest.mark.parametrize("small", [0, 1 << 20], ids=["threads", "one thread"])
def test_damage_spoils_the_frames_decoded_from_it(decoder, built, tmp_path, monkeypatch, kind, fill, small):
    monkeypatch.setattr(pyav, "_SMALL_PIXELS", small)
    if fill is not bytes and decoder.on_gpu:
        kind = "hevc.mkv"  # FFmpeg is the stricter on H.264, and NVDEC on HEVC
    index = load_index(built(kind), None)
    # The first predicted picture shows after three that are predicted from it.
    path = clips.spoilt(built(kind), tmp_path / kind, 1, fill)
    assert index.packets["frame"][1] == 4
    assert sound_frames(decoder, path, built(kind)) == [0, *range(12, 40)]


def test_a_hole_across_packets_spoils_the_first_of_them_too(decoder, built, tmp_path):
    source, path = built("hevc.mp4"), tmp_path / "holed.mp4"
    data, (_, first, second, *_) = bytearray(Path(source).read_bytes()), load_index(source, None).packets
    hole = slice(first["position"] + first["size"] // 2, second["position"] + second["size"])
    data[hole] = bytes(len(data[hole]))
    path.write_bytes(data)
    assert sound_frames(decoder, str(path), source) == [0, *range(12, 40)]


def test_a_failed_checksum_spoils_a_lossless_frame(tmp_path):
    source = write(tmp_path / "whole.mkv", "ffv1", 4, pix_fmt="gray16le", options={"level": "3", "g": "1"})
    path = clips.spoilt(source, tmp_path / "damaged.mkv", 2, random.Random(0).randbytes)
    with closing(pyav.PyAv(torch.device("cpu"), 1)) as decoder:
        assert sound_frames(decoder, path, source) == [0, 1, 3]


@pytest.mark.parametrize(
    "kind", ["fast.mp4", "fragmented.mp4", "b-frames.mkv", "live.mkv", "b-frames.avi", "hevc.ts"]
)
@pytest.mark.parametrize("packet", [18, 24])
def test_a_cut_file_gives_its_start_and_then_errors(decoder, built, tmp_path, kind, packet):
    source = built(kind) if kind in KINDS else write(tmp_path / kind, muxer={"movflags": "faststart"})
    path = tmp_path / f"cut-{kind}"
    path.write_bytes(Path(source).read_bytes()[: load_index(source, None).packets["position"][packet] + 21])
    sound, length = sound_frames(decoder, str(path), source), len(load_index(str(path), None))
    assert sound == list(range(len(sound))) and packet - 6 <= len(sound) < length
    assert length == 40 or kind in ("fragmented.mp4", "live.mkv", "hevc.ts")  # these declare no length


def test_a_cut_between_fragments_is_not_passed_over(decoder, built, tmp_path):
    source, path = built("fragmented.mp4"), tmp_path / "cut.mp4"
    data = Path(source).read_bytes()
    path.write_bytes(data[: data.rindex(b"moof") + 12])
    assert 32 <= len(sound_frames(decoder, str(path), source)) < len(load_index(str(path), None))


def test_a_hole_in_matroska_does_not_shift_later_frames(decoder, built, tmp_path):
    source, path = built("b-frames.mkv"), tmp_path / "holed.mkv"
    data, at = bytearray(Path(source).read_bytes()), load_index(source, None).packets["position"][17]
    data[at - 4 : at + 400] = bytes(404)
    path.write_bytes(data)
    assert 12 <= len(sound_frames(decoder, str(path), source)) <= 17
    assert len(load_index(str(path), None)) == 40


@settings(max_examples=25)
@given(
    st.sampled_from(["b-frames.mp4", "b-frames.mkv", "hevc.ts", "mpeg4.avi", "vp9.webm"]), st.integers(0, 999)
)
def test_any_damage_gives_frames_or_our_error(built, tmp_path, kind, seed):
    rng, data = random.Random(seed), bytearray(Path(built(kind)).read_bytes())
    for _ in range(rng.choice([1, 20])):
        at = rng.choice([rng.randrange(len(data)), rng.randrange(700), len(data) - 1 - rng.randrange(1200)])
        data[at : at + 4] = rng.randbytes(4)
    path = tmp_path / f"{seed}{kind}"
    path.write_bytes(data)
    try:
        index = load_index(str(path), None)
    except DecodeError as error:
        assert path.name in str(error)
        return
    with closing(pyav.PyAv(torch.device("cpu"), 1)) as decoder:
        outcomes = read(decoder, str(path), index, range(min(len(index), 50)))
    assert all(isinstance(each, Frame) or path.name in str(each) for each in outcomes)


@pytest.mark.parametrize("size", [(256, 192), (176, 144)])
def test_a_change_of_size_is_an_error_from_its_first_frame(decoder, built, tmp_path, size):
    other, path = write(tmp_path / "other.ts", count=5, size=size), tmp_path / "resized.ts"
    path.write_bytes(Path(built("b-frames.ts")).read_bytes() + Path(other).read_bytes())
    outcomes = read(decoder, str(path), load_index(str(path), None))
    assert all(map(same, outcomes[:40], straight_read(built("b-frames.ts")))) and len(outcomes) == 45
    for number, outcome in enumerate(outcomes[40:], 40):
        assert isinstance(outcome, Declined) if decoder.on_gpu else f"resized.ts#{number} " in str(outcome)
        assert re.search(f"{size[0]}x{size[1]}.*, but the video starts as 192x160", str(outcome))


@pytest.mark.parametrize("kind", ["b-frames.mp4", "hevc.ts"])
def test_one_changed_byte_is_an_error_and_a_copy_is_none(decoder, built, tmp_path, kind):
    path, index = tmp_path / kind, load_index(built(kind), None)
    path.write_bytes(data := bytearray(Path(built(kind)).read_bytes()))
    assert all(map(same, read(decoder, str(path), index), straight_read(path)))
    decoder.rest()
    data[index.packets["position"][index.packet_of[12]] + 100] ^= 1
    path.write_bytes(data)
    assert "has changed" in str(*read(decoder, str(path), index, [12]))


def test_a_file_replaced_after_indexing_is_an_error(decoder, tmp_path):
    path = write(tmp_path / "clip.mp4", count=14)
    index = load_index(path, None)
    write(path, pictures=[av.VideoFrame.from_ndarray(clips.painted(99)) for _ in range(14)])
    assert all("has changed" in str(outcome) for outcome in read(decoder, path, index))
