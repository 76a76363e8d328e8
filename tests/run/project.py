"""Small projects whose every frame is one flat value, so that a result shows what it was made from."""

import av
import cv2
import numpy as np

from framepipe import Pipeline
from framepipe.run import run


def picture(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, np.full((16, 16, 3), value, np.uint8))[1].tobytes())


def frames(folder, values=range(6)):
    for number, value in enumerate(values):
        picture(folder / f"{number}.png", value)


def stack(path, values):
    np.save(path, np.array(values, np.float32)[:, None, None] * np.ones((16, 16), np.float32))


def clip(path, values, codec="ffv1"):
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate=30, options={"g": "5"})
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = 16, 16, "bgr0" if codec == "ffv1" else "yuv420p"
        for value in values:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((16, 16, 3), value, np.uint8))))
        container.mux(stream.encode(None))


def values(path):
    """Of each frame in a folder, stack or video."""
    if path.suffix == ".npy":
        return [int(frame.max()) for frame in np.load(path)]
    with Pipeline(img=path, device="cpu") as pipe:
        return [int(batch.img.max()) for batch in pipe]


def resume(**keys):
    """Paths are from the working folder."""
    return run(Pipeline(**{"device": "cpu"} | keys), resume=True)


class Stop:
    """A processor that fails at one sample, and lists the others."""

    def __init__(self, at=None):
        self.at, self.seen = at, []

    def __call__(self, batch):
        if self.at in batch.index.tolist():
            raise RuntimeError("stop here")
        self.seen += batch.index.tolist()
