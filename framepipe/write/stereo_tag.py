"""Telling players that a video holds a view for each eye."""

from framepipe.config.output import Output, split_step
from framepipe.config.schema import Config
from framepipe.errors import ConfigError

FRAME_PACKING = {"left_right": "3", "top_bottom": "4"}
"""H.264's number for each mode that it and MP4 can state."""
_MODES = {
    "side_by_side": "left_right",
    "half_side_by_side": "left_right",
    "top_bottom": "top_bottom",
    "half_top_bottom": "top_bottom",
    "cross_eyed": "right_left",
    "anaglyph": None,  # is shown as it is
}


def stereo_mode(output: Output, config: Config | None) -> str | None:
    """Matroska's name for the layout. From a segment that has it, FFmpeg makes MP4's `st3d` box too."""
    mode = _MODES.get(_layout(output, config)) if output.stereo_tag else None
    return mode if mode in FRAME_PACKING or output.suffix == ".mkv" else None


def _layout(output: Output, config: Config | None) -> str:
    if isinstance(output.stereo_tag, str):
        return output.stereo_tag
    for use, options in map(split_step, reversed(config.process if config else ())):
        if use == "stereo":
            return str(options.get("layout", "side_by_side"))
        layout = options.get("layout", use.layout) if hasattr(use, "layout") else None
        if isinstance(layout, str):
            return layout
    raise ConfigError(
        f"The stereo_tag of '{output.path}' is true, but `process` has no stereo to take the layout from.",
        "Name the layout, as in stereo_tag: side_by_side",
    )
