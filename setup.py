"""Builds framepipe/native with the C compiler of the `ziglang` package, so that installing needs no other."""

import subprocess
import sys
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

NATIVE = Path("framepipe", "native")
LIBRARY = NATIVE / "framepipe_native.bin"


class BuildPy(build_py):
    def run(self) -> None:
        super().run()
        output = LIBRARY if self.editable_mode else Path(self.build_lib, LIBRARY)
        flags = ["-shared", "-O2", "-s", "-fvisibility=hidden", "-target", "x86_64-linux-gnu.2.17"]
        sources = sorted(NATIVE.glob("*.c"))
        subprocess.run([sys.executable, "-m", "ziglang", "cc", *flags, *sources, "-o", output], check=True)


setup(cmdclass={"build_py": BuildPy})
