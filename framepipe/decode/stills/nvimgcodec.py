"""JPEG on the GPU through nvImageCodec, straight into torch's memory. It has wheels for Windows too.

This calls the library's C interface. Its Python one gives up the GIL four times a file, and each time
has to wait for the consumer to give it back.
"""

import ctypes
import functools
import importlib.util
from ctypes import byref, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from framepipe.decode.stills import nvimgcodec_api as api
from framepipe.decode.stills.gpu_jpeg import Codec, GpuJpeg, blank_group, check_driver, pip_command
from framepipe.decode.stills.jpeg_file import JpegInfo
from framepipe.device.transfer import wait
from framepipe.errors import DeviceError

_REQUIREMENT = "nvidia-nvimgcodec-cu{}[nvjpeg]==0.9.*"
_BACKENDS = (api.HARDWARE_BACKEND, api.HYBRID_BACKEND)
_OPTIONS = b":fancy_upsampling=1"  # as libjpeg-turbo does


class NvImgCodec(GpuJpeg):
    name: ClassVar[str] = "nvimgcodec"

    def _open(self) -> Codec:
        codec = _Codec(_library(), self._device, self._threads)
        works = all(codec.decode(*blank_group(self.group, self._device)))
        wait(self._device)
        if not works:
            codec.close()
            raise DeviceError("nvImageCodec cannot decode JPEG on this GPU.", pip_command(_REQUIREMENT))
        return codec


class _Library:
    """nvImageCodec with its JPEG extension alone: the others are slow to load, and complain on stderr."""

    def __init__(self) -> None:
        try:
            core, extension = _locate()
            # Calls that return at once keep the GIL.
            self.quick, self.slow = ctypes.PyDLL(core), ctypes.CDLL(core)
            self._check_version()
            self._jpeg = api.Extension()
            _check(ctypes.CDLL(extension).nvimgcodecExtensionModuleEntry(byref(self._jpeg)))
        except (ImportError, OSError) as error:
            raise DeviceError(f"nvImageCodec cannot be loaded: {error}.", pip_command(_REQUIREMENT)) from None
        self.instance = c_void_p()
        _check(
            self.slow.nvimgcodecInstanceCreate(
                byref(self.instance), byref(api.InstanceInfo(load_builtin_modules=1))
            )
        )
        if self.slow.nvimgcodecExtensionCreate(self.instance, byref(c_void_p()), byref(self._jpeg)):
            raise DeviceError("nvImageCodec cannot start nvJPEG.", pip_command(_REQUIREMENT))

    def _check_version(self) -> None:
        properties = api.Properties()
        self.quick.nvimgcodecGetProperties(byref(properties))
        if divmod(properties.version // 100, 10) != api.VERSION:
            raise DeviceError("The installed nvImageCodec is not version 0.9.", pip_command(_REQUIREMENT))
        check_driver("nvImageCodec", properties.cuda_version // 1000, _REQUIREMENT)


def _locate() -> tuple[str, str]:
    """The library and its JPEG extension, found without importing their package."""
    spec = importlib.util.find_spec("nvidia.nvimgcodec")
    if spec is None or spec.origin is None:
        raise ImportError("it is not installed")
    folder = Path(spec.origin).parent
    # On Windows it asks for nvJPEG by name alone, which works once that is loaded.
    for nvjpeg in folder.parent.glob("*/bin/**/nvjpeg64_*.dll"):
        ctypes.CDLL(str(nvjpeg))
    core = [*folder.glob("libnvimgcodec.so*"), *folder.glob("nvimgcodec_*.dll")]
    extension = list(folder.glob("extensions/*nvjpeg_ext*"))
    if not core or not extension:
        raise ImportError(f"its libraries are not in {folder}")
    return str(core[0]), str(extension[0])


_library = functools.cache(_Library)


class _Codec:
    planar = True

    def __init__(self, library: _Library, device: torch.device, threads: int) -> None:
        self._library, self._device = library, device
        # A share under 1 would make a file's pixels depend on its place in the group.
        whole = api.BackendParams(load_hint=1.0, load_hint_policy=api.IGNORE_LOAD_HINT)
        self._backends = (api.Backend * len(_BACKENDS))(
            *(api.Backend(kind=kind, params=whole) for kind in _BACKENDS)
        )
        params = api.ExecutionParams(
            max_num_cpu_threads=threads,
            device_id=device.index,
            num_backends=len(_BACKENDS),
            backends=self._backends,
        )
        self._decoder = c_void_p()
        _check(
            library.slow.nvimgcodecDecoderCreate(
                library.instance, byref(self._decoder), byref(params), _OPTIONS
            )
        )
        # Creating an object on a handle that already has one reuses it.
        self._sources: list[c_void_p] = []
        self._targets: list[c_void_p] = []

    def decode(self, files: list[NDArray[np.uint8]], headers: list[JpegInfo], out: Tensor) -> list[bool]:
        quick, instance = self._library.quick, self._library.instance
        while len(self._sources) < len(files):
            self._sources.append(c_void_p())
            self._targets.append(c_void_p())
        address, stream = out.data_ptr(), torch.cuda.current_stream(self._device).cuda_stream
        layout = functools.cache(functools.partial(_planar_rgb, stream))
        parsed = []
        for row, (file, header) in enumerate(zip(files, headers, strict=True)):
            info = layout(header.width, header.height)
            info.buffer, address = address, address + 3 * header.width * header.height
            _check(quick.nvimgcodecImageCreate(instance, byref(self._targets[row]), byref(info)))
            start, size = byref(ctypes.c_char.from_buffer(file.data)), c_size_t(len(file))
            if not quick.nvimgcodecCodeStreamCreateFromHostMem(
                instance, byref(self._sources[row]), start, size, None
            ):
                parsed.append(row)
        statuses = dict(zip(parsed, self._run(parsed) if parsed else (), strict=True))
        return [statuses.get(row) == api.SUCCESS for row in range(len(files))]

    def close(self) -> None:
        self._library.slow.nvimgcodecDecoderDestroy(self._decoder)
        for source in filter(None, self._sources):
            self._library.quick.nvimgcodecCodeStreamDestroy(source)
        for target in filter(None, self._targets):
            self._library.quick.nvimgcodecImageDestroy(target)

    def _run(self, rows: list[int]) -> list[int]:
        quick, slow, count = self._library.quick, self._library.slow, len(rows)
        sources = (c_void_p * count)(*(self._sources[row] for row in rows))
        targets = (c_void_p * count)(*(self._targets[row] for row in rows))
        params, future, statuses = api.DecodeParams(), c_void_p(), (c_uint32 * count)()
        _check(
            slow.nvimgcodecDecoderDecode(self._decoder, sources, targets, count, byref(params), byref(future))
        )
        try:
            _check(slow.nvimgcodecFutureWaitForAll(future))
            _check(quick.nvimgcodecFutureGetProcessingStatus(future, statuses, byref(c_size_t(count))))
        finally:
            quick.nvimgcodecFutureDestroy(future)
        return list(statuses)


def _planar_rgb(stream: int, width: int, height: int) -> Any:
    info = api.ImageInfo(
        color_spec=api.SRGB,
        sample_format=api.PLANAR_RGB,
        orientation=api.Orientation(),
        num_planes=3,
        buffer_kind=api.DEVICE_BUFFER,
        cuda_stream=stream,
    )
    plane = api.Plane(
        width=width, height=height, row_stride=width, num_channels=1, sample_type=api.UINT8, precision=8
    )
    info.planes[:3] = [plane] * 3
    return info


def _check(status: int) -> None:
    if status in api.ALLOCATOR_FAILURES:
        raise torch.cuda.OutOfMemoryError("nvImageCodec ran out of memory")
    if status:
        raise DeviceError(
            f"nvImageCodec failed with status {status}.", "Set decoder: opencv to go on without it."
        )
