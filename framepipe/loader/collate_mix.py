"""A batch from several sets: each is converted by its own keys, then given the fields that it lacks."""

from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from framepipe.batch import Batch
from framepipe.catalog.cameras.lenses import Fields
from framepipe.catalog.catalog import Catalog
from framepipe.catalog.source import span_of
from framepipe.config.mix import DEFAULT_DTYPES
from framepipe.config.schema import Config
from framepipe.config.stream import Stream
from framepipe.convert.finish import Finisher, Part
from framepipe.loader.collate import Collator
from framepipe.loader.samples import Samples
from framepipe.loader.stats import Stats

_USUAL_DTYPES = DEFAULT_DTYPES | {"mask": "uint8"}
_CHANNELS = {"image": 3, "depth": 1, "flow": 2, "mask": 1}


class _Turn(NamedTuple):
    """Neighbouring samples of a batch that are of one set."""

    set: int
    start: int
    stop: int


class MixCollator(Collator):
    """Every batch has the same fields, whichever sets it holds."""

    def __init__(
        self, config: Config, catalog: Catalog, device: torch.device, threads: int, stats: Stats
    ) -> None:
        super().__init__(config, catalog, device, threads, stats)
        assert catalog.sets
        self._streams = config.streams
        self._names = list(config.sets)
        self._sets = [
            Collator(own.model_copy(update={"transforms": ()}), catalog.sets[name], device, threads, stats)
            for name, own in config.sets.items()
        ]
        self.cameras = {name for each in self._sets for name in each.cameras}
        self._some_uncalibrated = len({"intrinsics" in each.cameras for each in self._sets}) > 1
        fields = [(each.finishers.keys(), each.kinds, each.cameras) for each in self._sets]
        self._alike = all(each == fields[0] for each in fields) and not any(each.hdr for each in self._sets)
        self._alike &= all(each.measures == "z" for own in config.mix for each in own.streams.values())
        """Whether frames of one size can go straight into one batch, which spares a part for each set."""
        self.kinds, self.hdr = self._sets[0].kinds, {}
        by_keys: dict[Stream, Finisher] = {}
        for own, collator in zip(config.mix, self._sets, strict=True):
            for name, stream in own.streams.items():
                keys = stream.model_copy(update={"path": "."})
                collator.finishers[name] = by_keys.setdefault(keys, collator.finishers[name])

    def parts(self, samples: Samples) -> list[Batch]:
        turns = self._turns(samples.rows[:, 0])
        whole = self._as_one(samples, turns) if self._alike else None
        return self._set_by_set(samples, turns) if whole is None else [whole]

    def _turns(self, rows: NDArray[np.int64]) -> list[_Turn]:
        turns, stop = [], 0
        for number, run in groupby(span_of(self.catalog.set_first, rows).tolist()):
            turns.append(_Turn(number, stop, stop := stop + len([*run])))
        return turns

    def _as_one(self, samples: Samples, turns: list[_Turn]) -> Batch | None:
        """None if the sizes differ. Neighbouring sets with the same keys are converted in one go."""
        length = samples.rows.shape[1]
        found: dict[str, list[Part]] = {name: [] for name in samples.frames}
        for name, (frames, places) in samples.frames.items():
            finishers = {turn: self._sets[turn.set].finishers[name] for turn in turns}
            for finisher, alike in groupby(turns, finishers.__getitem__):
                same = list(alike)
                forms = frames.runs_by_form(places[same[0].start * length : same[-1].stop * length])
                found[name] += [(finisher, runs) for runs in forms]
            if len({runs[0][0].form[0] for _, runs in found[name]}) > 1:
                return None
        fields = {name: self._field(name, parts, samples.rows) for name, parts in found.items()}
        batch = self._batch(samples, fields)
        batch.source = [self._names[turn.set] for turn in turns for _ in range(turn.start, turn.stop)]
        return batch

    def _cameras_at(self, rows: NDArray[np.int64], sizes: dict[str, tuple[int, int]]) -> Fields:
        own = [
            self._sets[number].catalog.cameras_at(rows[start:stop] - self.catalog.set_first[number], sizes)
            for number, start, stop in self._turns(rows[:, 0] if self._windowed else rows)
        ]
        return {name: np.concatenate([each[name] for each in own]) for name in own[0]}

    def _set_by_set(self, samples: Samples, turns: list[_Turn]) -> list[Batch]:
        parts, first, length = [], self.catalog.set_first, samples.rows.shape[1]
        for number, start, stop in turns:
            name, collator = self._names[number], self._sets[number]
            frames = {
                stream: (kept, places[start * length : stop * length])
                for stream, (kept, places) in samples.frames.items()
                if stream in collator.finishers
            }
            own = samples.cut(slice(start, stop), frames)
            own.rows = own.rows - first.item(number)
            for part in collator.parts(own):
                part.source = [name] * len(part.file)
                parts.append(part)
        for name, stream in self._streams.items():
            self._add_stream(parts, name, stream)
        for part in parts if self.cameras else ():
            self._add_cameras(part)
        return parts

    def _add_stream(self, parts: list[Batch], name: str, stream: Stream) -> None:
        """Zeros, all invalid, shaped as the stream is beside other images of that size."""
        own = [part[name] if name in ("img", "depth") else part.extra.get(name) for part in parts]
        beside = {
            part.img.shape[-2:]: each for part, each in zip(parts, own, strict=True) if each is not None
        }
        for part in [part for part, each in zip(parts, own, strict=True) if each is None]:
            *frames, _, height, width = part.img.shape
            dtype = getattr(torch, stream.dtype or _USUAL_DTYPES[stream.kind])
            if (other := beside.get(part.img.shape[-2:])) is not None:
                (height, width), dtype = other.shape[-2:], other.dtype
            values = part.img.new_zeros((*frames, _CHANNELS[stream.kind], height, width), dtype=dtype)
            valid = part.img.new_zeros((*frames, 1, height, width), dtype=torch.bool)
            if name == "depth":
                part.depth, part.valid = values, valid
            else:
                part.extra |= {name: values, f"{name}_valid": valid}

    def _add_cameras(self, part: Batch) -> None:
        """What changes nothing: a pinhole, no motion, and a depth camera that is the image's own."""
        frames, (height, width), cameras = part.img.shape[:-3], part.img.shape[-2:], self.cameras

        def each(values: Any) -> Tensor:
            dtype = np.bool_ if isinstance(values, bool) else np.float32
            return self._upload(np.full((*frames, *np.shape(values)), values, dtype))

        if self._some_uncalibrated:
            part.intrinsics_valid = each(part.intrinsics is not None)
        if "intrinsics" in cameras and part.intrinsics is None:
            part.intrinsics = each([[width, 0, (width - 1) / 2], [0, width, (height - 1) / 2], [0, 0, 1]])
        if "pose" in cameras and part.pose is None:
            part.pose, part.pose_valid = each(np.eye(4)), each(False)
        if "distortion" in cameras and part.distortion is None:
            part.distortion = each(np.zeros(8))
        if "is_fisheye" in cameras and part.is_fisheye is None:
            part.is_fisheye = each(False)
        if "depth_to_img" in cameras and part.depth_to_img is None:
            part.depth_to_img = each(np.eye(4))
        shares_lens = part.depth_intrinsics is None and part.distortion is not None
        if (
            part.depth_distortion is None
            and "depth_intrinsics" in cameras
            and {"distortion", "depth_distortion"} & cameras
        ):
            part.depth_distortion = part.distortion if shares_lens else each(np.zeros(8))
        if "depth_intrinsics" in cameras and part.depth_intrinsics is None:
            assert part.depth is not None and part.intrinsics is not None
            x, y = part.depth.shape[-1] / width, part.depth.shape[-2] / height
            scale = each([[x], [y], [1]])
            shift = each([[0, 0, (x - 1) / 2], [0, 0, (y - 1) / 2], [0, 0, 0]])
            part.depth_intrinsics = part.intrinsics * scale + shift
