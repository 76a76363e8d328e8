"""Decoded frames into a `Batch`, on the consumer's thread and stream, without waiting for the GPU."""

import time
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from framepipe.batch import Batch
from framepipe.catalog.cameras.lenses import Fields
from framepipe.catalog.catalog import ABSENT, Catalog
from framepipe.config.schema import Config
from framepipe.convert.finish import Finisher, Part, finish
from framepipe.convert.lookup import Finished
from framepipe.device.driver import stream_handle
from framepipe.device.transfer import hand_over, upload
from framepipe.errors import DecodeError
from framepipe.loader.cameras import CameraUploader
from framepipe.loader.samples import Samples
from framepipe.loader.stats import Stats
from framepipe.transforms.chain import Transforms
from framepipe.transforms.ray_depth import RaysToZ, before_conversion


class Collator:
    def __init__(
        self, config: Config, catalog: Catalog, device: torch.device, threads: int, stats: Stats
    ) -> None:
        self.catalog, self._device, self._stats = catalog, device, stats
        self._on_gpu = device.type == "cuda"
        self._windowed = config.sample_frames is not None
        self.finishers = {
            name: Finisher(before_conversion(stream), device, threads)
            for name, stream in config.streams.items()
        }
        self._with_gaps = {name for name, frames in catalog.frames.items() if (frames == ABSENT).any()}
        known = {"intrinsics": catalog.intrinsics, "pose": catalog.poses, **(catalog.lenses or {})}
        self.cameras = {name for name, values in known.items() if values is not None}
        """What the catalog knows of them."""
        self._upload_cameras = CameraUploader(config, device)
        self._rays_to_z = RaysToZ(config)
        self.kinds = {name: each.kind for name, each in (catalog.meanings or {}).items() if each.kind}
        videos = {} if config.img.tone_map else catalog.sources["img"].videos
        self.hdr = {file: index.hdr for file, index in videos.items() if index.hdr}
        self._transforms = Transforms(config, device)

    def __call__(self, samples: Samples, epoch: int, reached: int) -> Batch:
        started = time.perf_counter()
        parts = self.parts(samples)
        converted = time.perf_counter()
        batch = self._transforms(parts, epoch, samples.positions, reached)
        self._stats.delivered(len(samples.index), converted - started, time.perf_counter() - converted)
        return batch

    def parts(self, samples: Samples) -> list[Batch]:
        """One batch, or one for each sample if their sizes differ: a transform may yet make them equal."""
        fields: dict[str, Finished] = {}
        for name, (frames, places) in samples.frames.items():
            forms = frames.runs_by_form(places)
            if len(forms) > 1 and len({runs[0][0].form[0] for runs in forms}) > 1:
                if len(samples.index) == 1:
                    raise self._window_of_mixed_sizes(name, samples)
                return [part for i in range(len(samples.index)) for part in self.parts(samples.select([i]))]
            fields[name] = self._field(name, [(self.finishers[name], runs) for runs in forms], samples.rows)
        return [self._batch(samples, fields)]

    def _field(self, name: str, parts: list[Part], rows: NDArray[np.int64]) -> Finished:
        if self._on_gpu:
            _take_over(parts, stream_handle(self._device))
        values, valid = finish(parts)
        if valid is None and name != "img":  # a second camera's, in which padding will show
            valid = torch.ones_like(values[:, :1], dtype=torch.bool)
        if name in self._with_gaps:
            for use in np.flatnonzero(self.catalog.frames[name][rows.ravel()] == ABSENT).tolist():
                values[use].zero_()
                if valid is not None:
                    valid[use].zero_()
        if self._windowed:
            return values.unflatten(0, rows.shape), None if valid is None else valid.unflatten(0, rows.shape)
        return values, valid

    def _batch(self, samples: Samples, fields: dict[str, Finished]) -> Batch:
        catalog = self.catalog
        img, _ = fields.pop("img")
        depth, valid = fields.pop("depth", (None, None))
        extra: dict[str, Any] = {}
        if fields:
            extra |= {name: values for name, (values, _) in fields.items()}
            extra |= {f"{name}_valid": valid for name, (_, valid) in fields.items() if valid is not None}
        own = samples.index, samples.timestamps, samples.repeated
        index, timestamp, repeated = [torch.from_numpy(each.copy()) for each in own]
        batch = Batch(
            img, depth, samples.files, valid, index, timestamp, repeated, samples.sequences, extra=extra
        )
        if self.kinds:
            batch.depth_kinds = self.kinds
        if self.hdr:
            files, _ = catalog.sources["img"].locate(catalog.frames["img"][samples.rows[:, 0]])
            batch.hdr = [self.hdr.get(file) for file in files.tolist()]
        if self._windowed:
            batch.padded = self._upload(samples.padded)
        rows = samples.rows if self._windowed else samples.rows[:, 0]
        if catalog.labels:
            batch.labels = {
                name: column[rows].tolist() if column.dtype == object else self._upload(column[rows])
                for name, column in catalog.labels.items()
            }
        if not self.cameras:
            return batch
        shown = (("img", img), ("depth", depth))
        sizes = {name: (frames.shape[-1], frames.shape[-2]) for name, frames in shown if frames is not None}
        for name, values in self._upload_cameras(self._cameras_at(rows, sizes)).items():
            setattr(batch, name, values)
        self._rays_to_z(batch)
        return batch

    def _cameras_at(self, rows: NDArray[np.int64], sizes: dict[str, tuple[int, int]]) -> Fields:
        return self.catalog.cameras_at(rows, sizes)

    def _upload(self, array: NDArray[Any]) -> Tensor:
        return upload(torch.from_numpy(np.ascontiguousarray(array)), self._device)

    def _window_of_mixed_sizes(self, name: str, sample: Samples) -> DecodeError:
        files = self.catalog.sources[name].names(self.catalog.frames[name][sample.rows[0]])
        sizes = (sample.frames[name][0].blocks[place].pixels.shape for place in sample.frames[name][1])
        found = {f"{size[3]}x{size[2]}": file for size, file in zip(sizes, files, strict=True)}
        listed = ", ".join(f"{file} is {size}" for size, file in found.items())
        return DecodeError(
            f"The frames of one window differ in size: {listed}.",
            "Give each size a sequence of its own, with a list or a glob as root.",
        )


def _take_over(parts: list[Part], stream: int) -> None:
    for _, runs in parts:
        for block, _, _ in runs:
            if block.handed_to != stream:
                block.handed_to = stream
                hand_over(block.pixels)
                if block.value_range is not None:
                    hand_over(block.value_range)
