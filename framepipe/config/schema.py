"""Every key of a pipeline, for YAML files, keywords and flags alike."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator, model_validator
from pydantic.json_schema import SkipJsonSchema

from framepipe.config.camera import Camera
from framepipe.config.model import Model
from framepipe.config.output import VIDEO_SUFFIXES, Output, Steps
from framepipe.config.pair import Pair
from framepipe.config.scalars import (
    ByteSize,
    Count,
    Integer,
    Natural,
    Path,
    Positive,
    Seed,
    Threads,
    WindowLength,
)
from framepipe.config.stream import DecoderName, Stream
from framepipe.config.transforms import TransformList
from framepipe.config.views import Views

# What a `Batch` already answers to. It is spelt out because importing `Batch` imports torch.
RESERVED_NAMES = frozenset(
    {"img", "depth", "file", "valid", "index", "timestamp", "repeated", "sequence", "padded"}
    | {"intrinsics", "pose", "pose_valid", "extra", "to"}
)
_STATE_THE_UNIT = "set depth.units_per_meter, to 1 if it holds metres already"
Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Window(Model):
    """Runs of frames as samples. A window never crosses from one sequence to the next."""

    length: WindowLength
    """Frames in a window."""
    stride: Count = 1
    """Frames from one window's start to the next's."""
    dilation: Count = 1
    """Frames from each of a window's frames to the next."""
    pad: bool = False
    """Keep windows that run past a sequence's end; they repeat its last frame, flagged in `padded`."""


class Shard(Model):
    """This process's share of each epoch."""

    rank: Natural | None = None
    """This process's number, from 0. By default it comes from torch.distributed, torchrun or Ray Train."""
    world_size: Count | None = None
    """The number of processes."""
    even: bool = True
    """Give every rank the same number of steps, with fillers flagged in `repeated`."""

    @model_validator(mode="after")
    def _rank_in_world(self) -> "Shard":
        if self.rank is not None and self.world_size is not None and self.rank >= self.world_size:
            raise ValueError("should have a rank below its world_size, since ranks count from 0")
        return self


class Data(Model):
    """The keys that describe one set of data."""

    version: Literal[1] = 1
    """The version of these keys."""
    preset: str | None = None
    """A bundled pipeline, which the other keys override."""
    root: str | tuple[str, ...] = "."
    """The folder that inputs are relative to; by default the YAML file's. A list or glob gives sequences."""
    img: Stream
    """The colour frames: a folder, glob, %06d pattern, list of files, video, ROS recording, or stack."""
    depth: Stream | None = None
    """The depth frames, given in the same ways."""
    extra: dict[str, Stream] = Field(default_factory=dict)
    """Further streams by name: flow, masks, confidence, a second camera."""
    pair: Pair = Pair()
    """How each image finds its frame of the other streams."""
    camera: Camera = Camera()
    """Intrinsics, lenses and poses."""
    start: Integer | None = None
    """The first of each sequence's samples to take. A negative number counts from the end."""
    stop: Integer | None = None
    """The sample of each sequence to stop before. A negative number counts from the end."""
    start_s: Seconds | None = None
    """In place of `start`: seconds from each sequence's first frame. Needs timestamps."""
    stop_s: Seconds | None = None
    """In place of `stop`, likewise."""
    step: Count = 1
    """Take every n-th sample of each sequence."""

    @property
    def streams(self) -> dict[str, Stream]:
        """Every stream by name, `img` first."""
        return {"img": self.img, **({"depth": self.depth} if self.depth else {}), **self.extra}

    @property
    def roots(self) -> tuple[str, ...]:
        """The folders and globs of `root`."""
        return (self.root,) if isinstance(self.root, str) else self.root

    @field_validator("version", mode="before")
    @classmethod
    def _known_version(cls, version: Any) -> Any:
        if isinstance(version, int) and version > 1:
            raise ValueError("is newer than this framepipe, which reads version 1; upgrade framepipe")
        return 1 if version == "1" else version

    @field_validator("start_s", "stop_s")
    @classmethod
    def _one_way_to_cut(cls, seconds: float | None, info: ValidationInfo) -> float | None:
        key = str(info.field_name).removesuffix("_s")
        if seconds is not None and info.data.get(key) is not None:
            raise ValueError(f"is set beside {key}; keep one of the two")
        return seconds

    @field_validator("root")
    @classmethod
    def _some_root(cls, root: str | tuple[str, ...]) -> str | tuple[str, ...]:
        if not root or (isinstance(root, tuple) and not all(root)):
            raise ValueError("should name at least one folder")
        return root

    @field_validator("img", "depth", mode="before")
    @classmethod
    def _own_kind(cls, stream: Any, info: ValidationInfo) -> Any:
        kind = "depth" if info.field_name == "depth" else "image"
        if isinstance(stream, Stream):
            stream = stream.model_dump(exclude_unset=True)
        if not isinstance(stream, dict):
            return stream
        if stream.get("kind", kind) != kind:
            raise ValueError(f"is always of kind {kind}; a stream of another kind goes under extra")
        if stream.get("optional"):
            raise ValueError("is never optional; only a stream under extra may be")
        return {**stream, "kind": kind}

    @field_validator("extra")
    @classmethod
    def _free_names(cls, extra: dict[str, Stream]) -> dict[str, Stream]:
        for name in extra:
            if not name.isidentifier() or name.startswith("_"):
                raise ValueError(f"has a stream called {name!r}; use a letter, then letters, digits or _")
            if name in RESERVED_NAMES or (name.endswith("_valid") and name.removesuffix("_valid") in extra):
                raise ValueError(f"has a stream called {name!r}, which is a field of Batch; rename it")
        return extra

    @field_validator("pair")
    @classmethod
    def _known_streams(cls, pair: Pair, info: ValidationInfo) -> Pair:
        if not {"depth", "extra"} <= info.data.keys():
            return pair  # Those keys are wrong themselves, and are reported.
        others = [*(["depth"] if info.data["depth"] else []), *info.data["extra"]]
        for key in ("offset", "offset_s"):
            if isinstance(offsets := getattr(pair, key), dict) and not offsets.keys() <= set(others):
                raise ValueError(f"should have an {key} only for: {', '.join(others) or 'no stream'}")
        if pair.labels and "labels" in others:
            raise ValueError("has labels, and so is an extra stream called; rename the stream")
        if pair.columns is not None:
            if pair.list is None:
                raise ValueError("has columns but no list; give the list's path too")
            if "img" not in pair.columns or len(set(pair.columns)) < len(pair.columns):
                raise ValueError("should have img among its columns, and no name twice")
        return pair

    @field_validator("camera")
    @classmethod
    def _streams_of_depth(cls, camera: Camera, info: ValidationInfo) -> Camera:
        if camera.depth is None or not {"depth", "extra"} <= info.data.keys():
            return camera
        depth, extra = info.data["depth"], info.data["extra"]
        if depth is not None and not depth.in_meters:
            raise ValueError(f"has a depth camera, whose to_img is in metres; {_STATE_THE_UNIT}")
        for name in camera.depth.streams:
            if name not in extra or extra[name].kind == "flow":
                raise ValueError(
                    f"has {name!r} among depth.streams; name streams under extra, other than flow"
                )
        return camera

    @field_validator("img", "depth", "extra")
    @classmethod
    def _some_path(cls, streams: Any) -> Any:
        # An unset shell variable leaves an empty path, which would otherwise mean root itself.
        for stream in streams.values() if isinstance(streams, dict) else [streams]:
            if stream is not None and not (stream.path and all(stream.path)):
                raise ValueError("the path is empty; write . for root itself")
        return streams


class MixedSet(Data):
    """One set of a mix."""

    name: Path
    """What `batch.source` calls it. By default its file's or preset's name, or its number."""
    weight: Positive | None = None
    """Its share of the samples, against the others' weights. By default its number of samples."""
    file: Path | None = Field(None, alias="from", exclude=True)
    """A pipeline's YAML file, whose keys that describe data this set takes."""


class Config(Data):
    """A framepipe pipeline."""

    mix: tuple[MixedSet, ...] = ()
    """Several sets in one pipeline. The keys above, where given, are then defaults for each set."""
    epoch_samples: Count | None = None
    """Samples in an epoch, over all ranks. By default as many as there are."""
    window: Window | None = None
    """Deliver runs of frames, on a time axis."""
    views: Views | None = None
    """Deliver different frames of one sequence, drawn at random, on a time axis."""
    transforms: TransformList = ()
    """Applied in order on the device, with one random draw a sample for all its streams."""
    batch_size: Count = 1
    """Samples in a batch."""
    shuffle: bool = False
    """Take the samples in a new order each epoch."""
    seed: Seed = 0
    """Decides the shuffled order and the transforms' draws."""
    drop_last: bool = False
    """Leave out an epoch's last batch if it is short."""
    sampler: SkipJsonSchema[Any] = None
    """From Python only: an iterable of sample numbers, in place of `shuffle`."""
    batch_sampler: SkipJsonSchema[Any] = None
    """From Python only: an iterable of lists of sample numbers, in place of `batch_size` too."""
    shard: Literal["auto", "none"] | Shard | None = None
    """Needed with several ranks: `auto` gives each rank its share, and `none` gives each everything."""
    on_error: Literal["raise", "skip"] = "raise"
    """Whether a damaged frame stops the loop, or its sample is logged and skipped."""
    max_skipped: Natural = 100
    """With `on_error: skip`, how many samples may be skipped. Those of one lost video packet count once."""
    cache: Literal["none", "host", "device"] = "none"
    """Where to keep decoded frames for later epochs."""
    cache_limit: ByteSize = "auto"
    """The most that `cache` holds, such as 8GB. What doesn't fit still streams."""
    device: str = "auto"
    """Where batches are delivered: `cpu`, `cuda`, `cuda:1`, or `auto` for CUDA where there is a GPU."""
    decoder: DecoderName = "auto"
    """The decoder for every stream that names none."""
    threads: Threads | Literal["auto"] = "auto"
    """Threads that read and decode. `auto` is this process's share of the cores."""
    memory_limit: ByteSize = "auto"
    """Bounds all read-ahead, on host and device each, such as 2GB. `auto` is a tenth of what is free."""
    process: Steps = ()
    """Processors that `framepipe run` applies to each batch."""
    output: dict[str, Output] = Field(default_factory=dict)
    """Where `framepipe run` writes each field."""

    @property
    def sample_frames(self) -> int | None:
        """The most frames on a sample's time axis, if it has one."""
        return self.window.length if self.window else self.views.most if self.views else None

    @property
    def fresh_frames(self) -> int:
        """How many more frames each further sample needs, among many in a row."""
        return min(self.window.length, self.window.stride) if self.window else self.sample_frames or 1

    @property
    def writes_video(self) -> bool:
        return any(each.suffix in VIDEO_SUFFIXES for each in self.output.values())

    @property
    def sets(self) -> dict[str, "Config"]:
        """Each set of the mix by name, as a pipeline of its own."""
        return {each.name: self._alone(each) for each in self.mix}

    def of_sequence(self, sequence: str) -> "Config":
        """The keys that it is read under: in a mix, those of its set."""
        sets = [each for each in self.mix if sequence.startswith(f"{each.name}/")]
        return self._alone(max(sets, key=lambda each: len(each.name))) if sets else self

    def _alone(self, mixed: MixedSet) -> "Config":
        keys = {key: getattr(mixed, key) for key in Data.model_fields}
        return self.model_copy(update={**keys, "mix": (), "epoch_samples": None})

    def with_sets(self, sets: Sequence[MixedSet]) -> "Config":
        return self.model_copy(update={"mix": tuple(sets), **all_streams(sets)})

    @field_validator("views")
    @classmethod
    def _one_time_axis(cls, views: Views | None, info: ValidationInfo) -> Views | None:
        if views and info.data.get("window"):
            raise ValueError("is set, and so is window; keep one, since a sample has one time axis")
        return views

    @field_validator("batch_size")
    @classmethod
    def _one_batch_size(cls, size: int, info: ValidationInfo) -> int:
        if size != 1 and (views := info.data.get("views")) and views.frames_per_batch:
            raise ValueError("is set, but views.frames_per_batch decides that; leave one out")
        return size

    @field_validator("transforms")
    @classmethod
    def _metres_to_register(cls, transforms: tuple[Any, ...], info: ValidationInfo) -> tuple[Any, ...]:
        if "register" in transforms and (depth := info.data.get("depth")) and not depth.in_meters:
            raise ValueError(f"has register, which needs depth in metres; {_STATE_THE_UNIT}")
        return transforms

    @field_validator("device", mode="before")
    @classmethod
    def _device_name(cls, device: Any) -> str:
        name = str(device).lower()  # A torch.device prints as its name.
        name = f"cuda:{name}" if name.isdecimal() else name
        if not re.fullmatch(r"auto|(cpu|cuda)(:\d{1,3})?", name):
            raise ValueError("should be auto, cpu, cuda, or one GPU such as cuda:1")
        return name

    @field_validator("sampler", "batch_sampler")
    @classmethod
    def _iterable(cls, sampler: Any) -> Any:
        iterable = hasattr(sampler, "__iter__") or hasattr(sampler, "__getitem__")
        if sampler is not None and (not iterable or isinstance(sampler, str | bytes | dict)):
            raise ValueError("should be an iterable of sample numbers, given from Python")
        return sampler


def all_streams(sets: Sequence[MixedSet]) -> dict[str, Any]:
    """A mix's own keys: every stream that a set has, and a depth camera, as the first such set has it."""
    backwards = sets[::-1]
    extra = {name: stream for each in backwards for name, stream in each.extra.items()}
    return {
        "img": sets[0].img,
        "depth": next((each.depth for each in sets if each.depth), None),
        "extra": {name: extra[name] for each in sets for name in each.extra},
        "camera": next((each.camera for each in sets if each.camera.depth), Camera()),
    }
