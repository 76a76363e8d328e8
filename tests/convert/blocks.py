"""Arrays through `unpack` and `Finisher`, as a decoder's frames would go."""

import numpy as np
import torch

from framepipe.config.stream import Stream
from framepipe.convert.finish import Finisher
from framepipe.convert.unpack import unpack
from framepipe.decode.block import Block

EVERY_CODE = np.arange(65536, dtype=np.uint16).reshape(1, 1, 256, 256)


def tensor_of(array, device="cpu"):
    array = np.ascontiguousarray(array)
    return torch.from_numpy(array.view(np.int16) if array.dtype == np.uint16 else array).to(device)


def block_of(array, device="cpu", **fields):
    bits = 8 * array.itemsize if array.dtype.kind == "u" else 0
    return Block(tensor_of(array, device), **{"bits": bits, **fields})


def convert(frames, device, kind="depth", **keys):
    """Values and validity, as arrays."""
    stream = Stream(path="unused", kind=kind, **keys)
    block, faults = unpack(frames if isinstance(frames, Block) else block_of(frames, device), stream)
    assert not faults
    values, valid = Finisher(stream, device)(block)
    assert values.device == device and values.is_contiguous()
    assert values.untyped_storage().data_ptr() != block.pixels.untyped_storage().data_ptr()
    if valid is not None:
        assert valid.dtype == torch.bool and valid.is_contiguous()
        assert valid.shape == (len(values), 1, *values.shape[2:])
    values = values.float() if values.dtype == torch.bfloat16 else values
    return values.cpu().numpy(), None if valid is None else valid.cpu().numpy()


def faults_of(frames, device, kind="depth", **keys):
    block = frames if isinstance(frames, Block) else block_of(frames, device)
    return unpack(block, Stream(path="unused", kind=kind, **keys))[1]


def row(values, dtype):
    return np.array(values, dtype).reshape(1, 1, 1, -1)


def noise(shape, dtype=np.uint8, seed=0):
    return np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def assert_same(found, expected):
    assert found.dtype == expected.dtype and found.shape == expected.shape
    np.testing.assert_array_equal(found, expected)
