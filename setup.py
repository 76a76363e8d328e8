"""Builds framepipe/native with the C compiler of the `ziglang` package, so that installing needs no other.

The library has no Python ABI, so one wheel serves a platform. FRAMEPIPE_PLATFORM names another machine's.
"""

import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from importlib.resources import files
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

NATIVE = Path("framepipe", "native")
LIBRARY = NATIVE / "framepipe_native.bin"
TARGETS = {  # by a wheel's platform tag
    "manylinux_2_17_x86_64": "x86_64-linux-gnu.2.17",
    "manylinux_2_17_aarch64": "aarch64-linux-gnu.2.17",
    "macosx_11_0_x86_64": "x86_64-macos.11.0",
    "macosx_11_0_arm64": "aarch64-macos.11.0",
    "win_amd64": "x86_64-windows-gnu",
}


def platform_tag() -> str:
    if asked := os.environ.get("FRAMEPIPE_PLATFORM"):
        if asked not in TARGETS:
            sys.exit(f"FRAMEPIPE_PLATFORM is {asked!r}. Choose from {', '.join(TARGETS)}.")
        return asked
    if sys.platform == "darwin":  # a universal Python runs as one of the two
        return f"macosx_11_0_{platform.machine()}"
    own = sysconfig.get_platform().replace("-", "_").replace(".", "_")
    portable = own.replace("linux", "manylinux_2_17")
    return portable if portable in TARGETS and platform.libc_ver()[0] == "glibc" else own


def compile_library(tag: str, output: Path) -> None:
    # Elsewhere, as with musl, zig finds the system by itself.
    flags = [
        "-target",
        TARGETS.get(tag, "native"),
        "-mcpu=baseline",
        "-O3",
        "-fvisibility=hidden",
        "-shared",
        "-s",
    ]
    if tag.startswith("win"):  # see native/windows.c
        headers = files("ziglang") / "lib/libc/include/any-windows-any"
        flags += ["-nostdlib", "-isystem", str(headers), "-lkernel32"]
    with tempfile.TemporaryDirectory() as scratch:
        built = Path(scratch, output.name)  # the linker leaves other files beside it
        caches = {"ZIG_GLOBAL_CACHE_DIR": scratch, "ZIG_LOCAL_CACHE_DIR": scratch}  # a build may have no home
        command = [sys.executable, "-m", "ziglang", "cc", *sorted(NATIVE.glob("*.c")), *flags, "-o", built]
        subprocess.run(command, check=True, env=caches | os.environ)
        output.unlink(missing_ok=True)  # a running program may have the old one mapped
        shutil.copy(built, output)


class BuildPy(build_py):
    def run(self) -> None:
        super().run()
        compile_library(platform_tag(), LIBRARY if self.editable_mode else Path(self.build_lib, LIBRARY))


setup(cmdclass={"build_py": BuildPy}, options={"bdist_wheel": {"plat_name": platform_tag()}})
