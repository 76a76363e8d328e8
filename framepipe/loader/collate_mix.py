"""A batch from several sets: each is converted by its own keys, then given the fields that it lacks."""

from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from framepipe.batch import Batch
from framepipe.catalog.catalog import Catalog
from framepipe.catalog.source import span_of
from framepipe.config.schema import Config
from framepipe.config.stream import Stream
from framepipe.loader.collate import Collator
from framepipe.loader.samples import Samples
from framepipe.loader.stats import Stats

_USUAL_DTYPES = {"image": "uint8", "depth": "float32", "flow": "float32", "mask": "uint8"}
_CHANNELS = {"image": 3, "depth": 1, "flow": 2, "mask": 1}


class MixCollator(Collator):
    """Every batch has the same fields, whichever sets it holds."""

    def __init__(
        self, config: Config, catalog: Catalog, device: torch.device, threads: int, stats: Stats
    ) -> None:
        super().__init__(config, catalog, device, threads, stats)
        assert catalog.sets
        self._streams = config.streams
        self._sets = [
            (
                name,
                Collator(
                    own.model_copy(update={"transforms": ()}), catalog.sets[name], device, threads, stats
                ),
            )
            for name, own in config.sets.items()
        ]
        sets = catalog.sets.values()
        self._cameras = {name for each in sets for name in each.lenses or ()}
        self._cameras |= {"pose" for each in sets if each.poses is not None}
        self._cameras |= {"intrinsics" for each in sets if each.intrinsics is not None}
        self._some_uncalibrated = len({each.intrinsics is None for each in sets}) > 1

    def _parts(self, samples: Samples) -> list[Batch]:
        """At least one for each run of samples from one set."""
        parts, first, length, stop = [], self._catalog.set_first, samples.rows.shape[1], 0
        for number, run in groupby(span_of(first, samples.rows[:, 0]).tolist()):
            name, collator = self._sets[number]
            start, stop = stop, stop + len([*run])
            frames = {
                stream: (kept, places[start * length : stop * length])
                for stream, (kept, places) in samples.frames.items()
                if stream in collator._finishers
            }
            own = samples.cut(slice(start, stop), frames)
            own.rows = own.rows - first.item(number)
            for part in collator._parts(own):
                part.source = [name] * len(part.file)
                parts.append(part)
        for name, stream in self._streams.items():
            self._add_stream(parts, name, stream)
        for part in parts if self._cameras else ():
            self._add_cameras(part)
        return parts

    def _add_stream(self, parts: list[Batch], name: str, stream: Stream) -> None:
        """Zeros, all invalid, shaped as the stream is beside other images of that size."""
        lacking = [
            part for part in parts if (part.depth if name == "depth" else part.extra.get(name)) is None
        ]
        for part in lacking if name != "img" else ():
            *frames, _, height, width = part.img.shape
            dtype = getattr(torch, stream.dtype or _USUAL_DTYPES[stream.kind])
            for other in parts:
                if other not in lacking and other.img.shape[-2:] == part.img.shape[-2:]:
                    (height, width), dtype = other[name].shape[-2:], other[name].dtype
            values = part.img.new_zeros((*frames, _CHANNELS[stream.kind], height, width), dtype=dtype)
            valid = part.img.new_zeros((*frames, 1, height, width), dtype=torch.bool)
            if name == "depth":
                part.depth, part.valid = values, valid
            else:
                part.extra |= {name: values, f"{name}_valid": valid}

    def _add_cameras(self, part: Batch) -> None:
        """What changes nothing: a pinhole, no motion, and a depth camera that is the image's own."""
        frames, (height, width), cameras = part.img.shape[:-3], part.img.shape[-2:], self._cameras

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
