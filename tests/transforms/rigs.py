"""Two cameras with real lenses, and OpenCV's account of them."""

import cv2
import numpy as np

from framepipe import Pipeline

K = np.array([[150.0, 0, 81.2], [0, 148, 58.9], [0, 0, 1]])
SIZE = 120, 161
LENSES = {
    "barrel": {"k1": -0.25, "k2": 0.07, "p1": 0.004, "p2": -0.006},
    "pincushion": {"k1": 0.2, "k2": 0.05, "p1": -0.003, "p2": 0.005, "k3": 0.01},
    "rational": {"k1": 5.1, "k2": 3.3, "p1": 1e-3, "p2": -2e-3, "k3": 0.17, "k4": 5.4, "k5": 5.0, "k6": 0.9},
    "fisheye": {"model": "fisheye", "k1": 0.05, "k2": -0.02, "k3": 0.01, "k4": -0.003},
}
DEPTH_K = np.array([[52.0, 0, 34.5], [0, 53, 25.2], [0, 0, 1]])
DEPTH_SIZE = 50, 70
TO_IMG = np.eye(4)
TO_IMG[:3, :3], TO_IMG[:3, 3] = cv2.Rodrigues(np.array([-0.1, 0.02, 0.05]))[0], (-0.05, 0.01, 0.004)
DEPTH_CAMERA = {"intrinsics": DEPTH_K, "distortion": LENSES["rational"], "to_img": TO_IMG}


def terms(lens):
    names = "k1 k2 k3 k4" if "model" in lens else "k1 k2 p1 p2 k3 k4 k5 k6"
    return np.array([lens.get(name, 0.0) for name in names.split()])


def project(points, matrix, distortion=None, fisheye=False):
    points, matrix = np.asarray(points).astype(float).reshape(-1, 1, 3), np.asarray(matrix).astype(float)
    distortion = np.zeros(4) if distortion is None else np.asarray(distortion).astype(float)
    if fisheye:
        return cv2.fisheye.projectPoints(points, np.zeros(3), np.zeros(3), matrix, distortion[:4])[0].reshape(
            -1, 2
        )
    return cv2.projectPoints(points, np.zeros(3), np.zeros(3), matrix, distortion)[0].reshape(-1, 2)


def rays(size, matrix, distortion=None, fisheye=False):
    """`[H,W,3]`, at z = 1."""
    pixels = np.mgrid[: size[0], : size[1]][::-1].reshape(2, -1, 1).transpose(1, 2, 0).astype(float).copy()
    matrix, criteria = np.asarray(matrix).astype(float), (cv2.TERM_CRITERIA_COUNT, 100, 0)
    distortion = np.zeros(4) if distortion is None else np.asarray(distortion).astype(float)
    if fisheye:
        found = cv2.fisheye.undistortPoints(pixels, matrix, distortion[:4])
    else:  # OpenCV 5 has one function where 4 has two
        undistort = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)
        found = undistort(pixels, matrix, distortion, R=None, P=None, criteria=criteria)
    return np.dstack([found.reshape(*size, 2), np.ones(size)])


def transformed(points, matrix):
    return points @ np.asarray(matrix)[:3, :3].T + np.asarray(matrix)[:3, 3]


def picture(size=SIZE, frames=2):
    noise = np.random.default_rng(0).integers(0, 256, (frames, size[0] // 4, size[1] // 4, 3), np.uint8)
    return np.stack([cv2.resize(each, size[::-1]) for each in noise])


def pipeline(folder, device, img, depth=None, extra=None, **keys):
    """Over stacks of frames. `extra` holds each stream's kind and frames."""
    extra = extra or {}
    for name, frames in {
        "img": img,
        "depth": depth,
        **{name: each[1] for name, each in extra.items()},
    }.items():
        if frames is not None:
            np.save(folder / f"{name}.npy", frames)
    return Pipeline(
        root=folder,
        img="img.npy",
        depth=None if depth is None else {"path": "depth.npy", "units_per_meter": 1},
        extra={name: {"path": f"{name}.npy", "kind": kind} for name, (kind, _) in extra.items()},
        device=device,
        **keys,
    )


def fetch(*arguments, samples=(0, 1), **keys):
    with pipeline(*arguments, **keys) as pipe:
        return pipe.fetch(samples).to("cpu")
