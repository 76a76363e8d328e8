"""What a depth stream's values are, going by its keys and by what its files note."""

from dataclasses import dataclass
from typing import Any

from framepipe.catalog.depth_notes import Note, note_of
from framepipe.catalog.files.listing import Listing
from framepipe.catalog.findings import Findings
from framepipe.catalog.source import Media
from framepipe.config.encoding import FrameRange
from framepipe.config.stream import Stream, key_of
from framepipe.errors import ConfigError
from framepipe.pixel_meaning import DepthKind


@dataclass(frozen=True)
class Meaning:
    kind: DepthKind | None
    keys: dict[str, Any]
    """What `units_per_meter: file` and `relative: true` stand for."""
    note: Note
    """That of the first file."""

    @property
    def is_relative(self) -> bool:
        return self.kind not in (None, "distance")


def meaning_of(listings: list[Listing], stream: Stream, findings: Findings) -> Meaning:
    key = key_of(listings[0].stream)
    # Only keys that go by the notes are worth a look at every sequence.
    asked = stream.units_per_meter == "file" or (stream.relative and not stream.encoding)
    notes: dict[Note, str] = {}
    for listing in listings if asked else listings[:1]:
        media = Media.RECORDING if listing.is_topic else Media(listing.media[0])
        unasked_recording = media == Media.RECORDING and not asked
        notes.setdefault(
            Note() if unasked_recording else note_of(listing.paths[0], media, stream.track), listing.paths[0]
        )
    note, path = next(iter(notes.items()))
    if stream.units_per_meter == "file":
        return Meaning("distance", {"units_per_meter": _shared_unit(notes, key)}, note)
    if len(notes) > 1 and any(each.relative for each in notes):
        files = " and ".join(f"'{each}'" for each in list(notes.values())[:2])
        raise ConfigError(f"{key} is relative, but {files} store it in different ways.", "Read them apart.")
    if asked and note.relative and stream.dtype in (None, "float16", "bfloat16", "float32", "float64"):
        return Meaning("relative", {"encoding": note.relative}, note)
    if note.relative and stream.units_per_meter and not stream.encoding and stream.relative is None:
        findings.warn(
            f"{key} has a unit, but '{path}' notes that it is relative, so larger is taken as nearer.\n"
            f"  To get it as it was written, set {key}.relative: true in place of units_per_meter."
        )
        return Meaning("relative", {}, note)
    if note.unit and stream.relative:
        findings.warn(
            f"{key} is set to relative, but '{path}' notes a unit, so its near and far may be swapped.\n"
            f"  For metres, set {key}.units_per_meter: file"
        )
    return Meaning(_kind(stream, note, Media(listings[0].media[0])), {}, note)


def _kind(stream: Stream, note: Note, media: Media) -> DepthKind | None:
    if stream.in_meters or stream.relative is False:
        return "distance"
    if stream.relative or note.relative or isinstance(stream.encoding, FrameRange):
        return "relative" if stream.encoding or media in (Media.ARRAY, Media.STACK) else "relative_codes"
    return "distance" if note.unit else None


def _shared_unit(notes: dict[Note, str], key: str) -> float:
    for note, path in notes.items():
        if note.relative:
            raise ConfigError(
                f"{key}.units_per_meter is file, but '{path}' holds relative depth, which has no unit.",
                f"Set {key}.relative: true in its place.",
            )
        if note.unit is None:
            raise ConfigError(
                f"{key}.units_per_meter is file, but '{path}' states no unit.",
                "Give the stored value of one metre: 1000 for millimetres, 1 for metres.",
            )
    if len(notes) > 1:
        units = ", ".join(f"'{path}' has {note.unit:g}" for note, path in notes.items())
        raise ConfigError(
            f"{key}.units_per_meter is file, but the files differ: {units}.", "Read each unit's files apart."
        )
    return next(iter(notes)).unit or 1
