"""The `cuda_png` decoder, with its kernels on a GPU or on the host."""

import numpy as np
import torch

from framepipe.decode.block import Frame
from framepipe.decode.cuda_png.decoder import SOURCE, CudaPng
from tests.decode.still_files import request
from tests.host_cuda import HostKernels


class CudaPngOnHost(CudaPng):
    def __init__(self, sanitize=False):
        self._device, self._kernels = torch.device("cpu"), HostKernels(SOURCE, sanitize)


def decoder_on(device, sanitize=False):
    return CudaPng(device, 1) if device.type == "cuda" else CudaPngOnHost(sanitize)


def decode(decoder, paths):
    """For each file `[H,W,C]` stored values, or the decoder's refusal."""
    return [_values(each) if isinstance(each, Frame) else each for each in decoder.decode(request(paths))]


def _values(frame):
    pixels = frame.block.pixels[frame.row].permute(1, 2, 0).cpu().numpy()
    return pixels.view(np.uint16) if pixels.dtype == np.int16 else pixels
