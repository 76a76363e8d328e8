"""The committed files are what render.py describes, since other tests take its geometry as the truth."""

import cv2
import numpy as np

from sample_media import render


def test_the_files_match_the_script(sample_media):
    cameras = [render.pose(frame) for frame in range(render.FRAMES)]
    assert np.allclose(np.loadtxt(sample_media / "poses.txt").reshape(-1, 4, 4), cameras, atol=1e-8)
    assert np.array_equal(np.loadtxt(sample_media / "K.txt"), render.K)
    stored = cv2.imread(str(sample_media / "depth/000023.png"), cv2.IMREAD_UNCHANGED)
    assert np.abs(stored - render.true_depth(cameras[23]) * render.UNITS_PER_METER).max() < 0.501


def test_depth_lies_on_the_scene(sample_media):
    depth = cv2.imread(str(sample_media / "depth/000005.png"), cv2.IMREAD_UNCHANGED) / 1000
    rows, columns = np.nonzero(depth)
    (fx, _, cx), (_, fy, cy), _ = render.K
    points = (
        np.column_stack([(columns - cx) / fx, (rows - cy) / fy, np.ones(len(rows))])
        * depth[rows, columns, None]
    )
    camera = render.pose(5)
    assert render.distance_to_scene(points @ camera[:3, :3].T + camera[:3, 3]).max() < 0.001


def test_it_is_small(sample_media):
    assert sum(path.stat().st_size for path in sample_media.rglob("*.*")) < 3_000_000
