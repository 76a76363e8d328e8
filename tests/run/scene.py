"""Pipelines over the sample scene, and plain readers for what they write."""

from pathlib import Path

import av
import numpy as np

from framepipe import Pipeline

SAMPLE_MEDIA = Path(__file__).parents[2] / "sample_media"
FRAMES = 24
KEYS = {
    "root": str(SAMPLE_MEDIA),
    "img": "rgb",
    "depth": {"path": "depth", "units_per_meter": 1000},
    "camera": {"intrinsics": "K.txt", "poses": "poses.txt"},
    "batch_size": 4,
    "device": "cpu",
}
SMALL = {"transforms": [{"resize": [48, 64]}]}


def scene(**keys):
    return Pipeline(**KEYS | keys)


def contents(folder):
    """Every file but the run's records, by relative path."""
    files = (path for path in Path(folder).rglob("*") if path.is_file() and ".framepipe" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def read_video(path, format="rgb24"):
    """The frames, and their times."""
    with av.open(str(path)) as container:
        frames = list(container.decode(video=0))
    return np.stack([frame.to_ndarray(format=format) for frame in frames]), np.array([f.time for f in frames])


def read_ply(path):
    """The positions, and the colours."""
    header, _, body = Path(path).read_bytes().partition(b"end_header\n")
    assert header.startswith(b"ply\nformat binary_little_endian 1.0\n")
    vertices = np.frombuffer(body, [("xyz", "<f4", 3), ("rgb", "u1", 3)])
    assert f"element vertex {len(vertices)}\n".encode() in header
    return vertices["xyz"], vertices["rgb"]
