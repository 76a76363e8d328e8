"""The `cuda_array` decoder: files of numbers go to the GPU as they are, and are unpacked there."""

from pathlib import Path

import numpy as np
import torch

from framepipe.catalog.source import Media
from framepipe.catalog.video.index import VideoIndex
from framepipe.decode.arrays import exr_file, npy_file
from framepipe.decode.cuda_array import exr, npy, npz
from framepipe.decode.cuda_array.group import Group
from framepipe.decode.protocol import Capacity, Decoded, Decoder, Request
from framepipe.device.kernels import load_kernels

SOURCE = Path(__file__).with_name("kernels.cu")

_FORMATS = {npy_file.NPY_SIGNATURE: npy.decode, b"PK\3\4": npz.decode, exr_file.SIGNATURE: exr.decode}


class CudaArray(Decoder):
    """Single frames in `.npy`, `.npz` and EXR files. Every checksum is verified.

    It declines a damaged file, so that the host's decoder alone words what is wrong.
    """

    name = "cuda_array"
    media = frozenset({Media.ARRAY})
    on_gpu = True

    def __init__(self, device: torch.device, threads: int) -> None:
        self._device, self._kernels = device, load_kernels(SOURCE, device)

    def capacity(self, video: VideoIndex | None) -> Capacity:
        # A .npz file takes one thread block for milliseconds. The scratch also holds the files themselves.
        return Capacity(256, 3, 1 + exr.SCRATCH, exr.FRAME_SCRATCH, useful_bytes=2_000_000_000)

    def decode(self, request: Request) -> Decoded:
        files, decoded = request.encoded, Decoded(request)
        assert files is not None
        group = Group(files, request.stream, self._kernels, self._device, decoded, np.arange(len(files)))
        for signature, rows in files.by_start(4):
            if signature in _FORMATS:
                _FORMATS[signature](group.take(rows))
            else:
                group.decline(rows, "it is not a .npy, .npz or EXR file")
        return decoded
