import cv2
import numpy as np
import pytest


@pytest.fixture
def shot(tmp_path):
    """The keys for 23 small pairs of noise, whose depth is 1000 plus the sample's number at its lowest."""
    root, random = tmp_path / "shot", np.random.default_rng(0)
    for folder in ("rgb", "depth"):
        (root / folder).mkdir(parents=True)
    for number in range(23):
        img = random.integers(0, 256, (24, 32, 3), np.uint8)
        depth = img[..., 0].astype(np.uint16) - img[..., 0].min() + 1000 + number
        (root / "rgb" / f"{number:02}.png").write_bytes(cv2.imencode(".png", img)[1].tobytes())
        (root / "depth" / f"{number:02}.png").write_bytes(cv2.imencode(".png", depth)[1].tobytes())
    return {"root": root, "img": "rgb", "depth": "depth"}
