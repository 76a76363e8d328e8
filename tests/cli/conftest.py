import json
import shutil
from typing import NamedTuple

import pytest

from framepipe.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def framepipe(capsys, tmp_path, monkeypatch):
    """Runs a command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def call(*words):
        capsys.readouterr()
        return Result(main([str(word) for word in words]), *capsys.readouterr())

    return call


@pytest.fixture
def shot(sample_media, tmp_path):
    """A copy of the sample scene, to damage."""
    return shutil.copytree(sample_media, tmp_path / "shot")
