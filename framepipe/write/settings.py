"""What all the segments of one video must share, taken from its source or from the segments it has."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction

import av

from framepipe.catalog.video.file import open_video
from framepipe.config.output import Output
from framepipe.config.schema import Config
from framepipe.write.display import Colour, Display, display_of
from framepipe.write.names import source_video

CAN_ROTATE = hasattr(av.VideoStream, "set_display_matrix")
ENCODER_TAG = "ENCODED_ON"
"""A segment without this tag is of version 1: BT.709 and square pixels, whatever the source."""
_IN_SOURCE_COLOURS = ("img", "stereo")


@dataclass(frozen=True)
class Settings:
    source: str | None
    display: Display
    encoder: str
    """As the key of that name."""
    version_1_rate: Fraction | None = None
    """Set where the video began with segments of version 1, which new ones must then match."""


class SettingsBySequence:
    """A video for each sequence goes by its own source, and one video for all by the first."""

    def __init__(
        self, output: Output, field: str, config: Config | None, warn: Callable[[str], None]
    ) -> None:
        self._output, self._field, self._config, self._warn = output, field, config, warn
        self._known: dict[str | None, Settings] = {}

    def of(self, file: str, sequence: str) -> Settings:
        """For the video that this entry of `Batch.file` goes into."""
        if (key := self._key(sequence)) not in self._known:
            source, config = source_video(file), self._config and self._config.of_sequence(sequence)
            display = display_of(source, config) if source else Display()
            if self._field not in _IN_SOURCE_COLOURS:
                display = Display(pixel_aspect=display.pixel_aspect, matrix=display.matrix)
            self._known[key] = Settings(source, display, self._output.encoder or "cpu")
            for loss in self._losses(display):
                self._warn(f"'{source}' {loss}")
        return self._known[key]

    def match(self, file: str, sequence: str, segment: str) -> None:
        """Go on as an earlier run began."""
        settings, key = self.of(file, sequence), self._key(sequence)
        with open_video(segment, probe=False) as container:
            context, tags = container.streams.video[0].codec_context, container.metadata
            colour = Colour(primaries=context.color_primaries, transfer=context.color_trc)
            colour = settings.display.colour if context.name == "ffv1" else colour
        if ENCODER_TAG in tags:
            self._known[key] = replace(settings, encoder=tags[ENCODER_TAG])
            return
        display = replace(settings.display, colour=colour, pixel_aspect=Fraction(1))
        self._known[key] = Settings(settings.source, display, "cpu", Fraction(tags["RATE"]))
        if display != settings.display:
            self._warn(
                f"An earlier framepipe began '{self._output.path}', so it goes on in BT.709 with square"
                " pixels. To keep the source's matrix and shape, give --overwrite."
            )

    def _key(self, sequence: str) -> str | None:
        return sequence if self._output.per_sequence else None

    def _losses(self, display: Display) -> Iterator[str]:
        output, path = self._output, self._output.path
        if display.interlaced:
            yield f"is interlaced, and '{path}' is not, so motion will look combed. Deinterlace it first."
        if display.colour.hdr and output.codec == "ffv1":
            yield f"is HDR, which '{path}' loses as ffv1. To keep it, set codec: hevc and bits: 10"
        elif display.colour.hdr and output.bits != 10:
            yield f"is HDR, which shows bands in the 8 bits of '{path}'. Set bits: 10 and img.dtype: float16"
        if display.colour.has_hdr_data and output.encoder == "nvenc":
            yield "has mastering or light-level data, which NVENC is not given. To keep it, set encoder: cpu"
        if display.dynamic_hdr:
            yield f"has Dolby Vision or HDR10+ data, which '{path}' does not keep."
        if display.matrix and not CAN_ROTATE:
            yield f"is shown turned, which '{path}' can only state with a newer PyAV. Or set upright: true"
