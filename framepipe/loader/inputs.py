"""Each source of a pipeline, with the streams that it serves."""

from dataclasses import dataclass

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
    """Each catalog row's frame. A row that has none borrows a neighbour's, for its shape."""
    decoder: str
    streams: dict[str, Stream]
    media: list[Media]
    """The kinds of file in the source."""
    frame_bytes: int = 0
    """The decoded size of the largest of the frames last seen, which is the guess for the next."""
    file_bytes: int = 0
    """About the mean size of their files."""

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


def _filled(frames: NDArray[np.int64]) -> NDArray[np.int64]:
    present = frames != ABSENT
    if present.all():
        return frames
    return frames[np.maximum.accumulate(np.where(present, np.arange(len(frames)), present.argmax()))]
