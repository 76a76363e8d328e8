"""What a file notes about the depth in it: a unit, or that it is relative."""

import struct
from contextlib import suppress
from dataclasses import dataclass

from framepipe import storage
from framepipe.catalog.recording.calibration import units_per_meter_of
from framepipe.catalog.source import Media
from framepipe.catalog.video.file import find_track, open_video
from framepipe.config.encoding import FrameRange, PackedFloat16
from framepipe.errors import DecodeError

UNIT_KEY = "units_per_meter"
RANGE_KEYS = ("iw3_min_depth_value", "iw3_max_depth_value")
RELATIVE_TAG, HALF_FLOATS = "relative_depth", "float16"
"""A video's tag holds this word, or the value of the highest code."""
_PNG_START = 4096


@dataclass(frozen=True)
class Note:
    unit: float | None = None
    """The stored value of one metre."""
    relative: FrameRange | PackedFloat16 | None = None
    """For relative depth, the encoding that gives it back as it was."""

    @property
    def keys(self) -> dict[str, str | bool]:
        """Those with which a stream goes by this note."""
        return {"relative": True} if self.relative else {"units_per_meter": "file"} if self.unit else {}


def note_of(path: str, media: Media, track: int | str | None) -> Note:
    """A file that cannot be read notes nothing: decoding it will say why."""
    if media == Media.RECORDING:
        return Note(units_per_meter_of(path, track))
    with suppress(OSError, DecodeError):
        if media == Media.PNG:
            texts = _png_texts(path)
            return Note(_positive(texts.get(UNIT_KEY)), FrameRange() if RANGE_KEYS[0] in texts else None)
        if media == Media.VIDEO and path.lower().endswith(".mkv"):
            with open_video(path, probe=False) as container:
                tags = {
                    key.lower(): text for key, text in find_track(container, path, track).metadata.items()
                }
            if tags.get(RELATIVE_TAG) == HALF_FLOATS:
                return Note(relative=PackedFloat16())
            top = _positive(tags.get(RELATIVE_TAG))
            return Note(_positive(tags.get(UNIT_KEY)), FrameRange(max=top) if top else None)
    return Note()


def _png_texts(path: str) -> dict[str, str]:
    """Those before the pixels. Only that of a tEXt chunk is legible."""
    with storage.open_file(path) as file:
        data, at, texts = file.read(_PNG_START), 8, {}
    while at + 8 <= len(data):
        length, name = struct.unpack_from(">I4s", data, at)
        if name in (b"tEXt", b"zTXt", b"iTXt"):
            key, _, texts[key] = data[at + 8 : at + 8 + length].decode("latin-1").partition("\0")
        at += length + 12
    return texts


def _positive(text: str | None) -> float | None:
    try:
        number = float(text or "")
    except ValueError:
        return None
    return number if 0 < number < float("inf") else None
