"""The encoders, with their kernels on a GPU or on the host, and what other libraries make of their files."""

import io
import struct
import zlib

import cv2
import numpy as np
import torch
from PIL import Image

from framepipe.device.kernels import load_kernels
from framepipe.write.cuda_stills import jpeg, png
from framepipe.write.png_file import png_header
from tests.decode.cuda_png.build import filtered
from tests.host_cuda import HostKernels

CPU = torch.device("cpu")


def kernels_on(device, source, sanitize=False):
    return load_kernels(source, device) if device.type == "cuda" else HostKernels(source, sanitize)


def batch_of(pictures, device=CPU):
    """`[H,W,C]` arrays as `[B,C,H,W]`, with 16 bits as the writers pack them."""
    stacked = np.stack(pictures)
    pixels = torch.from_numpy(stacked.view(np.int16) if stacked.itemsize == 2 else stacked)
    return pixels.to(device).permute(0, 3, 1, 2)


def as_png(pixels, sanitize=False):
    header = png_header(pixels.shape[1:], pixels.itemsize)
    return _files(png.encode(kernels_on(pixels.device, png.SOURCE, sanitize), pixels, header))


def as_jpeg(pixels, quality, sanitize=False):
    return _files(jpeg.encode(kernels_on(pixels.device, jpeg.SOURCE, sanitize), pixels, quality))


def _files(strips):
    return [file.tobytes() for file in strips.files(strips.sizes.to("cpu", copy=True).numpy())]


def swap_red_and_blue(picture):
    return picture[..., [2, 1, 0, 3][: picture.shape[2]]] if picture.shape[2] > 1 else picture


def check_png(file, picture):
    """Every CRC and the Adler sum hold, nothing is left over, and libpng and Pillow give these pixels."""
    at, stream = 8, b""
    while at < len(file):
        size, name = struct.unpack_from(">I4s", file, at)
        assert file[at + 8 + size : at + 12 + size] == struct.pack(
            ">I", zlib.crc32(file[at + 4 : at + 8 + size])
        )
        stream += file[at + 8 : at + 8 + size] * (name == b"IDAT")
        at += 12 + size
    inflater = zlib.decompressobj()
    assert inflater.decompress(stream) == filtered(picture, 4)
    assert (name, inflater.eof, inflater.unused_data) == (b"IEND", True, b"")
    by_libpng = np.atleast_3d(cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_UNCHANGED))
    assert np.array_equal(swap_red_and_blue(by_libpng), picture)
    deep_colour = picture.itemsize == 2 and picture.shape[2] > 1  # Pillow keeps 8 bits of it
    assert np.array_equal(
        np.atleast_3d(Image.open(io.BytesIO(file))), picture >> 8 if deep_colour else picture
    )


def check_jpeg(file, picture, quality):
    """It is the very file that libjpeg writes with the same restart interval."""
    interval = 192 if picture.shape[2] == 1 else 32
    options = cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_RST_INTERVAL, interval
    assert file == cv2.imencode(".jpg", swap_red_and_blue(picture), options)[1].tobytes()
