import zlib

import numpy as np

from framepipe.storage.encoded import Encoded


def test_checksums_are_zlibs_at_any_length_and_alignment():
    rng = np.random.default_rng(0)
    for size in [*range(400), *rng.integers(400, 100_000, 40).tolist()]:
        start = int(rng.integers(16))
        data = rng.integers(0, 256, start + size, np.uint8)
        file = Encoded(data, np.array([start], np.int64), np.array([size], np.int64), {})
        assert file.checksums() == [zlib.crc32(data[start:])], size
