"""JPEG on the GPU through NVIDIA DALI, fed with our bytes in our order."""

import ctypes
import importlib
import sys
from itertools import accumulate, groupby
from types import ModuleType
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from framepipe.decode.stills.gpu_jpeg import Codec, GpuJpeg, blank_group, check_driver, pip_command
from framepipe.decode.stills.jpeg_file import JpegInfo
from framepipe.decode.stills.opencv import read_jpeg
from framepipe.device.transfer import wait
from framepipe.errors import DeviceError

_REQUIREMENT = "nvidia-dali-cuda{}0>=2"
_OPTIONS = {
    "adjust_orientation": False,
    "jpeg_fancy_upsampling": True,  # as libjpeg-turbo does
    "hw_decoder_load": 1.0,  # a split would make a file's pixels depend on its place in the group
    "affine": False,
    "device_memory_padding": 0,
    "host_memory_padding": 0,
}


class Dali(GpuJpeg):
    name: ClassVar[str] = "dali"

    def _open(self) -> Codec:
        if sys.platform != "linux":
            raise DeviceError("DALI exists for Linux only.", "Set decoder: nvimgcodec or auto.")
        try:
            dali = importlib.import_module("nvidia.dali")
        except (ImportError, OSError) as error:
            raise DeviceError(f"DALI cannot be imported: {error}.", pip_command(_REQUIREMENT)) from None
        if int(dali.__version__.split(".")[0]) < 2:
            raise DeviceError(
                f"DALI is version {dali.__version__}; framepipe needs 2.", pip_command(_REQUIREMENT)
            )
        check_driver("DALI", int(str(dali.__cuda_version__)[:2]), _REQUIREMENT)
        return _Codec(dali, self._device, self._threads, self.group)


class _Codec:
    planar = False

    def __init__(self, dali: ModuleType, device: torch.device, threads: int, group: int) -> None:
        self._dali, self._device, self._threads, self._group = dali, device, threads, group
        self._pipeline: Any = None
        self._build()

    def decode(self, files: list[NDArray[np.uint8]], headers: list[JpegInfo], out: Tensor) -> list[bool]:
        if self._run(files, headers, out):
            return [True] * len(files)
        # DALI fails as a whole and is slow to start again, so the host finds the damaged files.
        ends = [0, *accumulate(3 * header.width * header.height for header in headers)]
        decoded: list[bool] = []
        for sound, run in groupby(map(_host_reads, files)):
            start, stop = len(decoded), len(decoded) + len(list(run))
            done = sound and self._run(files[start:stop], headers[start:stop], out[ends[start] : ends[stop]])
            decoded += [done] * (stop - start)
        return decoded

    def close(self) -> None:
        if self._pipeline is not None:
            self._pipeline._shutdown()  # there is no public way but to wait for the garbage collector
            self._pipeline = None

    def _build(self) -> None:
        dali = self._dali
        try:
            pipeline = dali.Pipeline(self._group, self._threads, self._device.index, prefetch_queue_depth=1)
            with pipeline:
                files = dali.fn.external_source(name="files", no_copy=True)
                pipeline.set_outputs(dali.fn.decoders.image(files, device="mixed", **_OPTIONS))
            pipeline.build()
        except RuntimeError as error:
            _raise_if_out_of_memory(error)
            raise DeviceError("DALI could not start.", *str(error).strip().splitlines()) from None
        self._pipeline = pipeline
        works = self._run(*blank_group(self._group, self._device))
        wait(self._device)
        if not works:
            raise DeviceError("DALI cannot decode JPEG on this GPU.", pip_command(_REQUIREMENT))

    def _run(self, files: list[NDArray[np.uint8]], headers: list[JpegInfo], out: Tensor) -> bool:
        if self._pipeline is None:
            self._build()
        tensors, stream = self._dali.tensors, torch.cuda.current_stream(self._device)
        batch = tensors.TensorListCPU([tensors.TensorCPU(file) for file in files], contiguous=False)
        try:
            (frames,) = self._pipeline.run(stream, files=batch)
        except (RuntimeError, ValueError, MemoryError) as error:
            self.close()  # a pipeline that has failed refuses all further work
            _raise_if_out_of_memory(error)
            return False
        if frames.shape() != [(header.height, header.width, 3) for header in headers]:
            return False
        # DALI frees `frames` in the order of this stream, so after the copy.
        target, handle = ctypes.c_void_p(out.data_ptr()), ctypes.c_void_p(stream.cuda_stream)
        frames.copy_to_external(target, handle, non_blocking=True, use_copy_kernel=True)
        return True


def _host_reads(file: NDArray[np.uint8]) -> bool:
    try:
        read_jpeg(file.tobytes())
    except ValueError:
        return False
    return True


def _raise_if_out_of_memory(error: Exception) -> None:
    text = str(error).lower()
    if isinstance(error, MemoryError) or "out of memory" in text or "can't allocate" in text:
        raise torch.cuda.OutOfMemoryError("DALI ran out of GPU memory") from error
