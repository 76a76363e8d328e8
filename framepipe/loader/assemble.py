"""Decoded frames into a `Batch`, on the consumer's thread and stream, without waiting for the GPU."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from framepipe.batch import Batch
from framepipe.catalog.catalog import ABSENT, Catalog
from framepipe.config.schema import Config
from framepipe.convert.finish import Finisher
from framepipe.convert.lookup import Finished
from framepipe.convert.spread import Spread
from framepipe.decode.block import Block, Frame
from framepipe.device.transfer import upload
from framepipe.errors import DecodeError
from framepipe.loader.gather import gather, joined
from framepipe.loader.stats import Stats
from framepipe.loader.workers import Workers
from framepipe.transforms.chain import Transforms


@dataclass
class Samples:
    """Some samples, and their decoded frames."""

    index: NDArray[np.int64]
    positions: NDArray[np.int64]
    repeated: NDArray[np.bool_]
    rows: NDArray[np.int64]
    """`[B,T]` rows of the catalog."""
    padded: NDArray[np.bool_]
    frames: dict[str, list[Frame]]
    """By stream, a frame for each of `rows`."""

    def select(self, chosen: list[int]) -> "Samples":
        length = self.rows.shape[1]
        uses = [sample * length + step for sample in chosen for step in range(length)]
        frames = {name: [frames[use] for use in uses] for name, frames in self.frames.items()}
        index, positions, repeated = self.index[chosen], self.positions[chosen], self.repeated[chosen]
        return Samples(index, positions, repeated, self.rows[chosen], self.padded[chosen], frames)


class Assembler:
    def __init__(
        self, config: Config, catalog: Catalog, device: torch.device, threads: int, stats: Stats
    ) -> None:
        self._catalog, self._device, self._stats = catalog, device, stats
        self._threads = threads
        self._windowed = config.window is not None
        self._finishers = {name: Finisher(stream, device) for name, stream in config.streams.items()}
        self._with_gaps = {name for name, frames in catalog.frames.items() if (frames == ABSENT).any()}
        self._transforms = Transforms(config, device)

    def __call__(self, samples: Samples, epoch: int, workers: Workers) -> Batch:
        started = time.perf_counter()
        parts = self._parts(samples, workers)
        converted = time.perf_counter()
        batch = self._transforms(parts, epoch, samples.positions)
        self._stats.spend("assemble", converted - started)
        self._stats.spend("transform", time.perf_counter() - converted)
        return batch

    def _parts(self, samples: Samples, workers: Workers) -> list[Batch]:
        """One batch, or one for each sample if their sizes differ: a transform may yet make them equal."""
        finished: dict[str, list[Finished]] = {}
        spread = Spread()
        for name, frames in samples.frames.items():
            groups = gather(frames)
            if len({alike[0].pixels.shape[2:] for alike in groups}) > 1:
                if len(samples.index) == 1:
                    raise self._window_of_mixed_sizes(name, samples)
                return [
                    part
                    for i in range(len(samples.index))
                    for part in self._parts(samples.select([i]), workers)
                ]
            finished[name] = [self._finish(self._finishers[name], alike, spread) for alike in groups]
        spread.fill(self._threads, workers.share)
        fields = {name: self._field(name, parts, samples.rows) for name, parts in finished.items()}
        return [self._batch(samples, fields)]

    def _finish(self, finisher: Finisher, blocks: list[Block], spread: Spread) -> Finished:
        if self._device.type == "cpu":
            return spread.add(finisher, blocks)
        return finisher(joined(blocks, self._device))

    def _field(self, name: str, finished: list[Finished], rows: NDArray[np.int64]) -> Finished:
        values, valid = finished[0]
        if len(finished) > 1:
            values = torch.cat([values for values, _ in finished])
            valid = (
                None if valid is None else torch.cat([valid for _, valid in finished if valid is not None])
            )
        if valid is None and name != "img":  # a second camera's, in which padding will show
            valid = torch.ones_like(values[:, :1], dtype=torch.bool)
        if name in self._with_gaps:
            for use in np.flatnonzero(self._catalog.frames[name][rows.ravel()] == ABSENT).tolist():
                values[use].zero_()
                if valid is not None:
                    valid[use].zero_()
        if self._windowed:
            return values.unflatten(0, rows.shape), None if valid is None else valid.unflatten(0, rows.shape)
        return values, valid

    def _batch(self, samples: Samples, fields: dict[str, Finished]) -> Batch:
        catalog = self._catalog
        rows = samples.rows if self._windowed else samples.rows[:, 0]
        files: list[Any] = catalog.sources["img"].names(catalog.frames["img"][rows.ravel()])
        if self._windowed:
            files = [files[at : at + rows.shape[1]] for at in range(0, len(files), rows.shape[1])]
        img, _ = fields.pop("img")
        depth, valid = fields.pop("depth", (None, None))
        extra = {name: values for name, (values, _) in fields.items()}
        extra |= {f"{name}_valid": valid for name, (_, valid) in fields.items() if valid is not None}
        batch = Batch(
            img=img,
            depth=depth,
            file=files,
            valid=valid,
            index=torch.from_numpy(samples.index.astype(np.int64)),
            timestamp=torch.from_numpy(catalog.timestamps[rows]),
            repeated=torch.from_numpy(samples.repeated.copy()),
            sequence=[catalog.sequence_names[i] for i in catalog.sequences(samples.rows[:, 0]).tolist()],
            extra=extra,
        )
        if self._windowed:
            batch.padded = self._upload(samples.padded)
        if catalog.intrinsics is not None:
            batch.intrinsics = self._upload(catalog.intrinsics[catalog.sequences(rows)])
        if catalog.poses is not None and catalog.pose_valid is not None:
            batch.pose, batch.pose_valid = (
                self._upload(catalog.poses[rows]),
                self._upload(catalog.pose_valid[rows]),
            )
        return batch

    def _upload(self, array: NDArray[Any]) -> Tensor:
        return upload(torch.from_numpy(np.ascontiguousarray(array)), self._device)

    def _window_of_mixed_sizes(self, name: str, sample: Samples) -> DecodeError:
        files = self._catalog.sources[name].names(self._catalog.frames[name][sample.rows[0]])
        sizes = (frame.block.pixels.shape for frame in sample.frames[name])
        found = {f"{size[3]}x{size[2]}": file for size, file in zip(sizes, files, strict=True)}
        listed = ", ".join(f"{file} is {size}" for size, file in found.items())
        return DecodeError(
            f"The frames of one window differ in size: {listed}.",
            "Give each size a sequence of its own, with a list or a glob as root.",
        )
