"""Running those of torchvision's transforms that none of ours equals, a sample at a time."""

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from framepipe.batch import Batch
from framepipe.config.stream import Kind
from framepipe.config.torchvision_transforms import effect
from framepipe.convert.walk import as_bits
from framepipe.errors import ConfigError
from framepipe.transforms.join import first_file, split

_INSIDE = -1000.5
"""No one's `fill`, so a pixel that still has this value was made from the picture alone."""

_seeding = threading.Lock()  # torchvision draws from torch's global generators


class TorchvisionStep:
    def __init__(self, transform: Any, kinds: Mapping[str, Kind], number: int) -> None:
        self._transform, self._kinds, self.number = transform, kinds, number
        self._name, self._moves = type(transform).__name__, effect(transform) == "geometry"

    def apply(self, batch: Batch, draws: NDArray[np.float64]) -> list[Batch]:
        """The batch, or one for each sample if they come out in different sizes."""
        fields, device = batch.pixel_fields(), batch.img.device
        if self._moves:
            self._check_all_can_follow(batch, fields)
        places = _places(batch.img) if self._moves else None
        with _seeding, torch.random.fork_rng([device] if device.type == "cuda" else []):
            samples = [
                self._sample(fields, sample, seed, places)
                for sample, seed in enumerate((draws[0] * 2**53).astype(np.int64).tolist())
            ]
        together = len({tuple(each.shape for each in sample.values()) for sample in samples}) == 1
        parts, groups = ([batch], [samples]) if together else (split(batch), [[each] for each in samples])
        for part, group in zip(parts, groups, strict=True):
            for name in group[0]:
                part[name] = torch.stack([sample[name] for sample in group])
        return parts

    def _sample(
        self, fields: dict[str, Tensor], sample: int, seed: int, places: Tensor | None
    ) -> dict[str, Tensor]:
        images = [name for name in fields if self._kinds.get(name) == "image"]
        results = {name: self._run(fields[name][sample], seed) for name in images}
        if places is None:
            return results
        # A picture of the pixels' own places goes through the same draw, and tells where each came from.
        moved, (height, width) = self._run(places, seed), places.shape[1:]
        rows, columns = moved[:2].round().long()
        rows, columns = rows.clamp(0, height - 1), columns.clamp(0, width - 1)
        outside = (moved[2] - _INSIDE).abs() > 0.05
        for name, frames in fields.items():
            if name not in images:
                taken = as_bits(frames[sample])[..., rows, columns]
                results[name] = taken.masked_fill_(outside, 0).view(frames.dtype)
        return results

    def _run(self, frames: Tensor, seed: int) -> Tensor:
        from torchvision.tv_tensors import Image

        torch.default_generator.manual_seed(seed)
        if frames.is_cuda:
            torch.cuda.default_generators[frames.device.index].manual_seed(seed)
        # torchvision makes its grids in the frames' type, and 16 bits cannot tell pixels apart.
        narrow = self._moves and frames.dtype in (torch.float16, torch.bfloat16)
        try:
            with torch.autocast(frames.device.type, enabled=False):
                given = Image(frames.float() if narrow else frames)
                result: Tensor = self._transform(given).as_subclass(Tensor)
        except torch.cuda.OutOfMemoryError:
            raise
        except (RuntimeError, TypeError, ValueError) as error:
            raise ConfigError(
                f"torchvision's {self._name} failed on {frames.dtype} frames of {list(frames.shape)} "
                f"on {frames.device}: {error}"
            ) from error
        return result.to(frames.dtype) if narrow else result

    def _check_all_can_follow(self, batch: Batch, fields: dict[str, Tensor]) -> None:
        stuck = [name for name in ("intrinsics", "pose", "depth_intrinsics") if batch[name] is not None]
        stuck += [name for name in fields if self._kinds.get(name) == "flow"]
        if stuck:
            raise ConfigError(
                f"{self._transform!r} moves pixels in a way that {' and '.join(stuck)} cannot follow.",
                "Use resize, fit, pad, or the crops and flips, which bring them along.",
                f"Or drop them before it: lambda batch: {dict.fromkeys(stuck)}",
            )
        for name, frames in fields.items():
            if frames.shape[-2:] != batch.img.shape[-2:]:
                raise ConfigError(
                    f"torchvision's {self._name} needs streams of one size, but for '{first_file(batch)}' "
                    f"img is {list(batch.img.shape[-2:])} and {name} is {list(frames.shape[-2:])}.",
                    "Put {'resize': 'img'} before it.",
                )


def _places(img: Tensor) -> Tensor:
    """`[3,H,W]`: each pixel's row, its column, and `_INSIDE`."""
    sides = (torch.arange(side, dtype=torch.float32, device=img.device) for side in img.shape[-2:])
    rows, columns = torch.meshgrid(*sides, indexing="ij")
    return torch.stack([rows, columns, torch.full_like(rows, _INSIDE)])
