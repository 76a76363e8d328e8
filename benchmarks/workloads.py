"""Builds the benchmark's files from a few real pairs: `python -m benchmarks.workloads PAIRS DIR`.

png, jpeg, hd    rgb/ and depth/, each file a copy of its own
tenfold, many    hard links to png's files: ten times as many pairs, and 100,000
video            rgb.mp4, with its depth as depth.mp4 (8-bit) and as depth/ (16-bit PNG)
clips            100 short videos, a folder each
"""

import argparse
import io
import json
import os
import shutil
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from benchmarks import clips

FOLDERS = ("png", "jpeg", "hd", "tenfold", "many", "video", "clips")
STREAMS = ("rgb", "depth")
DISTINCT_GOPS = 3  # more than one, so that a group delivered out of order fails the pixel check


@dataclass(frozen=True)
class Sizes:
    png: int = 4096
    jpeg: int = 8192
    hd: int = 512
    many: int = 100_000
    hd_height: int = 1080
    hd_width: int = 1920
    video_frames: int = 2400
    gop: int = 60
    clips: int = 100
    clip_frames: int = 120
    epochs: int = 1000


FULL = Sizes()
TINY = Sizes(
    png=8,
    jpeg=8,
    hd=8,
    many=100,
    hd_height=144,
    hd_width=256,
    video_frames=48,
    gop=8,
    clips=3,
    clip_frames=16,
    epochs=10,
)


def build(pairs: Path, work: Path, sizes: Sizes = FULL) -> None:
    """Fill `work`, unless an earlier call has."""
    colour, depth = (sorted((pairs / stream).glob("*.png")) for stream in STREAMS)
    if not colour or len(colour) != len(depth):
        raise SystemExit(
            f"{pairs} has {len(colour)} PNG files in rgb/ and {len(depth)} in depth/. "
            "Give a folder with as many of each, such as a few frames of a TUM RGB-D sequence."
        )
    recipe = json.dumps({"version": 1, "pairs": [path.name for path in colour], **asdict(sizes)})
    stamp = work / "workloads.json"
    if stamp.is_file() and stamp.read_text() == recipe:
        return
    if taken := [name for name in FOLDERS if (work / name).exists()]:
        raise SystemExit(
            f"{work / taken[0]} is not from a finished build of these workloads. Use an empty folder."
        )

    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(_jpeg, work, colour, depth, sizes), pool.submit(_png, work, colour, depth, sizes)]
        jobs += [
            pool.submit(_high_definition, work, stream, files, sizes)
            for stream, files in zip(STREAMS, (colour, depth), strict=True)
        ]
        for job in jobs:
            job.result()
    stamp.write_text(recipe)


def _png(work: Path, colour: list[Path], depth: list[Path], sizes: Sizes) -> None:
    with ThreadPoolExecutor() as pool:
        jobs = []
        for stream, files in zip(STREAMS, (colour, depth), strict=True):
            copies = _copy([path.read_bytes() for path in files], work / "png" / stream, sizes.png)
            jobs.append(pool.submit(_link, copies, work / "many" / stream, sizes.many))
            jobs.append(pool.submit(_link, copies, work / "tenfold" / stream, 10 * sizes.png))
        for job in jobs:
            job.result()


def _jpeg(work: Path, colour: list[Path], depth: list[Path], sizes: Sizes) -> None:
    encoded = [_encode(_pixels(path), "jpeg", quality=90) for path in colour]
    _copy(encoded, work / "jpeg" / "rgb", sizes.jpeg, ".jpg")
    _copy([path.read_bytes() for path in depth], work / "jpeg" / "depth", sizes.jpeg)


def _high_definition(work: Path, stream: str, files: list[Path], sizes: Sizes) -> None:
    tiles = [_pixels(path) for path in files]
    mosaics = [_mosaic(tiles, first, sizes) for first in range(len(tiles))]
    with ThreadPoolExecutor() as pool:
        video = pool.submit(_video, work, stream, mosaics, sizes)
        encoded = list(pool.map(lambda mosaic: _encode(mosaic, "png"), mosaics))
        copies = _copy(encoded, work / "hd" / stream, sizes.hd)
        if stream == "depth":
            _link(copies, work / "video" / stream, sizes.video_frames)
        video.result()


def _video(work: Path, stream: str, mosaics: list[NDArray[Any]], sizes: Sizes) -> None:
    if stream == "depth":
        farthest = max(int(mosaic.max()) for mosaic in mosaics)
        mosaics = [np.dstack([(mosaic * (255 / farthest)).astype(np.uint8)] * 3) for mosaic in mosaics]
    pictures = [av.VideoFrame.from_ndarray(mosaic, "rgb24").reformat(format="yuv420p") for mosaic in mosaics]
    (work / "video").mkdir(parents=True, exist_ok=True)
    short = work / "video" / f"short_{stream}.mp4"
    clips.encode(short, pictures, frames=DISTINCT_GOPS * sizes.gop, gop=sizes.gop)
    clips.repeat(short, work / "video" / f"{stream}.mp4", frames=sizes.video_frames)
    if stream == "rgb":
        paths = [work / "clips" / f"{number:03d}" / "rgb.mp4" for number in range(sizes.clips)]
        for path in paths:
            path.parent.mkdir(parents=True)
        clips.repeat(short, paths[0], frames=sizes.clip_frames)
        for path in paths[1:]:
            shutil.copyfile(paths[0], path)
    short.unlink()


def _mosaic(tiles: Sequence[NDArray[Any]], first: int, sizes: Sizes) -> NDArray[Any]:
    height, width = tiles[0].shape[:2]
    down, across = -(-sizes.hd_height // height), -(-sizes.hd_width // width)
    rows = [
        np.hstack([tiles[(first + row * across + column) % len(tiles)] for column in range(across)])
        for row in range(down)
    ]
    return np.ascontiguousarray(np.vstack(rows)[: sizes.hd_height, : sizes.hd_width])


def _pixels(path: Path) -> NDArray[Any]:
    with Image.open(path) as image:
        return np.asarray(image)


def _encode(pixels: NDArray[Any], kind: str, **options: int) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return file.getvalue()


def _copy(contents: Sequence[bytes], folder: Path, count: int, suffix: str = ".png") -> list[Path]:
    """Copies, not links: 14 files would be read from the processor's cache, and real data is not."""
    folder.mkdir(parents=True)
    paths = [folder / f"{number:06d}{suffix}" for number in range(count)]
    for number, path in enumerate(paths):
        path.write_bytes(contents[number % len(contents)])
    return paths


def _link(paths: Sequence[Path], folder: Path, count: int) -> None:
    folder.mkdir(parents=True)
    sources = [str(path) for path in paths]
    for number in range(count):
        os.link(sources[number % len(sources)], f"{folder}/{number:06d}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pairs", type=Path, help="a folder with rgb/*.png and 16-bit depth/*.png")
    parser.add_argument("work", type=Path, help="where to build; takes about 6 GB")
    parser.add_argument("--tiny", action="store_true", help="a few small files, to try the harness")
    arguments = parser.parse_args()
    start = time.perf_counter()
    build(arguments.pairs, arguments.work, TINY if arguments.tiny else FULL)
    print(f"{arguments.work} is ready after {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
