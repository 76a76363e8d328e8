import tracemalloc
import zlib

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from framepipe.decode.stills.opencv import OpenCv
from framepipe.decode.stills.png_file import describe
from framepipe.errors import DecodeError
from tests.decode.still_files import (
    ADAM7,
    chunk,
    exif,
    filtered_rows,
    noise,
    on_host,
    png,
    read_png,
    request,
    samples,
    write,
)

KINDS = [(0, 1, bits) for bits in (1, 2, 4, 8, 16)]
KINDS += [
    (colour_type, channels, bits) for colour_type, channels in ((4, 2), (2, 3), (6, 4)) for bits in (8, 16)
]
ROWS = bytes([0, 1, 2, 0, 3, 0])
STREAM = zlib.compress(ROWS)


@settings(max_examples=200)
@given(
    st.sampled_from(KINDS),
    st.integers(1, 40),
    st.integers(1, 40),
    st.booleans(),
    st.lists(st.integers(0, 4), min_size=1, max_size=6),
)
def test_every_kind_size_and_filter_is_exact(kind, width, height, interlaced, filters):
    colour_type, channels, bits = kind
    values = noise((height, width, channels), "u2") >> (16 - bits)
    passes = [values[y::down, x::across] for x, y, across, down in ADAM7] if interlaced else [values]
    rows = b"".join(filtered_rows(part, bits, filters) for part in passes if part.size)
    picture = read_png(png(width, height, zlib.compress(rows), bits, colour_type, interlaced))
    assert picture.bits == bits
    np.testing.assert_array_equal(picture.samples, values)


def test_pngsuite_matches_libpng(data):
    paths = sorted((data / "pngsuite" / "valid").glob("*.png"))
    assert len(paths) == 161
    for path, frame in zip(paths, on_host(paths), strict=True):
        values, bits = samples(frame), frame.block.bits
        expected = np.atleast_3d(cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED))
        order = {1: [0], 2: [0, 3], 3: [2, 1, 0], 4: [2, 1, 0, 3]}[values.shape[2]]
        widened = values * (255 // (2**bits - 1)) if bits < 8 else values
        np.testing.assert_array_equal(widened, expected[..., order], err_msg=path.name)


def test_pngsuite_corrupt_files_are_refused_by_name_and_in_silence(data, capfd):
    paths = sorted((data / "pngsuite" / "corrupt").glob("*.png"))
    assert len(paths) == 14
    for path, outcome in zip(paths, on_host(paths), strict=True):
        assert isinstance(outcome, DecodeError) and path.name in str(outcome)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (png(2, 3, STREAM), "too little image data"),
        (png(2, 2, b""), "too little image data"),
        (png(2, 1, STREAM), "longer than its header says"),
        (png(2, 2, STREAM[:-1] + bytes([STREAM[-1] ^ 1])), "damaged"),
        (png(2, 2, STREAM[:-4]), "damaged"),
        (png(2, 2, zlib.compress(b"\5" + ROWS[1:])), "filter 5"),
        (png(2, 2, STREAM, after=chunk(b"tIME", bytes(7))[:-4] + bytes(4)), "tIME chunk at byte .* CRC"),
        (png(2, 2, STREAM, after=chunk(b"tIME", bytes(7)) + chunk(b"IDAT", b"")), "interrupt"),
        (png(2, 2, STREAM, before=chunk(b"IDAT", b"") + chunk(b"tIME", bytes(7))), "interrupt"),
        (png(2, 2, STREAM, before=chunk(b"IDAT", b"") + bytes(4) + b"IDAT1234"), "IDAT chunk at byte 45 "),
        (png(2, 2, STREAM, before=chunk(b"NEWS", b"")), "unexpected NEWS"),
        (png(2, 2, STREAM, colour_type=3), "palette is missing"),
        (png(2, 2, STREAM, colour_type=3, before=chunk(b"PLTE", bytes(9))), "colour 3 of a palette of 3"),
        (png(2, 2, STREAM, before=chunk(b"tEXt", b"iw3_min_depth_value\0near")), "not a number"),
        (png(0, 2, STREAM), "0x2"),
        (png(16000, 16000, STREAM), "too little image data"),
        (png(20000, 20000, STREAM), "20000x20000 pixels, and the limit"),
        (png(16000, 16000, STREAM, 16, 6), "2,048,000,000 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faults_are_explained(content, reason):
    with pytest.raises(ValueError, match=reason):
        read_png(content)


def test_any_cut_or_flipped_bit_is_refused():
    content = png(2, 2, STREAM, before=chunk(b"tEXt", b"Title\0stairs"))
    assert read_png(content + b"trailing").samples.ravel().tolist() == [1, 2, 3, 0]
    for at in range(len(content)):
        for damaged in (content[:at], content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :]):
            with pytest.raises(ValueError):
                read_png(damaged)


@given(st.binary(min_size=5, max_size=40), st.sampled_from([b"PLTE", b"tRNS", b"eXIf", b"IHDR"]), st.binary())
def test_any_chunk_gives_pixels_or_a_reason(rows, name, body):
    for colour_type in (0, 3):
        content = png(2, 2, zlib.compress(rows[:6]), colour_type=colour_type, before=chunk(name, body))
        try:
            assert read_png(content).samples.shape[:2] == (2, 2)
        except ValueError as error:
            assert str(error).startswith(("it", "one of its"))


def test_a_palette_gives_colours_or_indices():
    palette = chunk(b"PLTE", bytes(range(12))) + chunk(b"tRNS", b"\7\10")
    content = png(2, 2, STREAM, colour_type=3, before=palette)
    assert read_png(content).samples[0].tolist() == [[3, 4, 5, 8], [6, 7, 8, 255]]
    assert read_png(content, indices=True).samples.ravel().tolist() == [1, 2, 3, 0]


@pytest.mark.parametrize(
    ("name", "rest"),
    [
        (b"tEXt", b"12.5"),
        (b"zTXt", b"\0" + zlib.compress(b"12.5")),
        (b"iTXt", b"\0\0en\0most\0" + b"12.5"),
        (b"iTXt", b"\1\0\0\0" + zlib.compress(b"12.5")),
    ],
    ids=["text", "packed", "international", "both"],
)
def test_range_and_orientation_are_read(name, rest):
    before = chunk(b"tEXt", b"iw3_min_depth_value\0-1e-2") + chunk(b"eXIf", exif(6)[6:])
    info = describe(png(2, 2, STREAM, before=before, after=chunk(name, b"iw3_max_depth_value\0" + rest)))
    assert (info.value_range, info.orientation) == ((-0.01, 12.5), 6)


@pytest.mark.parametrize(("width", "height"), [(254, 257), (70000, 2), (1, 5000)])
def test_long_rows_and_columns_are_exact(width, height):
    values = noise((height, width, 1))
    content = png(width, height, zlib.compress(filtered_rows(values, 8, [2, 4, 3, 1]), 1))
    np.testing.assert_array_equal(read_png(content).samples, values)


@given(
    st.lists(st.sampled_from(KINDS), min_size=1, max_size=2),
    st.lists(
        st.tuples(st.integers(0, 1), st.sampled_from([1, 7]), st.integers(0, 5)), min_size=1, max_size=12
    ),
)
def test_files_decoded_together_are_as_each_alone_and_a_bad_one_spoils_no_other(
    tmp_path_factory, kinds, files
):
    folder, paths, expected = tmp_path_factory.mktemp("together"), [], []
    for number, (kind, height, first_filter) in enumerate(files):
        colour_type, channels, bits = kinds[kind % len(kinds)]
        values = noise((height, 9, channels), "u2", seed=number) >> (16 - bits)
        rows = bytes([first_filter]) + filtered_rows(values, bits, [first_filter % 5, 4])[1:]
        paths.append(folder / f"{number}.png")
        paths[-1].write_bytes(png(9, height, zlib.compress(rows), bits, colour_type))
        expected.append(values if first_filter < 5 else None)
    for path, frame, values in zip(paths, on_host(paths), expected, strict=True):
        if values is None:
            assert isinstance(frame, DecodeError) and str(path) in str(frame) and "filter 5" in str(frame)
        else:
            np.testing.assert_array_equal(samples(frame), values)


def test_scratch_is_the_files_and_one_frame(tmp_path):
    paths = [
        write(tmp_path / f"{number}.png", png(1023, 1024, zlib.compress(bytes(1 << 20))))
        for number in range(16)
    ]
    decoder, asked = OpenCv(torch.device("cpu"), 1), request(paths)
    tracemalloc.start()
    try:
        frames = list(decoder.decode(asked))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert [samples(frame).max() for frame in frames] == [0] * 16
    assert 1 << 20 < peak - frames[0].block.nbytes < 2 << 20
