"""Random access against a straight read, for all that PyAV can write and for files that carry state."""

import random
from contextlib import closing
from pathlib import Path

import av
import numpy as np
import pytest
import torch

from framepipe.catalog.video import nal
from framepipe.catalog.video.scan import scan
from framepipe.decode.block import Frame
from framepipe.decode.video import packets
from framepipe.decode.video.planes import copy_planes, layout_of
from framepipe.decode.video.pyav import PyAv
from tests.decode import clips, codec_pairs

_KEYFRAME_TABLES = {"mov": (b"stss", b"free"), "avi": (b"idx1", b"JUNK")}


def check_in_any_order(path, wanted=None):
    path, wanted = str(path), wanted or clips.straight_read(path)
    index = scan(path, None)
    assert len(index) == len(wanted), path
    with closing(PyAv(torch.device("cpu"), 1)) as decoder:
        found = list(enumerate(clips.read(decoder, path, index)))
        for count, number in enumerate(random.Random(0).sample(range(len(index)), min(len(index), 20))):
            if count % 5 == 0:
                decoder.rest()  # a new decoder lacks what a used one remembers, and the other way round
            found += [(number, *clips.read(decoder, path, index, [number]))]
    for number, outcome in found:
        assert isinstance(outcome, Frame), outcome
        planes = clips.planes_in(outcome)
        right = [np.empty_like(plane) for plane in planes]
        copy_planes(wanted[number], layout_of(index.pixel_format), right)
        assert all(map(np.array_equal, planes, right)), f"{path}#{number}"
    return index


def read_back(path, encoder):
    """None where FFmpeg cannot read what it wrote: MPEG's containers take any codec, and name few."""
    try:
        with av.open(str(path)) as container:
            codecs = [each.codec_context and each.codec_context.codec.id for each in container.streams.video]
            known = container.format.name in ("mpeg", "mpegts")
        if path.suffix in (".ts", ".mpg", ".vob") and (not known or codecs != [av.Codec(encoder, "w").id]):
            return None
        return clips.straight_read(path)
    except (av.FFmpegError, IndexError, ValueError):
        return None


@pytest.mark.parametrize("suffix", codec_pairs.MUXERS)
def test_every_codec_that_a_container_takes(tmp_path, suffix):
    checked = 0
    for encoder, pix_fmt in codec_pairs.encoders():
        path = tmp_path / f"{encoder}-{pix_fmt}.{suffix}"
        if codec_pairs.write(path, encoder, pix_fmt) and (wanted := read_back(path, encoder)):
            check_in_any_order(path, wanted)
            checked += 1
            # Without its table of keyframes, a file has every packet flagged as one.
            if (table := _KEYFRAME_TABLES.get(suffix)) and not av.Codec(encoder, "w").intra_only:
                path.write_bytes(path.read_bytes().replace(*table))
                check_in_any_order(path.rename(path.with_stem(f"{path.stem}-all-flagged")))
        path.unlink(missing_ok=True)
    assert checked >= (25 if suffix in ("mov", "avi", "nut", "asf") else 1)


@pytest.mark.parametrize("suffix", ["avi", "mov"])
def test_a_palette_video_has_its_colours_from_any_start(tmp_path, suffix):
    path = tmp_path / f"clip.{suffix}"
    assert codec_pairs.write(path, "rawvideo", "pal8")
    codes, palette = list(codec_pairs.pictures("pal8", (64, 64)))[5].to_ndarray()
    with closing(PyAv(torch.device("cpu"), 1)) as decoder:
        (frame,) = clips.read(decoder, str(path), scan(str(path), None), [5])
    np.testing.assert_array_equal(np.dstack(clips.planes_in(frame)), palette[codes][..., 1:])


@pytest.mark.parametrize(("name", "codec"), [("a.wmv", "wmv2"), ("a.vob", "mpeg2video")])
@pytest.mark.parametrize("interval", ["1", "7"])
def test_tiny_packets_that_share_a_position_are_told_apart(tmp_path, monkeypatch, name, codec, interval):
    greys = [np.full((32, 32, 3), 20 + 40 * (number // 3 % 5), np.uint8) for number in range(600)]
    pictures = [av.VideoFrame.from_ndarray(grey, "rgb24") for grey in greys]
    path = clips.write(tmp_path / name, codec, pictures=pictures, options={"g": interval})
    index = check_in_any_order(path)
    assert len(set(index.packets["position"])) < 100
    with closing(packets.Demuxed(path, index)) as demuxed:
        monkeypatch.setattr(
            packets, "open_video", None
        )  # reading again from the start would be right, but slow
        assert demuxed.read(595).size == index.packets["size"][595]


def _two_encodings(folder, suffix):
    """Of one size, with headers that do not suit each other's packets."""
    settings = ("keyint=8:bframes=0:qp=20", "keyint=8:bframes=0:qp=35:cabac=0")
    return [
        Path(clips.write(folder / f"{at}.{suffix}", count=24, options={"x264-params": each})).read_bytes()
        for at, each in enumerate(settings)
    ]


def test_headers_that_each_part_gives_only_once(tmp_path):
    def once(part):
        units = list(nal.units(part, 0))
        kept = [unit for at, unit in enumerate(units) if at < 3 or unit[0] & 31 not in (7, 8)]
        return b"".join(nal.START_CODE + unit for unit in kept)

    (tmp_path / "joined.h264").write_bytes(b"\0" + b"".join(map(once, _two_encodings(tmp_path, "h264"))))
    assert check_in_any_order(tmp_path / "joined.h264").keyframe_of[[23, 47]].tolist() == [16, 24]


@pytest.mark.skipif(not hasattr(av.Packet, "has_sidedata"), reason="this PyAV does not show a new header")
def test_a_header_that_the_container_replaces(tmp_path):
    first, second = _two_encodings(tmp_path, "flv")
    (tmp_path / "joined.flv").write_bytes(first + second[13:])
    assert check_in_any_order(tmp_path / "joined.flv").keyframe_of[[23, 47]].tolist() == [16, 40]


@pytest.mark.parametrize("codec", ["ffv1", "mpeg4", "mpeg2video", "libvpx", "libvpx-vp9", "wmv2", "flv"])
@pytest.mark.parametrize("interval", [1, 10])
def test_true_keyframes_are_kept_where_all_packets_are_flagged(tmp_path, codec, interval):
    def flag(number, packet):
        packet.is_keyframe = True
        return packet

    options = {"g": str(interval), "keyint_min": str(interval), "sc_threshold": "1000000000"}
    source = clips.write(tmp_path / "source.avi", codec, 20, size=(64, 64), options=options)
    index = check_in_any_order(clips.remux(source, tmp_path / "flagged.avi", flag))
    assert index.packets["start"].tolist() == [number // interval * interval for number in range(20)]
