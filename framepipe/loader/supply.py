"""Each source of a pipeline, with the streams that it serves and what has been learnt about it."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from framepipe.catalog.catalog import ABSENT, Catalog
from framepipe.catalog.source import Media, Source
from framepipe.config.schema import Config
from framepipe.config.stream import Stream
from framepipe.decode.choose import check_choice
from framepipe.loader.shelf import Shelf


@dataclass(eq=False)
class Supply:
    """Frames that are decoded once, for one stream or for several regions of one video."""

    source: Source
    frames: NDArray[np.int64]
    """Each catalog row's frame. A row that has none borrows a neighbour's, for its shape."""
    decoder: str
    streams: dict[str, Stream]
    media: list[Media]
    """The kinds of file in the source."""
    frame_bytes: int = 0
    """The largest decoded frame so far."""
    cached: set[int] = field(default_factory=set)
    """The frames that the cache has put on `shelf`."""
    shelf: Shelf = field(default_factory=Shelf)

    def forget_cached(self) -> None:
        self.cached, self.shelf = set(), Shelf()


def find_supplies(config: Config, catalog: Catalog) -> list[Supply]:
    """Raises a `ConfigError` for a decoder that could never read its stream."""
    supplies: list[Supply] = []
    for name, stream in config.streams.items():
        source, frames = catalog.sources[name], _filled(catalog.frames[name])
        decoder = stream.decoder or config.decoder
        kinds, examples = np.unique(source.media, return_index=True)
        media = [Media(kind) for kind in kinds.tolist()]
        for kind, example in zip(media, examples.tolist(), strict=True):
            check_choice(name, decoder, kind, source.paths[example])
        for supply in supplies:
            same = supply.source is source and supply.decoder == decoder
            if same and media == [Media.VIDEO] and np.array_equal(supply.frames, frames):
                supply.streams[name] = stream
                break
        else:
            supplies.append(Supply(source, frames, decoder, {name: stream}, media))
    return supplies


def _filled(frames: NDArray[np.int64]) -> NDArray[np.int64]:
    present = frames != ABSENT
    if present.all():
        return frames
    return frames[np.maximum.accumulate(np.where(present, np.arange(len(frames)), present.argmax()))]
