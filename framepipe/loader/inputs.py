"""Each source of a pipeline, with the streams that it serves."""

from bisect import bisect_right
from dataclasses import dataclass, field, replace
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from framepipe.catalog.catalog import ABSENT, Catalog
from framepipe.catalog.source import Media, Source
from framepipe.config.schema import Config
from framepipe.config.stream import Stream
from framepipe.decode.choose import check_choice
from framepipe.decode.protocol import Request
from framepipe.storage.encoded import Encoded


@dataclass(eq=False)
class Input:
    """Frames that are decoded once, for one stream or for several regions of one video."""

    source: Source
    frames: NDArray[np.int64]
    """Each catalog row's frame. A row that has none borrows a neighbour's, for its shape.

    The rows of a set that lacks the whole stream stay `ABSENT`.
    """
    decoder: str
    streams: dict[str, Stream]
    media: list[Media]
    """The kinds of file in the source."""
    frame_bytes: int = 0
    """The decoded size of the largest of the frames last seen, which is the guess for the next."""
    file_bytes: int = 0
    """About the mean size of their files."""
    stalls: int = 0
    """How often a loop has waited for its frames, after the first batch."""
    sets: "dict[str, Input]" = field(default_factory=dict)
    """In a mix, by name: each set's part of the source, which is read by that set's own keys."""
    set_first: list[int] = field(default_factory=list)
    """Part `i` holds files `set_first[i]` up to `set_first[i + 1]`."""

    def part_at(self, file: int) -> "Input":
        """Whose keys a file is read by."""
        return [*self.sets.values()][bisect_right(self.set_first, file) - 1] if self.sets else self

    @property
    def stream(self) -> Stream:
        """The one whose keys the decoders go by."""
        return next(iter(self.streams.values()))

    def request(self, frames: NDArray[np.int64], encoded: Encoded | None = None) -> Request:
        """For still files of one kind, or for frames of one clip."""
        source = self.source
        files, numbers = (each.tolist() for each in source.locate(frames))
        paths, media = [source.paths[file] for file in files], Media(source.media[files[0]])
        return Request(paths, numbers, media, self.stream, source.videos.get(files[0]), encoded)


def find_inputs(config: Config, catalog: Catalog) -> list[Input]:
    """Raises a `ConfigError` for a decoder that could never read its stream."""
    if catalog.sets:
        own = {name: find_inputs(each, catalog.sets[name]) for name, each in config.sets.items()}
        return [_mixed(name, stream, own, catalog) for name, stream in config.streams.items()]
    inputs: list[Input] = []
    for name, stream in config.streams.items():
        source, frames = catalog.sources[name], _filled(catalog.frames[name])
        decoder = stream.decoder or config.decoder
        kinds, examples = np.unique(source.media, return_index=True)
        media = [Media(kind) for kind in kinds.tolist()]
        for kind, example in zip(media, examples.tolist(), strict=True):
            check_choice(name, decoder, kind, source.paths[example])
        for other in inputs:
            same = other.source is source and other.decoder == decoder
            if same and media == [Media.VIDEO] and np.array_equal(other.frames, frames):
                other.streams[name] = stream
                break
        else:
            inputs.append(Input(source, frames, decoder, {name: stream}, media))
    return inputs


def _mixed(name: str, stream: Stream, own: dict[str, list[Input]], catalog: Catalog) -> Input:
    """One input for a stream of all sets, so that more sets take no more threads."""
    sets = {
        set_name: replace(each, streams={name: each.streams[name]})
        for set_name, inputs in own.items()
        for each in inputs
        if name in each.streams
    }
    frames, before = np.full(len(catalog), ABSENT, np.int64), 0
    for set_name, row in zip(own, catalog.set_first.tolist(), strict=False):
        if part := sets.get(set_name):
            frames[row : row + len(part.frames)] = part.frames + before
            before += part.source.first.item(-1)
    media = sorted({kind for part in sets.values() for kind in part.media})
    first = [0, *accumulate(len(part.source.paths) for part in sets.values())]
    return Input(catalog.sources[name], frames, "auto", {name: stream}, media, sets=sets, set_first=first)


def _filled(frames: NDArray[np.int64]) -> NDArray[np.int64]:
    present = frames != ABSENT
    if present.all():
        return frames
    return frames[np.maximum.accumulate(np.where(present, np.arange(len(frames)), present.argmax()))]
