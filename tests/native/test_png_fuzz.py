"""Seeded damage to PNG files. One at a time, so that a sanitizer guards both ends of every buffer."""

import struct
import zlib
from collections import Counter
from itertools import pairwise

import cv2
import numpy as np

from framepipe import native
from framepipe.decode.stills.png_file import SIGNATURE
from tests.decode.still_files import ADAM7, chunk, read_png

KINDS = [(0, 1, bits) for bits in (1, 2, 4, 8, 16)] + [(3, 1, bits) for bits in (1, 2, 4, 8)]
KINDS += [(kind, channels, bits) for kind, channels in ((4, 2), (2, 3), (6, 4)) for bits in (8, 16)]


def random_chunks(rng):
    """Of a sound file. Any bytes are valid rows, and few distinct ones make Paeth's ties common."""
    colour_type, channels, bits = KINDS[rng.integers(len(KINDS))]
    (width, height), interlaced = rng.integers(1, 70, 2), int(rng.random() < 0.3)
    alphabet = np.arange(256) if rng.random() < 0.5 else [0, 0, 1, 2, 127, 128, 255]
    rows = b""
    for left, top, across, down in ADAM7 if interlaced else [(0, 0, 1, 1)]:
        if count := len(range(left, width, across)):
            part = rng.choice(
                alphabet, (len(range(top, height, down)), 1 + (count * channels * bits + 7) // 8)
            )
            part[:, 0] = rng.choice(rng.integers(5, size=3), len(part))
            rows += part.astype(np.uint8).tobytes()
    stream = zlib.compress(rows, 1)
    cuts = [0, *sorted(rng.integers(len(stream), size=rng.integers(4))), len(stream)]
    return [
        (b"IHDR", struct.pack(">II5B", width, height, bits, colour_type, 0, 0, interlaced)),
        *([(b"PLTE", rng.bytes(3 << bits))] if colour_type == 3 else []),
        *((b"IDAT", stream[start:stop]) for start, stop in pairwise(cuts)),
        (b"IEND", b""),
    ]


def joined(chunks):
    return SIGNATURE + b"".join(chunk(*each) for each in chunks)


def exactly(content):
    """With no byte after it, as `bytes` has."""
    return np.frombuffer(content, np.uint8).copy().data


def assert_as_libpng(picture, content):
    expected = np.atleast_3d(cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED))
    order = {1: [0], 2: [0, 3], 3: [2, 1, 0], 4: [2, 1, 0, 3]}[picture.samples.shape[2]]
    widened = picture.samples * (255 // (2**picture.bits - 1)) if picture.bits < 8 else picture.samples
    np.testing.assert_array_equal(widened, expected[..., order])


def damaged(rng, chunks):
    """Mostly under right CRCs, so that the damage gets past them."""
    at, way = rng.integers(len(chunks)), rng.integers(5)
    name, body = chunks[at]
    if way == 0:  # a byte of the header, which may leave it sound
        header = bytearray(chunks[0][1])
        header[rng.choice([3, 7, 8, 9, 12, rng.integers(13)])] = rng.choice([0, 1, 2, 4, 6, 8, 16, 255])
        chunks[0] = b"IHDR", bytes(header)
    elif way == 1:
        rows = bytearray(zlib.decompress(b"".join(body for name, body in chunks if name == b"IDAT")))
        for place in rng.integers(len(rows), size=9):
            rows[place] = rng.integers(8)
        chunks = [each for each in chunks if each[0] != b"IDAT"]
        chunks.insert(-1, (b"IDAT", zlib.compress(rows, 1)))
    elif way == 2:
        chunks[at : at + rng.integers(2)] = [(name, body[: rng.integers(len(body) + 1)])] * rng.integers(3)
    elif way == 3:
        content = joined(chunks)
        return content[: rng.integers(len(content))]
    else:  # a chunk's length
        content, start = joined(chunks), len(joined(chunks[:at]))
        length = rng.choice([len(content) - start - rng.integers(13), 0x7FFFFFFF, 0xFFFFFFF4, 0xFFFFFFFF])
        return content[:start] + struct.pack(">I", length) + content[start + 4 :]
    return joined(chunks)


def test_any_rows_decode_as_libpng_does():
    rng = np.random.default_rng(0)
    for _ in range(400):
        content = joined(random_chunks(rng))
        assert_as_libpng(read_png(exactly(content)), content)


def test_damage_gives_a_reason_or_what_libpng_gives():
    rng, verdicts = np.random.default_rng(1), Counter()
    for _ in range(1000):
        content = damaged(rng, random_chunks(rng))
        try:
            picture = read_png(exactly(content))
        except ValueError as error:
            verdicts[" ".join(str(error).split()[:4])] += 1
        else:
            verdicts["decoded"] += 1
            if content.count(b"PLTE") < 2:  # libpng refuses a repeated palette
                assert_as_libpng(picture, content)
    assert {"decoded", "the file is cut", "one of its rows", "it holds too little", "its image data is"} <= {
        *verdicts
    }


def test_range_texts_are_found_whole_or_left_to_the_full_reader():
    rng, found = np.random.default_rng(2), 0
    for _ in range(500):
        chunks = random_chunks(rng)
        for key in (b"iw3_min_depth_value", b"iw3_max_depth_value"):
            chunks.insert(rng.choice([1, -1]), (b"tEXt", key + b"\0" + b"7" * rng.integers(36)))
        content = damaged(rng, chunks)
        texts, plain, size = np.zeros(2, "S32"), np.zeros(1, bool), np.array([len(content)], np.int64)
        native.call("find_png_ranges", np.asarray(exactly(content)), 0 * size, size, 1, texts, plain)
        if plain:
            found += 1
            assert chunk(b"tEXt", b"iw3_min_depth_value\0" + texts[0]) in content
            assert chunk(b"tEXt", b"iw3_max_depth_value\0" + texts[1]) in content
    assert found > 100
