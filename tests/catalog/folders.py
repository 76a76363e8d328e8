"""Small folders to list and pair. The catalog opens no still, so most of their files are empty."""

import os

import av
import numpy as np

from framepipe.catalog.build import build_catalog
from framepipe.catalog.catalog import ABSENT
from framepipe.config.load import load_config


def touch(root, pattern, values=(None,)):
    """An empty file for each of `values` in `pattern`."""
    for value in values:
        path = root / (pattern if value is None else pattern.format(value))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def write_video(path, frames, rate=10):
    """A lossless clip whose frame n is the grey 10 * n."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", rate=rate, width=16, height=16, pix_fmt="gray")
        for n in range(frames):
            picture = np.full((16, 16), 10 * n, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="gray")))
        container.mux(stream.encode())


def catalog_of(root, **keys):
    return build_catalog(load_config(None, {"root": root, **keys}))


def paired(root, **keys):
    """As `catalog_of`, with `rgb` and `depth` as the default streams."""
    return catalog_of(root, **{"img": "rgb", "depth": "depth", **keys})


def files(catalog, stream="img"):
    """Each row's file name in one stream, or None where it has none."""
    frames = catalog.frames[stream]
    names = catalog.sources[stream].names(frames.clip(min=0))
    return [
        None if frame == ABSENT else os.path.basename(name) for frame, name in zip(frames, names, strict=True)
    ]


def pairs(catalog):
    return list(zip(files(catalog), files(catalog, "depth"), strict=True))
