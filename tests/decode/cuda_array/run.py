"""The `cuda_array` decoder, with its kernels on a GPU or on the host, and the host's decoder beside it."""

import io
import struct
import zipfile

import numpy as np
import OpenEXR
import torch

from framepipe.catalog.source import Media
from framepipe.config.stream import Stream
from framepipe.decode.arrays.decoder import Arrays
from framepipe.decode.block import Frame
from framepipe.decode.cuda_array.decoder import SOURCE, CudaArray
from framepipe.decode.protocol import Request
from framepipe.device.transfer import host_bytes
from framepipe.storage.encoded import Encoded, room_for
from tests.host_cuda import HostKernels

CPU = torch.device("cpu")
COMPRESSIONS = [OpenEXR.NO_COMPRESSION, OpenEXR.ZIPS_COMPRESSION, OpenEXR.ZIP_COMPRESSION]


class CudaArrayOnHost(CudaArray):
    def __init__(self, sanitize=False):
        self._device, self._kernels = CPU, HostKernels(SOURCE, sanitize)


def decoder_on(device, sanitize=False):
    return CudaArray(device, 1) if device.type == "cuda" else CudaArrayOnHost(sanitize)


def request_for(files, device=CPU, kind="depth", **keys):
    sizes = np.array([len(data) for data in files], np.int64)
    room = room_for(sizes)
    encoded = Encoded(host_bytes(int(room.sum()), device), room.cumsum() - room, sizes, {})
    encoded.data[:] = 0xA5
    for view, data in zip(encoded.views(), files, strict=True):
        view[:] = data
    names = [f"file {row}" for row in range(len(files))]
    return Request(names, [0] * len(files), Media.ARRAY, Stream(path=".", kind=kind, **keys), encoded=encoded)


def decode(decoder, files, **keys):
    """For each file its dtype, bits, shape and bytes, or the decoder's refusal."""
    decoded = decoder.decode(request_for(files, decoder._device, **keys))
    return [_stored(each) if isinstance(each, Frame) else each for each in decoded]


def on_host(files, **keys):
    return decode(Arrays(CPU, 1), files, **keys)


def _stored(frame):
    pixels = frame.block.pixels[frame.row].cpu()
    return [pixels.dtype, frame.block.bits, pixels.shape, pixels.numpy().tobytes()]


def plane(rng, shape, dtype):
    """Bands of any bits, a smooth slope and one value, which deflate treats differently."""
    noise = np.frombuffer(rng.bytes(np.prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(shape)
    slope = (np.indices(shape).sum(0) % 200 + rng.random()).astype(dtype)
    looks = np.stack([noise, slope, np.full(shape, 7, dtype)])
    look = rng.integers(0, 3, shape[0])[np.arange(shape[0]) // rng.integers(1, shape[0] + 1)]
    return looks[look, np.arange(shape[0])]


def saved(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


def zipped(data, level=6, extra=0):
    """A `.npz` file round any bytes, which `extra` moves."""
    info = zipfile.ZipInfo("depth.npy")
    info.extra = struct.pack("<HH", 0xCAFE, extra) + bytes(extra)
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(info, data, zipfile.ZIP_STORED if level is None else zipfile.ZIP_DEFLATED, level)
    return file.getvalue()


def exr(channels, compression=OpenEXR.ZIP_COMPRESSION, **header):
    header = {"compression": compression, "type": OpenEXR.scanlineimage, **header}
    OpenEXR.File(header, {name: each.copy() for name, each in channels.items()}).write(file := io.BytesIO())
    return file.getvalue()


def random_npy(rng, largest=60, save=np.save):
    height, width = rng.integers(5, largest, 2)
    shapes = [
        (height, width),
        (height, width, 3),
        (3, height, width),
        (1, height, width),
        (1, 2, height, width),
    ]
    values = plane(rng, shapes[rng.integers(len(shapes))], rng.choice(["u1", "u2", "i4", "f2", "f4", "f8"]))
    return saved(save, np.asarray(values, order=rng.choice(["C", "F"])))


def random_npz(rng, largest=60):
    if rng.random() < 0.5:
        return zipped(random_npy(rng, largest), rng.choice([None, 0, 1, 6, 9]), rng.integers(4))
    save = np.savez if rng.random() < 0.3 else np.savez_compressed
    before, after = rng.random((2, rng.integers(9)))
    return random_npy(rng, largest, lambda file, values: save(file, pose=before, depth=values, scale=after))


def random_exr(rng, largest=60):
    """With `channel: 0`, its R, G and B or its Y serve."""
    shape, corner = rng.integers(1, largest, 2), rng.integers(-40, 40, 2, np.int32)
    dtype, others = rng.choice(["f2", "f4"]), rng.choice(["A", "Fog.V", "Zebra.Z"], rng.integers(3))
    channels = {str(name): plane(rng, shape, rng.choice(["f2", "f4", "u4"])) for name in others}
    channels |= {name: plane(rng, shape, dtype) for name in rng.choice(["RGB", "Y"])}
    window = (corner, (corner + shape[::-1] - 1).astype(np.int32))
    order = OpenEXR.DECREASING_Y if rng.random() < 0.3 else OpenEXR.INCREASING_Y
    notes = {"Date": "1" * rng.integers(1, 9), "Frame": int(rng.integers(99))}
    compression = COMPRESSIONS[rng.choice(3, p=[0.2, 0.2, 0.6])]
    return exr(channels, compression, dataWindow=window, displayWindow=window, lineOrder=order, **notes)


MAKERS = {"npy": random_npy, "npz": random_npz, "exr": random_exr}
