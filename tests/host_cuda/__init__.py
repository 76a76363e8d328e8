"""Runs CUDA kernels on the CPU, so that their logic is tested where there is no GPU."""

import ctypes
import functools
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from framepipe import user_cache
from framepipe.device.nvrtc import with_includes

RUNTIME = Path(__file__).with_name("runtime.h")
SANITIZE = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g"]


class HostKernels:
    """Has the `launch` of `framepipe.device.kernels.Kernels`, for CPU tensors."""

    def __init__(self, path, sanitize=False):
        self.compiled = ctypes.CDLL(str(build(Path(path), sanitize)))

    def launch(self, name, blocks, threads, *arguments):
        grid = (blocks, 1, 1) if isinstance(blocks, int) else (*blocks, 1, 1)[:3]
        values = [each.data_ptr() if isinstance(each, torch.Tensor) else each for each in arguments]
        self.compiled.launch(getattr(self.compiled, name), *grid, threads, (ctypes.c_int64 * 32)(*values))


@functools.cache
def build(path, sanitize):
    if os.name != "posix" or not shutil.which("g++"):
        pytest.skip("running kernels on the host needs g++ on a POSIX system")
    source = RUNTIME.read_text() + with_includes(path)
    flags = [
        "-std=c++17",
        "-O1",
        "-fno-strict-aliasing",
        "-U_FORTIFY_SOURCE",
        *(SANITIZE if sanitize else []),
    ]
    library = (
        user_cache.folder() / f"host-{hashlib.sha256(repr((source, flags)).encode()).hexdigest()[:16]}.so"
    )
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        draft = library.with_suffix(f".{os.getpid()}")
        subprocess.run(
            ["g++", *flags, "-shared", "-fPIC", "-xc++", "-", "-o", draft],
            input=source,
            text=True,
            check=True,
        )
        draft.replace(library)
    return library


def sanitizer_environment():
    """For a Python process that loads sanitized kernels: every tensor then has guarded ends."""
    runtimes = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    options = "detect_leaks=0:detect_stack_use_after_return=0"
    return {**os.environ, "LD_PRELOAD": " ".join(runtimes), "ASAN_OPTIONS": options}
