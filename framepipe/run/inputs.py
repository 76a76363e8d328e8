"""The files and cameras that each sample is made from, named so that their place does not matter."""

import zlib

import numpy as np
from numpy.typing import ArrayLike, NDArray

from framepipe.catalog.catalog import ABSENT, Catalog
from framepipe.catalog.files.names import distinctive
from framepipe.catalog.source import Media
from framepipe.loader.pipeline import Pipeline
from framepipe.run.samples import RunSamples
from framepipe.run.stamps import Stamp, renewed, stamp_of, stamps_of, stamps_of_urls
from framepipe.schedule.hashing import mix

Signatures = dict[str, NDArray[np.uint64]]
"""A hash for each sample: of its `frames`, and of its `timestamp`, `intrinsics` and `pose`."""


class Inputs:
    """Numbers the files of all streams straight through."""

    def __init__(self, pipeline: Pipeline, samples: RunSamples) -> None:
        self.pipeline, self.samples = pipeline, samples
        catalog = pipeline.catalog
        self.paths: list[str] = []
        self.names: list[str] = []
        self.clips: set[str] = set()
        """The names of the videos and stacks."""
        files, frames, shares = [], [], []
        for stream, source in sorted(catalog.sources.items()):
            names = [f"{stream}: {name}" for name in distinctive(source.paths)]
            self.clips.update(names[file] for file in np.flatnonzero(source.media >= Media.STACK).tolist())
            present = catalog.frames[stream] != ABSENT
            file, number = source.locate(np.where(present, catalog.frames[stream], 0))
            hashes = np.array([zlib.crc32(name.encode(errors="surrogatepass")) for name in names])
            files.append(np.where(present, file + len(self.paths), ABSENT))
            frames.append(mix(hashes[file], number, present))
            shares.append(np.bincount(file, minlength=len(names)).clip(1) / np.diff(source.first).clip(1))
            self.paths += source.paths
            self.names += names
        self._rows = samples.sources()
        self._files, self._shares = np.stack(files, axis=1), np.concatenate(shares)
        by_row = {"frames": mix(*frames), **_camera_hashes(catalog)}
        self.signatures: Signatures = {name: mix(*row[self._rows].T) for name, row in by_row.items()}
        self._url_stamps = stamps_of_urls(self.paths)
        self.stamped = np.zeros(len(self.paths), np.bool_)
        """The files whose stamps every output's record has."""

    def files_of(self, samples: ArrayLike) -> list[int]:
        files = np.unique(self._files[self._rows[np.asarray(samples)]])
        listed: list[int] = files[files != ABSENT].tolist()
        return listed

    def samples_of(self, files: list[int]) -> NDArray[np.bool_]:
        """Which samples are made from any of these files."""
        return np.asarray(np.isin(self._files, files)[self._rows].any(axis=(1, 2)))

    def stamp(self, file: int) -> Stamp:
        return self._url_stamps.get(self.paths[file]) or stamp_of(self.paths[file], self._shares.item(file))

    def renewed(self, stamp: Stamp, file: int) -> Stamp | None:
        return stamp if self._url_stamps.get(self.paths[file]) == stamp else renewed(stamp, self.paths[file])

    def stamps(self, files: list[int]) -> list[Stamp]:
        local = [file for file in files if self.paths[file] not in self._url_stamps]
        made = iter(stamps_of([self.paths[file] for file in local], self._shares[local].tolist()))
        return [self._url_stamps.get(self.paths[file]) or next(made) for file in files]

    def unstamped(self, samples: NDArray[np.int64]) -> tuple[list[int], list[int]]:
        """These samples' files that have no stamp yet, in order of use; and each one's first sample."""
        used = self._files[self._rows[samples]]
        files, firsts = np.unique(used, return_index=True)
        firsts = np.sort(firsts[(files != ABSENT) & ~self.stamped[files]])
        return used.ravel()[firsts].tolist(), samples[np.unravel_index(firsts, used.shape)[0]].tolist()


def _camera_hashes(catalog: Catalog) -> Signatures:
    rows, none = len(catalog), np.zeros((len(catalog), 1))
    intrinsics = (
        none if catalog.intrinsics is None else catalog.intrinsics[catalog.sequences(np.arange(rows))]
    )
    values = {
        "timestamp": np.nan_to_num(catalog.timestamps),
        "intrinsics": intrinsics,
        "pose": none if catalog.poses is None else catalog.poses,
    }
    # Rounded, because another machine's sines may differ in their last bits.
    return {
        name: mix(*(each.reshape(rows, -1).astype(np.float64).round(4) + 0).view(np.uint64).T)
        for name, each in values.items()
    }
