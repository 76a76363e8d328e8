"""Which format a path takes."""

from framepipe.config.output import VIDEO_SUFFIXES, Output
from framepipe.config.schema import Config
from framepipe.write.arrays import Npy
from framepipe.write.cloud import Ply
from framepipe.write.format import Format, Joinable
from framepipe.write.stills import Exr, Jpeg, Png
from framepipe.write.video import Video

FORMATS: dict[str, type[Format]] = {
    ".png": Png,
    ".jpg": Jpeg,
    ".jpeg": Jpeg,
    ".exr": Exr,
    ".npy": Npy,
    ".ply": Ply,
    **dict.fromkeys(VIDEO_SUFFIXES, Video),
}


def format_for(key: str, output: Output, config: Config | None = None) -> Format:
    return FORMATS[output.suffix](output, output.field or key, config)


def is_joined(output: Output) -> bool:
    """Whether one file takes many samples."""
    return issubclass(FORMATS[output.suffix], Joinable) and not output.per_sample
