import cv2
import numpy as np
import pytest
import torch

from framepipe import ConfigError, Pipeline

K = {"fx": 30, "fy": 34, "cx": 21, "cy": 14.5}
MATRIX = np.array([[30, 0, 21], [0, 34, 14.5], [0, 0, 1]])
TO_IMG = np.eye(4).tolist()


def ray_lengths(size=(32, 40), matrix=MATRIX, lens=(0, 0, 0, 0), scale=1):
    rows, columns = (np.mgrid[: size[0], : size[1]] + 0.5) * scale - 0.5
    pixels, until = np.dstack([columns, rows]).reshape(-1, 1, 2), (cv2.TERM_CRITERIA_COUNT, 100, 0)
    undistort = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)
    rays = undistort(pixels, matrix, np.array(lens, float), R=None, P=None, criteria=until)
    return np.sqrt(1 + (rays**2).sum(-1)).reshape(size)


def walls(folder, lengths, **keys):
    """Flat walls at z = 2, 3 and 4, with a hole, as distances."""
    np.save(folder / "img.npy", np.zeros((3, 32, 40, 3), np.uint8))
    distances = (np.array([2, 3, 4])[:, None, None] * lengths).astype(np.float32)
    distances[:, 1, 1] = np.nan
    np.save(folder / "depth.npy", distances)
    keys["depth"] = {"path": "depth.npy", "measures": "ray", "units_per_meter": 1} | keys.get("depth", {})
    return Pipeline(root=folder, img="img.npy", **keys)


SMALL = np.array([[20, 0, 9], [0, 20, 8], [0, 0, 1.0]])
BENT = (-0.1, 0.03, 0.002, -0.001)


@pytest.mark.parametrize(
    ("lengths", "camera"),
    [
        ({}, {}),
        ({"size": (16, 20), "scale": 2}, {}),
        ({"lens": BENT}, {"distortion": BENT}),
        ({"size": (16, 20), "scale": 2, "lens": BENT}, {"distortion": BENT}),
        ({"size": (18, 18), "matrix": SMALL}, {"depth": {"intrinsics": SMALL.tolist(), "to_img": TO_IMG}}),
    ],
)
def test_a_flat_wall_comes_out_flat(tmp_path, device, lengths, camera):
    batch = walls(tmp_path, ray_lengths(**lengths), camera={"intrinsics": K, **camera}, device=device).fetch(
        [2, 0]
    )
    wanted = torch.tensor([4.0, 2.0], device=device).view(2, 1, 1, 1) * batch.valid
    torch.testing.assert_close(batch.depth, wanted, atol=2e-5, rtol=0)
    assert (~batch.valid).nonzero()[:, 2:].tolist() == [[1, 1], [1, 1]]


def test_bounds_and_dtype_are_for_z_in_windows_and_extra_streams(tmp_path, device):
    depth = {"min": 2.1, "max": 3.1, "dtype": "float16"}
    extra = {"far": {"path": "depth.npy", "kind": "depth", "measures": "ray", "units_per_meter": 2}}
    keys = {
        "camera": {"intrinsics": K},
        "window": 3,
        "transforms": [{"flip": "horizontal"}],
        "device": device,
    }
    batch = walls(tmp_path, ray_lengths(), depth=depth, extra=extra, **keys).fetch([0])
    assert batch.valid[0].flatten(1).sum(1).tolist() == [0, 32 * 40 - 1, 0]
    assert batch.depth.dtype == torch.float16 and batch.depth.unique().tolist() == [0, 3]
    assert batch.far[0, :, 0, 0, 0].tolist() == pytest.approx([1, 1.5, 2])


@pytest.mark.gpu
def test_the_gpu_agrees_with_the_cpu(tmp_path):
    ours, theirs = (
        walls(tmp_path, ray_lengths(), camera={"intrinsics": K}, device=device).fetch([0, 1]).depth.cpu()
        for device in ("cpu", "cuda")
    )
    torch.testing.assert_close(ours, theirs, atol=0, rtol=3e-7)


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ({}, "takes intrinsics"),
        ({"depth": {"dtype": "uint16"}}, "gives fractions"),
        ({"extra": {"mask": {"path": "depth.npy", "measures": "ray"}}}, "for kind depth"),
    ],
)
def test_what_cannot_be_converted_is_refused(tmp_path, keys, fault):
    with pytest.raises(ConfigError, match=fault):
        walls(tmp_path, ray_lengths(), **keys)
