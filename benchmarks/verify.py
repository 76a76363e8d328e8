"""Compares framepipe's batches with a plain CPU decode that shares no code with it."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import av
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from benchmarks import float_depth
from benchmarks.clips import RATE
from benchmarks.workloads import IW3_KEYS
from framepipe import Batch


def verify(batches: list[Batch], depth: Path | None) -> int:
    """Check the first and last frame of each batch, and their depth. Returns how many were checked."""
    checks = []
    with ThreadPoolExecutor() as pool:
        for batch in batches:
            files = np.ravel(batch.file).tolist()
            for row in {0, len(files) - 1}:
                checks.append(pool.submit(_check_colour, files[row], _frame(batch.img, row)))
                if depth is not None:
                    assert batch.depth is not None
                    checks.append(pool.submit(_check_depth, files[row], depth, _frame(batch.depth, row)))
    for check in checks:
        check.result()
    return len(checks)


def frame_number(file: str) -> int:
    """Of `clip.mp4#12` or `000012.png`."""
    return int(file.rpartition("#")[2] if _is_video(file) else Path(file).stem)


def _is_video(file: str) -> bool:
    return not file.endswith((".png", ".jpg"))


def _frame(frames: torch.Tensor, row: int) -> NDArray[Any]:
    return frames.flatten(0, -4)[row].permute(1, 2, 0).cpu().numpy()


def _check_colour(file: str, found: NDArray[Any]) -> None:
    if found.dtype.kind == "f":
        found = np.rint(found * 255)
    if _is_video(file):  # integer and floating-point conversions may round apart
        _compare(file, found, _rgb(*_planes(file.rpartition("#")[0], frame_number(file))), within=1)
    elif file.endswith(".jpg"):
        _compare(file, found, _still(file), within=3, share=0.99)
    else:
        _compare(file, found, _still(file))


def _check_depth(file: str, source: Path, found: NDArray[Any]) -> None:
    name, number = f"the depth of {file}", frame_number(file)
    if not source.is_dir():
        _compare(name, found[..., 0], _planes(str(source), number)[0].clip(0, 255), within=1e-3)
        return
    [path] = map(str, source.glob(f"{number:06d}.*"))
    if path.endswith(float_depth.SUFFIXES):
        _compare(name, found[..., 0], float_depth.read(path))
    elif stated := _stated_range(path):
        low, high = stated
        _compare(name, found[..., 0], low + _still(path) / 65535 * (high - low), within=1e-6 * high)
    else:
        _compare(name, found[..., 0], _still(path))


def _stated_range(path: str) -> list[float]:
    with Image.open(path) as image:
        return [float(image.info[key]) for key in IW3_KEYS if key in image.info]


def _compare(
    name: str, found: NDArray[Any], expected: NDArray[Any], *, within: float = 0, share: float = 1
) -> None:
    if found.shape != expected.shape:
        raise ValueError(f"{name} has the shape {found.shape}, but {expected.shape} on the CPU")
    close = np.mean(np.abs(found.astype(np.float32) - expected) <= within)
    if close < share:
        raise ValueError(
            f"{name} differs from a CPU decode by more than {within} in {1 - close:.4%} of values"
        )


def _still(path: str) -> NDArray[Any]:
    with Image.open(path) as image:
        return np.asarray(image)


def _planes(path: str, number: int) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """A frame's luma and chroma at full size, widened from the limited range."""
    with av.open(path) as container:
        stream = container.streams.video[0]
        stream.codec_context.thread_type = "AUTO"
        assert stream.time_base is not None
        pts = round(number / RATE / stream.time_base)
        container.seek(pts, stream=stream)
        frame = next(frame for frame in container.decode(stream) if frame.pts == pts)
        packed = frame.to_ndarray().astype(np.float32)
    luma, chroma = packed[: frame.height], packed[frame.height :].reshape(2, frame.height // 2, -1)
    blue, red = ((chroma - 128) * (255 / 224)).repeat(2, axis=1).repeat(2, axis=2)
    return (luma - 16) * (255 / 219), blue, red


def _rgb(luma: NDArray[Any], blue: NDArray[Any], red: NDArray[Any]) -> NDArray[Any]:
    """By BT.601, which an untagged video implies."""
    channels = (luma + 1.402 * red, luma - 0.344136 * blue - 0.714136 * red, luma + 1.772 * blue)
    rgb: NDArray[Any] = np.rint(np.dstack(channels)).clip(0, 255)
    return rgb
