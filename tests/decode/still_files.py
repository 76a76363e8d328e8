"""Small still files built byte by byte, and the host decoder's answers as arrays."""

import io
import struct
import zlib

import numpy as np
import torch
from PIL import Image

from framepipe import storage
from framepipe.catalog.source import Media
from framepipe.config.stream import Stream
from framepipe.decode.protocol import Request
from framepipe.decode.stills.opencv import OpenCv
from framepipe.decode.stills.picture import Picture
from framepipe.decode.stills.png_file import describe
from framepipe.decode.stills.png_pixels import pending_png

ADAM7 = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))


def noise(shape, dtype="u1", seed=0):
    values = np.random.default_rng(seed).integers(-70000, 70000, shape)
    return (values / 7 if np.dtype(dtype).kind == "f" else values).astype(dtype)


def request(paths, kind="image"):
    paths = [str(path) for path in paths]
    return Request(
        paths,
        [0] * len(paths),
        Media.JPEG,
        Stream(path="frames", kind=kind),
        None,
        next(storage.read_files(paths)),
    )


def on_host(paths, kind="image"):
    return list(OpenCv(torch.device("cpu"), 1).decode(request(paths, kind)))


def read_png(data, **options):
    format, write, _ = pending_png(describe(data), **options)
    write(planes := np.empty(format.shape, format.dtype))
    return Picture(planes.transpose(1, 2, 0), format.bits, format.orientation)


def samples(frame):
    """`[H,W,C]`."""
    values = frame.block.pixels[frame.row].permute(1, 2, 0).cpu().numpy()
    return values.view(np.uint16) if values.dtype == np.int16 else values


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    return path


def by_pillow(picture, format, **options):
    file = io.BytesIO()
    (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(file, format, **options)
    return file.getvalue()


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags.tobytes()


def chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def png(width, height, stream, bits=8, colour_type=0, interlaced=False, before=b"", after=b""):
    header = struct.pack(">II5B", width, height, bits, colour_type, 0, 0, interlaced)
    middle = before + chunk(b"IDAT", stream[:5]) + chunk(b"IDAT", stream[5:]) + after
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + middle + chunk(b"IEND", b"")


def filtered_rows(values, bits, filters):
    """`[H,W,C]` codes as PNG rows, taking the filters in turn."""
    if bits < 8:
        rows = np.packbits(
            np.unpackbits(values.astype("u1"), axis=2)[..., 8 - bits :].reshape(len(values), -1), 1
        )
    else:
        rows = values.astype(f">u{bits // 8}").reshape(len(values), -1).view("u1")
    step = max(1, values.shape[2] * bits // 8)
    padded = np.pad(rows.astype(int), ((1, 0), (step, 0)))
    left, up, corner = padded[1:, :-step], padded[:-1, step:], padded[:-1, :-step]
    near = np.stack([left, up, corner])
    paeth = np.choose(abs(left + up - corner - near).argmin(0), near)
    guesses = [0 * left, left, up, (left + up) // 2, paeth]
    kinds = np.resize(filters, len(rows))
    return b"".join(
        bytes([kind]) + (rows[y] - guesses[kind][y]).astype("u1").tobytes() for y, kind in enumerate(kinds)
    )


def tiff(values, order="<", big=False, tags=()):
    """`[H,W,C]` values in one strip. `tags` replaces entries by number, and None removes one."""
    height, width, channels = values.shape
    body = values.astype(values.dtype.newbyteorder(order)).tobytes()
    entries = {256: width, 257: height, 258: 8 * values.itemsize, 259: 1, 262: 2 if channels >= 3 else 1}
    entries |= {273: 16, 277: channels, 278: height, 279: len(body), 339: 1 + "uif".index(values.dtype.kind)}
    entries = sorted((tag, value) for tag, value in (entries | dict(tags)).items() if value is not None)
    start = b"II" if order == "<" else b"MM"
    start += (
        struct.pack(f"{order}3HQ", 43, 8, 0, 16 + len(body))
        if big
        else struct.pack(f"{order}HI8x", 42, 16 + len(body))
    )
    directory = struct.pack(order + ("Q" if big else "H"), len(entries))
    for tag, value in entries:
        directory += struct.pack(order + ("HHQI4x" if big else "HHII"), tag, 4, 1, value)
    return start + body + directory + bytes(8)
