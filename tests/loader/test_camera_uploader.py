import numpy as np
import torch

from framepipe.config.load import load_config
from framepipe.loader.cameras import CameraUploader


def test_loops_on_two_threads_get_their_own_cameras():
    uploader = CameraUploader(load_config(None, {"img": "rgb"}), torch.device("cpu"))
    one, other = ({"pose": np.full((1, 4, 4), value, np.float32)} for value in (1, 2))
    uploader(one)

    def interrupted(fields):
        del uploader._upload
        uploader(other)
        return uploader._upload(fields)

    uploader._upload = interrupted
    for fields in (one, other, other, one, one):
        assert np.array_equal(uploader(fields)["pose"], fields["pose"])
