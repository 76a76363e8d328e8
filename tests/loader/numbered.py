"""Folders whose frames have their own numbers painted in, so that any mix-up shows."""

import cv2
import numpy as np
import pytest
import torch

ON_GPU = pytest.mark.gpu
PNG_ROUTES = [
    pytest.param({"device": "cpu", "decoder": "auto"}, id="cpu"),
    *(
        pytest.param({"device": "cuda", "decoder": name}, id=f"cuda-{name}", marks=ON_GPU)
        for name in ("auto", "opencv", "cuda_png")
    ),
]


def colour(number, size=(24, 32)):
    return np.random.default_rng(number).integers(0, 256, (3, *size), np.uint8)


def depth(number, size=(24, 32)):
    return np.random.default_rng(number).integers(0, 65536, (1, *size), np.uint16)


def write(folder, count, size=(24, 32)):
    """Gives the keywords of a pipeline that reads them."""
    for name in ("rgb", "depth"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        cv2.imwrite(str(folder / "rgb" / f"{number}.png"), colour(number, size)[::-1].transpose(1, 2, 0))
        cv2.imwrite(str(folder / "depth" / f"{number}.png"), depth(number, size)[0])
    return {"root": folder, "img": "rgb", "depth": "depth"}


def assert_right(batch, numbers=None):
    numbers = np.asarray(batch.index if numbers is None else numbers)
    size = tuple(batch.img.shape[-2:])
    for got, painted in ((batch.img, colour), (batch.depth, depth)):
        expected = np.stack([painted(number, size) for number in numbers.ravel().tolist()])
        assert torch.equal(got.cpu().flatten(0, -4).float(), torch.from_numpy(expected.astype(np.float32)))


def delivered(pipe):
    """The samples of one epoch, each checked."""
    numbers = []
    for batch in pipe:
        assert_right(batch)
        numbers += batch.index.tolist()
    return numbers
