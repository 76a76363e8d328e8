"""The tests of the C code again, on a build with AddressSanitizer and UBSan."""

import subprocess
import sys
from pathlib import Path

import pytest

from framepipe import native
from tests.host_cuda import SANITIZE, sanitizer_environment

ROOT = Path(__file__).parents[2]
TESTS = [
    "tests/native",
    "tests/storage/test_read.py",
    "tests/write/test_atomic.py",
    "tests/write/test_png_file.py",
    "tests/decode/stills/test_png_pixels.py::test_pngsuite_matches_libpng",
    "tests/convert/test_finish.py::test_bytes_come_through_any_layout_without_alpha",
    "tests/convert/test_finish.py::test_other_dtypes_hold_every_code",
    "tests/convert/test_finish.py::test_min_and_max_are_inclusive_and_in_delivered_units",
]
PROGRAM = """
import pathlib, sys, pytest
from framepipe import native
native.LIBRARY = pathlib.Path(sys.argv[1])
sys.exit(pytest.main(sys.argv[2:]))
"""


@pytest.mark.sanitized
def test_the_c_code_is_clean(tmp_path):
    library, sources = tmp_path / "sanitized.so", sorted(native.LIBRARY.parent.glob("*.c"))
    flags = ["-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-pthread", *SANITIZE]
    subprocess.run(["gcc", *flags, *sources, "-o", library], check=True)
    # Python's own allocator would leave small buffers unguarded, and pytest's capture would lose the report.
    environment = sanitizer_environment() | {"PYTHONMALLOC": "malloc", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    options = [
        "-q",
        "--capture=sys",
        "--ignore",
        __file__,
        "--basetemp",
        tmp_path / "inner",
        "-p",
        "no:cacheprovider",
    ]
    run = subprocess.run(
        [sys.executable, "-c", PROGRAM, library, *options, *TESTS],
        cwd=ROOT,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-4000:] + run.stderr[:6000]
