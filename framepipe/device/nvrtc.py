"""Compiling CUDA C++ with the NVRTC library that comes with PyTorch. Needs no GPU and no toolkit."""

import ctypes
import functools
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import torch

from framepipe import user_cache
from framepipe.errors import DeviceError

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


def compile_kernels(path: Path, capability: int) -> bytes:
    """Code that the driver can load on a GPU of this compute capability (90 for 9.0), cached on disk."""
    nvrtc, source = _library(), with_includes(path)
    key = f"{_version(nvrtc)} {capability} {source}"
    image = user_cache.load("kernels", key)
    if image is None:
        image = _compile(nvrtc, source, path.name, capability)
        user_cache.store("kernels", key, image)
    return image


def with_includes(path: Path) -> str:
    # Done here, since NVRTC cannot open every Windows path, and the cache key needs the whole text.
    return _INCLUDE.sub(lambda found: with_includes(path.parent / found[1]), path.read_text("utf-8"))


def _compile(nvrtc: ctypes.CDLL, source: str, name: str, capability: int) -> bytes:
    known = _capabilities(nvrtc)
    if capability < min(known):
        raise DeviceError(f"NVRTC {_version(nvrtc)} cannot compile for compute capability {capability / 10}.")
    # A GPU newer than the compiler takes PTX, which its driver finishes.
    target, output = (f"sm_{capability}", "CUBIN")
    if capability not in known:
        target, output = f"compute_{max(each for each in known if each < capability)}", "PTX"
    options = (ctypes.c_char_p * 2)(f"--gpu-architecture={target}".encode(), b"--std=c++17")
    program = ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), name.encode(), 0, None, None)
    try:
        if nvrtc.nvrtcCompileProgram(program, len(options), options):
            log = _read(nvrtc, program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise DeviceError(f"NVRTC {_version(nvrtc)} could not compile {name}.", *log.splitlines())
        return _read(nvrtc, program, output)
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def _read(nvrtc: ctypes.CDLL, program: ctypes.c_void_p, what: str) -> bytes:
    size = ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
    return buffer.raw


def _version(nvrtc: ctypes.CDLL) -> str:
    major, minor = ctypes.c_int(), ctypes.c_int()
    nvrtc.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return f"{major.value}.{minor.value}"


def _capabilities(nvrtc: ctypes.CDLL) -> list[int]:
    count = ctypes.c_int()
    nvrtc.nvrtcGetNumSupportedArchs(ctypes.byref(count))
    capabilities = (ctypes.c_int * count.value)()
    nvrtc.nvrtcGetSupportedArchs(capabilities)
    return list(capabilities)


@functools.cache
def _library() -> ctypes.CDLL:
    major = int((torch.version.cuda or "0").split(".")[0])
    if major < 12:
        raise DeviceError(
            f"framepipe's kernels need CUDA 12 or later, and PyTorch {torch.__version__} has "
            f"{f'CUDA {torch.version.cuda}' if major else 'no CUDA'}.",
            "Install a newer CUDA build of PyTorch: https://pytorch.org/get-started",
        )
    name = f"nvrtc64_{major}0_0.dll" if sys.platform == "win32" else f"libnvrtc.so.{major}"
    try:
        for folder in _folders(major):
            if (folder / name).exists():
                # NVRTC opens its other half by name alone, which works once that is loaded.
                for builtins in folder.glob("*nvrtc-builtins[.6][s4]*"):
                    ctypes.CDLL(str(builtins))
                return ctypes.CDLL(str(folder / name))
        return ctypes.CDLL(name)
    except OSError as error:
        package = "nvidia-cuda-nvrtc-cu12" if major == 12 else f'"nvidia-cuda-nvrtc=={major}.*"'
        raise DeviceError(f"{name} could not be loaded: {error}", f"pip install {package}") from None


def _folders(major: int) -> Iterator[Path]:
    yield Path(torch.__file__).parent / "lib"
    for site in sys.path:
        for package in (f"cu{major}", "cuda_nvrtc"):
            for inner in ("lib", "bin", "bin/x86_64"):
                yield Path(site, "nvidia", package, inner)
