"""Every key of a pipeline, for YAML files, keywords and flags alike."""

from typing import Any, Literal

from framepipe.config.model import Model
from framepipe.config.stream import DecoderName, Stream


class Window(Model):
    length: int
    stride: int = 1
    dilation: int = 1
    pad: bool = False


class Shard(Model):
    rank: int | None = None
    world_size: int | None = None
    even: bool = True


class Config(Model):
    version: Literal[1] = 1
    img: Stream
    depth: Stream | None = None
    extra: dict[str, Stream] = {}
    window: Window | None = None
    transforms: tuple[Any, ...] = ()
    batch_size: int = 1
    shuffle: bool = False
    seed: int = 0
    drop_last: bool = False
    sampler: Any = None
    batch_sampler: Any = None
    shard: Literal["auto", "none"] | Shard | None = None
    on_error: Literal["raise", "skip"] = "raise"
    max_skipped: int = 100
    cache: Literal["none", "host", "device"] = "none"
    cache_limit: int | Literal["auto"] = "auto"
    device: str = "auto"
    decoder: DecoderName = "auto"
    threads: int | Literal["auto"] = "auto"
    memory_limit: int | Literal["auto"] = "auto"

    @property
    def streams(self) -> dict[str, Stream]:
        """Every stream by name, `img` first."""
        return {"img": self.img, **({"depth": self.depth} if self.depth else {}), **self.extra}
