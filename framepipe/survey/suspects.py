"""The frames most worth decoding, told from the two ends of each file and from each video's index."""

import os

import numpy as np
from numpy.typing import NDArray

from framepipe import storage
from framepipe.catalog.files.further_frames import has_further_frames
from framepipe.catalog.source import Media, Source
from framepipe.catalog.video.index import VideoIndex
from framepipe.decode.stills.png_file import SIGNATURE

_PNG_HEADER = slice(16, 26)  # width, height, bits and colour type
_EXTREMES = 4
_ENDS = {Media.PNG: (SIGNATURE, b"IEND\xaeB`\x82"), Media.JPEG: (b"\xff\xd8", b"\xff\xd9")}


def suspects(source: Source, frames: NDArray[np.int64]) -> list[int]:
    """Of these frames: the first with each header, each clip's ends, and those that seem damaged or animated.

    Only a decoder's verdict makes one a fault: a sound JPEG may well have bytes after its end.
    """
    found: list[int] = []
    headers: dict[bytes, int] = {}
    sizes: list[tuple[int, int]] = []
    frames = np.unique(frames[frames >= 0])
    files, starts = np.unique(source.locate(frames)[0], return_index=True)
    for file, own in zip(files.tolist(), np.split(frames, starts)[1:], strict=True):
        media = Media(source.media[file])
        if media >= Media.STACK:
            found += own[[0, -1]].tolist()
            if file in source.videos:
                found += np.intersect1d(own, source.first[file] + _damaged(source.videos[file])).tolist()
        elif (plain := _header_and_size(source.paths[file], media)) is None:
            found.append(int(own[0]))
        else:
            headers.setdefault(plain[0], int(own[0]))
            if media in (Media.PICTURE, Media.ARRAY):
                sizes.append((plain[1], int(own[0])))
    # Other formats keep their bits anywhere, but a file with fewer or more is among the smallest or largest.
    sizes.sort()
    return [*headers.values(), *(frame for _, frame in sizes[:_EXTREMES] + sizes[-_EXTREMES:]), *found]


def _damaged(video: VideoIndex) -> NDArray[np.int64]:
    return np.flatnonzero(video.packets["damaged"][video.packet_of])


def _header_and_size(path: str, media: Media) -> tuple[bytes, int] | None:
    """None unless the file seems whole, and one frame."""
    first, last = _ENDS.get(media, (b"", b""))
    try:
        with storage.open_file(path) as file:
            head = file.read(_PNG_HEADER.stop)
            size = file.seek(-len(last), os.SEEK_END)
            if not head or not head.startswith(first) or file.read() != last or has_further_frames(file):
                return None
    except OSError:
        return None
    return head[_PNG_HEADER] if media == Media.PNG else bytes([media]), size
