"""`measures: ray`: distances from the camera's centre into z, which all that follows takes depth to be."""

import torch
from torch import Tensor

from framepipe.batch import Batch
from framepipe.config.schema import Config
from framepipe.config.stream import Stream
from framepipe.transforms.lens import Cameras, Size, depth_cameras, image_cameras, rays


def before_conversion(stream: Stream) -> Stream:
    """The keys by which a stream's distances are read. Its bounds and its type are for z."""
    if stream.measures == "z":
        return stream
    dtype = "float64" if stream.dtype == "float64" else "float32"
    return stream.model_copy(update={"min": None, "max": None, "dtype": dtype})


class RaysToZ:
    """Converts a batch's streams in place, before any transform."""

    def __init__(self, config: Config) -> None:
        self._streams = {name: each for name, each in config.streams.items() if each.measures == "ray"}
        self._of_depth = ("depth", *(config.camera.depth.streams if config.camera.depth else ()))

    def __call__(self, batch: Batch) -> None:
        for name, stream in self._streams.items():
            valid_name = "valid" if name == "depth" else f"{name}_valid"
            distances = batch[name]
            size = seen = (distances.shape[-2], distances.shape[-1])
            if name in self._of_depth and batch.depth_intrinsics is not None:
                cameras = depth_cameras(batch)
            else:
                cameras, seen = (
                    image_cameras(batch, "measures: ray"),
                    (batch.img.shape[-2], batch.img.shape[-1]),
                )
            z = distances / _ray_lengths(cameras, seen, size).view(distances.shape)
            dtype = getattr(torch, stream.dtype or "float32")
            valid = batch[valid_name] & z.to(dtype).isfinite()
            if stream.min is not None:
                valid &= z >= stream.min
            if stream.max is not None:
                valid &= z <= stream.max
            batch[name], batch[valid_name] = z.where(valid, 0).to(dtype), valid


def _ray_lengths(cameras: Cameras, seen: Size, size: Size) -> Tensor:
    """`[frames,H,W]`: up to z = 1, for pixels of `size` that show the view that the cameras see at `seen`."""
    device = cameras.intrinsics.device
    if cameras.distortion is not None:
        each = [rays(lens.scaled(seen, size), size, device) for lens in cameras.lenses()]
        x, y = (torch.stack(axis) for axis in zip(*each, strict=True))
    else:  # without waiting for the device
        k = cameras.intrinsics.view(-1, 3, 3, 1, 1)
        v, u = (
            (torch.arange(own, device=device, dtype=torch.float32) + 0.5) * (whole / own) - 0.5
            for own, whole in zip(size, seen, strict=True)
        )
        y = (v[:, None] - k[:, 1, 2]) / k[:, 1, 1]
        x = (u - k[:, 0, 2] - y * k[:, 0, 1]) / k[:, 0, 0]
    return (x * x + (y * y + 1)).sqrt_()
