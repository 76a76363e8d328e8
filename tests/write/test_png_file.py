import numpy as np
import pytest

from framepipe.write import png_file
from tests.write.cuda_stills.fuzz import KINDS, random_picture
from tests.write.cuda_stills.run import check_png


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_files_of_any_width_and_in_many_chunks_are_exact(channels, dtype, monkeypatch):
    monkeypatch.setattr(png_file, "_CHUNK_BYTES", 1000)
    rng = np.random.default_rng(channels)
    for width in (1, 2, 255, 256, 257, 512, 513, 1100):
        picture = random_picture(rng, (rng.integers(1, 6), width, channels), dtype, rng.choice(KINDS))
        check_png(png_file.encode_png(picture.transpose(2, 0, 1)), picture)
