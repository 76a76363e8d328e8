"""PNG, JPEG and EXR."""

import functools
import os
import warnings
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from framepipe.batch import Batch
from framepipe.device.kernels import Kernels, load_kernels
from framepipe.errors import ConfigError, DeviceError, OutputError
from framepipe.process.depth import is_relative
from framepipe.write.cuda_stills import jpeg, png
from framepipe.write.cuda_stills.strips import Strips
from framepipe.write.depth_codes import pack_with_ranges
from framepipe.write.format import Format
from framepipe.write.packing import (
    Packed,
    PackedSample,
    frames_of,
    is_measurement,
    pack_codes,
    pack_picture,
)
from framepipe.write.png_file import NOTES_AT, encode_png, png_header, range_note, unit_note


@dataclass(kw_only=True)
class EncodedOnGpu(Packed):
    """Its tensors are what `finish_files` needs."""

    strips: Strips


def finish_files(
    strips: Strips, sizes: NDArray[np.int64], ranges: NDArray[np.float64] | None = None
) -> list[NDArray[np.uint8]]:
    """Bring files to the host, and fill in the range of each that has left room for one."""
    files = strips.files(sizes)
    for file, ends in zip(files, () if ranges is None else ranges.tolist(), strict=False):
        note = range_note(ends)
        file[NOTES_AT : NOTES_AT + len(note)] = np.frombuffer(note, np.uint8)
    return files


class Still(Format):
    """A format whose files are made in memory: by `pack` on a GPU, or else by `encode`."""

    def encode(self, frame: PackedSample) -> bytes:
        raise NotImplementedError

    def _frames(self, batch: Batch, channels: tuple[int, ...], suffix: str, longest_side: int) -> Tensor:
        frames = frames_of(batch, self.field, channels, suffix)
        if max(frames.shape[2:]) > longest_side:
            raise OutputError(
                f"{self.field!r} has {frames.shape[3]}x{frames.shape[2]} pixels, which {suffix} cannot hold.",
                f"Keep each side within {longest_side:,}, or write it to .npy",
            )
        return frames


class Png(Still):
    def pack(self, batch: Batch) -> Packed:
        frames = self._frames(batch, (1, 3, 4), ".png", 1_000_000)  # libpng reads no more
        unit = self.output.units_per_meter
        deep = unit or is_measurement(frames) or frames.dtype == torch.uint16
        ranges, notes = [], unit_note(unit)
        if deep and is_relative(batch, self.field):
            pixels, ends, checks = pack_with_ranges(batch, self.field, frames, unit)
            ranges, notes = [ends], range_note((0, 0))
        else:
            pixels, checks = pack_codes(frames, unit) if deep else pack_picture(frames)
        if kernels := kernels_for(png.SOURCE, pixels.device):
            strips = png.encode(kernels, pixels, png_header(pixels.shape[1:], pixels.itemsize, notes))
            return EncodedOnGpu((strips.sizes, *ranges), checks, strips=strips)
        return Packed((pixels, *ranges), checks)

    def encode(self, frame: PackedSample) -> bytes:
        planes, *ends = frame.arrays
        return encode_png(
            planes, range_note(ends[0].tolist()) if ends else unit_note(self.output.units_per_meter)
        )


class Jpeg(Still):
    def pack(self, batch: Batch) -> Packed:
        frames = self._frames(batch, (1, 3), ".jpg", 65_500)  # libjpeg's limit
        if is_measurement(frames):
            raise ConfigError(
                f"{self.field!r} holds measurements, which JPEG would spoil.",
                "Write it to .png, .exr or .npy; or, for a picture of it, write the result of colorize.",
            )
        pixels, checks = pack_picture(frames)
        if kernels := kernels_for(jpeg.SOURCE, pixels.device):
            strips = jpeg.encode(kernels, pixels, self._quality)
            return EncodedOnGpu((strips.sizes,), checks, strips=strips)
        return Packed((torch.stack(pixels.unbind(1)[::-1], dim=-1),), checks)  # OpenCV takes BGR

    def encode(self, frame: PackedSample) -> bytes:
        done, data = cv2.imencode(".jpg", frame.arrays[0], (cv2.IMWRITE_JPEG_QUALITY, self._quality))
        if not done:
            raise OutputError(f"OpenCV could not encode {self.field!r} of '{frame.file}' as JPEG.")
        return data.tobytes()

    @property
    def _quality(self) -> int:
        return self.output.quality or 95


class Exr(Format):
    def pack(self, batch: Batch) -> Packed:
        frames = frames_of(batch, self.field, (1, 2, 3, 4), ".exr")
        if frames.shape[1] >= 3 and frames.dtype in (torch.uint8, torch.uint16):
            # Dividing by a tensor is exact; a GPU would multiply by a number's reciprocal.
            white = torch.full((), torch.iinfo(frames.dtype).max, dtype=torch.float32, device=frames.device)
            frames = frames.float() / white
        return Packed((frames if frames.dtype == torch.float16 else frames.float(),))

    def save(self, path: str, frame: PackedSample) -> None:
        import OpenEXR

        [planes] = frame.arrays
        header = {"compression": OpenEXR.ZIP_COMPRESSION, "type": OpenEXR.scanlineimage}
        channels = dict(zip("Z" if len(planes) == 1 else "RGBA", planes, strict=False))
        try:
            OpenEXR.File(header, channels).write(os.fsencode(path))
            # OpenEXR does not report a write that fails as the file closes.
            whole = len(OpenEXR.File(os.fsencode(path), separate_channels=True).channels()) == len(planes)
        except (RuntimeError, ValueError):
            whole = False
        if not whole:
            Path(path).write_bytes(bytes(planes.nbytes))  # fails likewise, and says why
            raise OSError("OpenEXR failed")


@functools.cache
def kernels_for(source: Path, device: torch.device) -> Kernels | None:
    """None where the host must encode."""
    if device.type != "cuda":
        return None
    try:
        return load_kernels(source, device)
    except DeviceError as error:
        warnings.warn(f"{source.stem.upper()} is encoded on the CPU, which is slower. {error}", stacklevel=1)
        return None
