"""A batch's cameras onto the device, in few calls: each costs more than the bytes that it moves."""

from itertools import takewhile

import numpy as np
import torch
from torch import Tensor

from framepipe.catalog.cameras.lenses import Fields
from framepipe.config.schema import Config
from framepipe.device.driver import stream_handle
from framepipe.device.transfer import host_empty, upload

_USED_UP_BY = {
    "undistort": ("distortion", "is_fisheye"),
    "register": ("depth_intrinsics", "depth_distortion", "depth_to_img"),
}


class CameraUploader:
    """Cameras that stay the same from batch to batch stay on the device."""

    def __init__(self, config: Config, device: torch.device) -> None:
        self._device = device
        built_in = takewhile(lambda step: not callable(step), config.transforms)
        self._unseen = {name for step in built_in if isinstance(step, str) for name in _USED_UP_BY[step]}
        """No user's code can reach these and change them, so batches may share them."""
        self._last: tuple[object, dict[str, Tensor]] = None, {}
        """A key and its cameras, as one, since loops on several threads share this."""

    def __call__(self, fields: Fields) -> dict[str, Tensor]:
        stream = stream_handle(self._device) if self._device.type == "cuda" else None
        key = stream, [(name, values.shape, values.tobytes()) for name, values in fields.items()]
        last, kept = self._last
        if key != last:
            self._last = key, {}
            return self._upload(fields)
        kept = kept or self._upload(fields)
        self._last = key, kept
        return {name: each if name in self._unseen else each.clone() for name, each in kept.items()}

    def _upload(self, fields: Fields) -> dict[str, Tensor]:
        numbers = {name: values for name, values in fields.items() if values.dtype == np.float32}
        sizes = [values.size for values in numbers.values()]
        staged = host_empty((sum(sizes),), torch.float32, self._device)
        np.concatenate(list(numbers.values()), axis=None, out=staged.numpy())
        parts = staged.to(self._device, non_blocking=self._device.type == "cuda").split_with_sizes(sizes)
        tensors = {name: part.view(numbers[name].shape) for name, part in zip(numbers, parts, strict=True)}
        for name in fields.keys() - numbers.keys():
            tensors[name] = upload(torch.from_numpy(np.ascontiguousarray(fields[name])), self._device)
        return tensors
