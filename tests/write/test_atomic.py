import os

import numpy as np
import pytest

from framepipe import OutputError
from framepipe.write.atomic import write_files


@pytest.fixture
def drafts(tmp_path):
    (tmp_path / "drafts").mkdir()
    yield str(tmp_path / "drafts")
    assert not os.listdir(tmp_path / "drafts")


def test_many_files_are_written_or_replaced_in_old_folders_and_new(tmp_path, drafts):
    rng = np.random.default_rng(0)
    (tmp_path / "0 größe").write_bytes(b"earlier" * 9999)
    files = {tmp_path / ("a/b" * (n % 5 == 4)) / f"{n} größe": rng.bytes(n * 997) for n in range(40)}
    write_files({str(path): data for path, data in files.items()}, drafts, 4)
    assert {path: path.read_bytes() for path in files} == files
    (tmp_path / "plain").touch()
    assert {path.stat().st_mode for path in files} == {(tmp_path / "plain").stat().st_mode}


def test_a_write_that_fails_midway_leaves_the_old_file(tmp_path, drafts):
    resource = pytest.importorskip("resource")
    small, large = tmp_path / "small", tmp_path / "large"
    large.write_bytes(b"earlier")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, before[1]))
    try:
        with pytest.raises(OutputError, match="large' could not be written: File too large"):
            write_files({str(large): bytes(100_001), str(small): b"whole"}, drafts, 2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert (large.read_bytes(), small.read_bytes()) == (b"earlier", b"whole")
