"""Builds the benchmark's files from a few real pairs: `python -m benchmarks.workloads PAIRS DIR`.

png, jpeg, hd    rgb/ and depth/, each file a copy of its own
hd_long          hard links to hd's files: four times as many pairs
hd_jpeg          hd's colour as JPEG, with no depth
iw3              png, with a range in each depth file's text chunks
npy, exr, npz    png's colour, with float32 depth
tar, zip         png, as WebDataset shards and as one stored zip
tenfold, many    hard links to png's files: ten times as many pairs, and 100,000
growing          hard links to a tiny PNG pair, then to a 4K one
video            rgb.mp4, with its depth as depth.mp4 (8-bit) and as depth/ (16-bit PNG)
clips            100 short videos, a folder each
"""

import argparse
import io
import json
import os
import shutil
import struct
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from benchmarks import archives, clips, float_depth

STREAMS = ("rgb", "depth")
DISTINCT_GOPS = 3  # more than one, so that a group delivered out of order fails the pixel check
IW3_KEYS = ("iw3_min_depth_value", "iw3_max_depth_value")
_Item = TypeVar("_Item")
_Made = TypeVar("_Made")


@dataclass(frozen=True)
class Sizes:
    png: int = 4096
    jpeg: int = 8192
    hd: int = 512
    floats: int = 2048
    many: int = 100_000
    tiny_frames: int = 512
    large_frames: int = 96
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
    floats=8,
    many=100,
    tiny_frames=8,
    large_frames=4,
    hd_height=144,
    hd_width=256,
    video_frames=48,
    gop=8,
    clips=3,
    clip_frames=16,
    epochs=10,
)


@dataclass(frozen=True)
class _Order:
    """One stream of one workload, to be built."""

    folder: Path
    stream: str
    originals: list[Path]
    sizes: Sizes

    @property
    def path(self) -> Path:
        return self.folder / self.stream

    def files_of(self, workload: str) -> list[Path]:
        return sorted((self.folder.parent / workload / self.stream).iterdir())

    def mosaics(self, scale: int = 1, count: int | None = None) -> list[NDArray[Any]]:
        tiles = _each(_pixels, self.originals)
        height, width = scale * self.sizes.hd_height, scale * self.sizes.hd_width
        return [_mosaic(tiles, first, height, width) for first in range(count or len(tiles))]


def _png(order: _Order) -> None:
    _copy([path.read_bytes() for path in order.originals], order.path, order.sizes.png)


def _jpeg(order: _Order) -> None:
    if order.stream == "rgb":
        _copy([_as_jpeg(_pixels(path)) for path in order.originals], order.path, order.sizes.jpeg, ".jpg")
    else:
        _copy([path.read_bytes() for path in order.originals], order.path, order.sizes.jpeg)


def _hd(order: _Order) -> None:
    _copy(_each(lambda mosaic: _encode(mosaic, "png"), order.mosaics()), order.path, order.sizes.hd)


def _hd_long(order: _Order) -> None:
    _link(order.files_of("hd"), order.path, 4 * order.sizes.hd)


def _hd_jpeg(order: _Order) -> None:
    if order.stream == "rgb":
        _copy(_each(_as_jpeg, order.mosaics()), order.path, 2 * order.sizes.hd, ".jpg")


def _iw3(order: _Order) -> None:
    if order.stream == "rgb":
        _link(order.files_of("png"), order.path, order.sizes.png)
    else:
        ranged = [_with_range(path.read_bytes(), n / 8, 3 + n / 3) for n, path in enumerate(order.originals)]
        _copy(ranged, order.path, order.sizes.png)


def _floats(order: _Order) -> None:
    if order.stream == "rgb":
        _link(order.files_of("png"), order.path, order.sizes.floats)
    else:
        suffix = f".{order.folder.name}"
        maps = [float_depth.from_sensor(_pixels(path)) for path in order.originals]
        _copy([float_depth.encode(depth, suffix) for depth in maps], order.path, order.sizes.floats, suffix)


def _tar(order: _Order) -> None:
    if order.stream == "rgb":
        archives.pack_shards(
            order.files_of("png"), replace(order, stream="depth").files_of("png"), order.folder
        )


def _zip(order: _Order) -> None:
    if order.stream == "rgb":
        files = order.files_of("png") + replace(order, stream="depth").files_of("png")
        archives.pack_zip(files, order.folder / "pairs.zip")


def _tenfold(order: _Order) -> None:
    _link(order.files_of("png"), order.path, 10 * order.sizes.png)


def _many(order: _Order) -> None:
    _link(order.files_of("png"), order.path, order.sizes.many)


def _growing(order: _Order) -> None:
    [mosaic] = order.mosaics(scale=2, count=1)
    tiny, large = (order.folder / f"{size}_{order.stream}.png" for size in ("tiny", "large"))
    tiny.write_bytes(_encode(mosaic[-8:, :32], "png"))
    large.write_bytes(_encode(mosaic, "png", compress_level=1))
    frames = [tiny] * order.sizes.tiny_frames + [large] * order.sizes.large_frames
    _link(frames, order.path, len(frames))


def _video(order: _Order) -> None:
    mosaics, sizes = order.mosaics(), order.sizes
    if order.stream == "depth":
        _link(order.files_of("hd"), order.path, sizes.video_frames)
        farthest = max(int(mosaic.max()) for mosaic in mosaics)
        mosaics = [np.dstack([(mosaic * (255 / farthest)).astype(np.uint8)] * 3) for mosaic in mosaics]
    pictures = [av.VideoFrame.from_ndarray(mosaic, "rgb24").reformat(format="yuv420p") for mosaic in mosaics]
    short = order.folder / f"short_{order.stream}.mp4"
    clips.encode(short, pictures, frames=DISTINCT_GOPS * sizes.gop, gop=sizes.gop)
    clips.repeat(short, order.path.with_suffix(".mp4"), frames=sizes.video_frames)
    short.unlink()


def _clips(order: _Order) -> None:
    if order.stream == "rgb":
        paths = [order.folder / f"{number:03d}" / "rgb.mp4" for number in range(order.sizes.clips)]
        for path in paths:
            path.parent.mkdir()
        clips.repeat(order.folder.parent / "video" / "rgb.mp4", paths[0], frames=order.sizes.clip_frames)
        for path in paths[1:]:
            shutil.copyfile(paths[0], path)


WORKLOADS: dict[str, tuple[Callable[[_Order], None], str | None]] = {
    "png": (_png, None),
    "jpeg": (_jpeg, None),
    "hd": (_hd, None),
    "hd_long": (_hd_long, "hd"),
    "hd_jpeg": (_hd_jpeg, None),
    "iw3": (_iw3, "png"),
    "npy": (_floats, "png"),
    "exr": (_floats, "png"),
    "npz": (_floats, "png"),
    "tar": (_tar, "png"),
    "zip": (_zip, "png"),
    "tenfold": (_tenfold, "png"),
    "many": (_many, "png"),
    "growing": (_growing, None),
    "video": (_video, "hd"),
    "clips": (_clips, "video"),
}
"""How each is built, and the one whose files it uses."""


def build(pairs: Path, work: Path, sizes: Sizes = FULL, names: Iterable[str] = WORKLOADS) -> None:
    """Build these workloads in `work`, but for those that an earlier call has."""
    originals = {stream: sorted((pairs / stream).glob("*.png")) for stream in STREAMS}
    colour, depth = originals.values()
    if not colour or len(colour) != len(depth):
        raise SystemExit(
            f"{pairs} has {len(colour)} PNG files in rgb/ and {len(depth)} in depth/. "
            "Give a folder with as many of each, such as a few frames of a TUM RGB-D sequence."
        )
    recipe = json.dumps({"version": 2, "pairs": [path.name for path in colour], **asdict(sizes)})
    stamps = {name: work / f"{name}.json" for name in _with_sources(names)}
    absent = [name for name, stamp in stamps.items() if not stamp.is_file() or stamp.read_text() != recipe]
    if taken := [path for name in absent for path in (work / name, stamps[name]) if path.exists()]:
        raise SystemExit(f"{taken[0]} is not from a finished build of these workloads. Use an empty folder.")
    jobs: dict[str | None, Future[None]] = {}

    def make(name: str) -> None:
        builder, source = WORKLOADS[name]
        if source in jobs:
            jobs[source].result()
        (work / name).mkdir(parents=True)
        _each(builder, [_Order(work / name, stream, files, sizes) for stream, files in originals.items()])
        stamps[name].write_text(recipe)

    with ThreadPoolExecutor(len(WORKLOADS)) as pool:
        for name in absent:
            jobs[name] = pool.submit(make, name)
    for job in jobs.values():
        job.result()


def _with_sources(names: Iterable[str]) -> list[str]:
    """Each after the one whose files it uses."""
    listed = []
    for name in names:
        source = WORKLOADS[name][1]
        listed += [*_with_sources([source] if source else []), name]
    return listed


def _each(function: Callable[[_Item], _Made], items: Iterable[_Item]) -> list[_Made]:
    with ThreadPoolExecutor() as pool:
        return list(pool.map(function, items))


def _with_range(png: bytes, low: float, high: float) -> bytes:
    """The same compressed pixels, so that a difference in rate is the text chunks' doing."""
    chunks = [f"tEXt{key}\0{value}".encode() for key, value in zip(IW3_KEYS, (low, high), strict=True)]
    text = b"".join(struct.pack(f">I{len(each)}sI", len(each) - 4, each, zlib.crc32(each)) for each in chunks)
    header_end = 33
    return png[:header_end] + text + png[header_end:]


def _as_jpeg(pixels: NDArray[Any]) -> bytes:
    return _encode(pixels, "jpeg", quality=90)


def _mosaic(tiles: Sequence[NDArray[Any]], first: int, height: int, width: int) -> NDArray[Any]:
    down, across = -(-height // tiles[0].shape[0]), -(-width // tiles[0].shape[1])
    rows = [
        np.hstack([tiles[(first + row * across + column) % len(tiles)] for column in range(across)])
        for row in range(down)
    ]
    return np.ascontiguousarray(np.vstack(rows)[:height, :width])


def _pixels(path: Path) -> NDArray[Any]:
    with Image.open(path) as image:
        return np.asarray(image)


def _encode(pixels: NDArray[Any], kind: str, **options: int) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return file.getvalue()


def _copy(contents: Sequence[bytes], folder: Path, count: int, suffix: str = ".png") -> None:
    """Copies, not links: 14 files would be read from the processor's cache, and real data is not."""
    folder.mkdir(parents=True)
    for number in range(count):
        (folder / f"{number:06d}{suffix}").write_bytes(contents[number % len(contents)])


def _link(paths: Sequence[Path], folder: Path, count: int) -> None:
    folder.mkdir(parents=True)
    sources = [str(path) for path in paths]
    for number in range(count):
        os.link(sources[number % len(sources)], f"{folder}/{number:06d}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pairs", type=Path, help="a folder with rgb/*.png and 16-bit depth/*.png")
    parser.add_argument("work", type=Path, help="where to build; takes up to 18 GB")
    parser.add_argument("--tiny", action="store_true", help="a few small files, to try the harness")
    arguments = parser.parse_args()
    start = time.perf_counter()
    build(arguments.pairs, arguments.work, TINY if arguments.tiny else FULL)
    print(f"{arguments.work} is ready after {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
