"""PNG, JPEG and EXR."""

import os
import struct
import zlib
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from framepipe.batch import Batch
from framepipe.errors import ConfigError, OutputError
from framepipe.write.format import Format
from framepipe.write.packing import (
    Frame,
    Packed,
    frames_of,
    is_measurement,
    pack_codes,
    pack_picture,
)

_AFTER_PNG_HEADER = 33


class Png(Format):
    def pack(self, batch: Batch) -> Packed:
        frames = frames_of(batch, self.field, (1, 3, 4), ".png")
        unit = self.output.units_per_meter
        deep = unit or is_measurement(frames) or frames.dtype == torch.uint16
        pixels, checks = pack_codes(frames, unit) if deep else pack_picture(frames)
        return Packed((_for_opencv(pixels),), checks)

    def save(self, path: str, frame: Frame) -> None:
        [pixels] = frame.arrays
        data = _encode(".png", pixels.view(np.uint16) if pixels.dtype == np.int16 else pixels, frame)
        if unit := self.output.units_per_meter:
            chunk = f"tEXtunits_per_meter\0{unit:.17g}".encode()
            chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
            data = data[:_AFTER_PNG_HEADER] + chunk + data[_AFTER_PNG_HEADER:]
        Path(path).write_bytes(data)


class Jpeg(Format):
    def pack(self, batch: Batch) -> Packed:
        frames = frames_of(batch, self.field, (1, 3), ".jpg")
        if is_measurement(frames):
            raise ConfigError(
                f"{self.field!r} holds measurements, which JPEG would spoil.",
                "Write it to .png, .exr or .npy; or, for a picture of it, write the result of colorize.",
            )
        pixels, checks = pack_picture(frames)
        return Packed((_for_opencv(pixels),), checks)

    def save(self, path: str, frame: Frame) -> None:
        quality = self.output.quality or 95
        Path(path).write_bytes(_encode(".jpg", frame.arrays[0], frame, cv2.IMWRITE_JPEG_QUALITY, quality))


class Exr(Format):
    def pack(self, batch: Batch) -> Packed:
        frames = frames_of(batch, self.field, (1, 2, 3, 4), ".exr")
        if frames.shape[1] >= 3 and frames.dtype in (torch.uint8, torch.uint16):
            # Dividing by a tensor is exact; a GPU would multiply by a number's reciprocal.
            white = torch.full((), torch.iinfo(frames.dtype).max, dtype=torch.float32, device=frames.device)
            frames = frames.float() / white
        return Packed((frames if frames.dtype == torch.float16 else frames.float(),))

    def save(self, path: str, frame: Frame) -> None:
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


def _for_opencv(frames: Tensor) -> Tensor:
    planes = frames.unbind(1)
    return planes[0] if len(planes) == 1 else torch.stack([*planes[2::-1], *planes[3:]], dim=-1)


def _encode(suffix: str, pixels: NDArray[Any], frame: Frame, *parameters: int) -> bytes:
    # In memory, since OpenCV cannot open every Windows path and does not say why a write failed.
    try:
        done, data = cv2.imencode(suffix, pixels, parameters)
    except cv2.error:
        done = False
    if not done:
        raise OutputError(f"'{frame.file}' gives {list(pixels.shape)} pixels, which {suffix} cannot hold.")
    return data.tobytes()
