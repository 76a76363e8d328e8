"""PNG files made piece by piece, so that a test controls every filter, block and chunk."""

import struct
import zlib

import numpy as np

from framepipe.decode.stills.png_file import SIGNATURE

COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
STRATEGIES = [zlib.Z_DEFAULT_STRATEGY, zlib.Z_FILTERED, zlib.Z_HUFFMAN_ONLY, zlib.Z_RLE, zlib.Z_FIXED]


def chunk(name, body=b""):
    return struct.pack(">I4s", len(body), name) + body + struct.pack(">I", zlib.crc32(name + body))


def picture(rng, height, width, channels, bits):
    """Bands of noise, gradient, flat colour and a repeating pattern, which deflate treats differently."""
    shape, top = (height, width, channels), 1 << bits
    y, x, c = np.indices(shape)
    looks = [
        rng.integers(0, top, shape),
        (x * 3 + y * 2 + c * 40 + rng.integers(0, 4, shape)) * (top // 256) % top,
        np.full(shape, rng.integers(top)),
        rng.integers(0, top, (5, 7, channels))[y % 5, x % 7, c],
    ]
    look = rng.integers(0, len(looks), height)[np.arange(height) // rng.integers(1, height + 1)]
    return np.choose(look[:, None, None], looks).astype(np.uint8 if bits == 8 else np.uint16)


def filtered(pixels, filters):
    """The rows as PNG compresses them, each under its own filter."""
    data = pixels.astype(pixels.dtype.newbyteorder(">")).view(np.uint8).astype(int)
    padded = np.pad(data, ((1, 0), (1, 0), (0, 0)))
    left, above, corner = padded[1:, :-1], padded[:-1, 1:], padded[:-1, :-1]
    nearest = np.argmin([abs(left + above - corner - each) for each in (left, above, corner)], axis=0)
    guesses = [0 * left, left, above, (left + above) // 2, np.choose(nearest, [left, above, corner])]
    filters = np.broadcast_to(filters, len(data))
    rows = (data - np.choose(filters[:, None, None], guesses)).reshape(len(data), -1)
    return np.column_stack([filters, rows]).astype(np.uint8).tobytes()


def compressed(rows, level=6, strategy=zlib.Z_DEFAULT_STRATEGY, memory=8, flush_every=None):
    packer = zlib.compressobj(level, zlib.DEFLATED, 15, memory, strategy)
    if not flush_every:
        return packer.compress(rows) + packer.flush()
    pieces = (rows[at : at + flush_every] for at in range(0, len(rows), flush_every))
    return (
        b"".join(packer.compress(piece) + packer.flush(zlib.Z_SYNC_FLUSH) for piece in pieces)
        + packer.flush()
    )


def wrap(pixels, stream, chunk_size=8192, before=b"", after=b""):
    """A file with the header of `pixels` around any stream, with right CRCs."""
    height, width, channels = pixels.shape
    header = struct.pack(">II5B", width, height, 8 * pixels.itemsize, COLOUR_TYPES[channels], 0, 0, 0)
    data = b"".join(chunk(b"IDAT", stream[at : at + chunk_size]) for at in range(0, len(stream), chunk_size))
    return SIGNATURE + chunk(b"IHDR", header) + before + data + after + chunk(b"IEND")


def random_file(rng, largest=90):
    """Pixels, and their zlib stream under random settings."""
    height, width = rng.integers(1, largest, 2)
    pixels = picture(rng, height, width, rng.integers(1, 5), rng.choice([8, 16]))
    rows = filtered(pixels, rng.integers(0, 5, height if rng.random() < 0.7 else 1))
    flush_every = rng.integers(100, 3000) if rng.random() < 0.2 else None
    return pixels, compressed(
        rows, rng.integers(10), rng.choice(STRATEGIES), rng.integers(3, 10), flush_every
    )
