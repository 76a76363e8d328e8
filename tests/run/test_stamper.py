import zlib
from contextlib import closing

import numpy as np
import pytest

from framepipe.run import stamper, stamps
from framepipe.run.inputs import Inputs
from framepipe.run.samples import RunSamples
from tests.run.scene import FRAMES, scene


def test_files_stamped_together_get_the_stamps_that_each_gets_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(stamps, "_MOST_AT_ONCE", 3000)
    rng, paths = np.random.default_rng(0), [tmp_path / "absent", tmp_path]
    for size in (0, 1, 17, 1500, 1501, 2999, 3001):
        paths.append(tmp_path / str(size))
        paths[-1].write_bytes(rng.bytes(size))
    together = stamps.stamps_of(list(map(str, paths)), [1] * len(paths))
    assert together == [stamps.stamp_of(str(path)) for path in paths]
    assert [stamp.checksum for stamp in together[2:]] == [zlib.crc32(path.read_bytes()) for path in paths[2:]]


@pytest.mark.parametrize("ahead", [0, 3, 100])
@pytest.mark.parametrize("img", ["rgb", "rgb.mp4"])
def test_each_file_is_stamped_once_with_the_first_sample_that_reads_it(img, ahead, monkeypatch):
    monkeypatch.setattr(stamper, "_SAMPLES_AHEAD", ahead), monkeypatch.setattr(stamper, "_FILES_A_TASK", 5)
    pipe = scene(img=img)
    inputs, wanted, seen = Inputs(pipe, RunSamples(pipe)), np.r_[2:9, 15:FRAMES], set()
    with closing(stamper.Stamper(inputs, wanted)) as own:
        for batch in np.split(wanted, [1, 2, 9]):
            new = set(inputs.files_of(batch)) - seen
            assert own.up_to(batch[-1]) == {inputs.names[file]: inputs.stamp(file) for file in new}
            seen |= new
    assert set(np.flatnonzero(inputs.stamped)) == seen
