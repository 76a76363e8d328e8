"""Without an extra, its feature gives the command that installs it."""

import json
import re
import subprocess
import sys

import pytest

from framepipe.extras import EXTRAS
from framepipe.survey.machine import PACKAGES
from tests.conftest import ROOT

COMMANDS = {
    "cloud": ["check", "--img", "http://127.0.0.1:1/a.mp4"],
    "hdf5": ["check", "--img", "a.h5"],
    "ros": ["check", "--img", "a.bag"],
    "models": ["stereo", "{media}/rgb.mp4", "-o", "3d.mp4", "--model", "."],
    "ray": ["run", "--img", "{media}/rgb", "--set", "output.img=a.mp4", "--ray"],
    "doctor": ["doctor"],
}
# A process of its own, so that an import at the top of a module fails too.
PROGRAM = """
import contextlib, io, json, sys
modules, commands = json.loads(sys.argv[1])
sys.modules.update(dict.fromkeys(modules))
from framepipe.cli import main
results = {}
for name, words in commands.items():
    with contextlib.redirect_stdout(said := io.StringIO()), contextlib.redirect_stderr(said):
        results[name] = main(words), " ".join(said.getvalue().split())
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def without_extras(sample_media, tmp_path_factory):
    folder = tmp_path_factory.mktemp("no_extras")
    (folder / "a.h5").write_bytes(b"\x89HDF\r\n\x1a\n")
    (folder / "a.bag").write_bytes(b"#ROSBAG V2.0\n")
    modules = [module for _, brought in EXTRAS.values() for module in brought]
    modules += [module for module, *_ in PACKAGES.values()]
    commands = {name: [word.format(media=sample_media) for word in words] for name, words in COMMANDS.items()}
    command = [sys.executable, "-c", PROGRAM, json.dumps([modules, commands])]
    return json.loads(subprocess.check_output(command, cwd=folder))


# torchvision's transforms are objects that the user has imported, so nothing can ask for them without it.
@pytest.mark.parametrize("extra", sorted(EXTRAS.keys() - {"torchvision"}))
def test_a_feature_names_its_missing_extra(extra, without_extras):
    status, said = without_extras[extra]
    assert status and f'pip install "framepipe[{extra}]"' in said


def test_doctor_names_every_missing_extra(without_extras):
    status, said = without_extras["doctor"]
    assert status == 0 and all(f'pip install "framepipe[{extra}]"' in said for extra in EXTRAS)


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS has no CUDA")
def test_doctor_names_the_gpu_extras_package(without_extras):
    assert re.search(r'pip install "nvidia-nvimgcodec-cu1[23]\[nvjpeg]', without_extras["doctor"][1])


def test_every_extra_for_users_is_among_these():
    project = (ROOT / "pyproject.toml").read_text("utf-8")
    table = project.partition("[project.optional-dependencies]")[2].partition("\n\n")[0]
    stated = set(re.findall(r"^([\w-]+) = ", table, re.M))
    assert stated - {"gpu", "gpu-cu12", "bench", "test", "lint"} == set(EXTRAS)
