"""The keys of one stream: `img`, `depth` or an entry of `extra`."""

from typing import Literal

from framepipe.config.model import Model

Kind = Literal["image", "depth", "flow", "mask"]
DecoderName = Literal[
    "auto", "cpu", "gpu", "opencv", "pyav", "array", "dali", "nvimgcodec", "nvdec", "cuda_png"
]


class Stream(Model):
    path: str | tuple[str, ...]
    kind: Kind = "image"
    dtype: Literal["uint8", "uint16", "int32", "float16", "bfloat16", "float32", "float64"] | None = None
    decoder: DecoderName | None = None
    units_per_meter: float | None = None
    invalid: tuple[float, ...] | None = None
    upright: bool = True
    channel: str | int | None = None
    matrix: Literal["bt601", "bt709", "bt2020"] | None = None
    range: Literal["limited", "full"] | None = None
    region: Literal["left", "right", "top", "bottom"] | tuple[int, int, int, int] | None = None
    track: int | str | None = None
