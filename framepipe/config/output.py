"""The keys that `framepipe run` acts on: `process` and `output`. Nothing here imports a processor."""

import hashlib
import os
import re
import string
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError, field_validator, model_validator

from framepipe import storage
from framepipe.config.model import Model
from framepipe.config.scalars import FrameRate, Positive
from framepipe.errors import OutputError
from framepipe.storage.paths import join, normal, origin, without_secret

DEFAULT_MODEL = "depth-anything/Depth-Anything-V2-Small-hf"
BUILT_IN = ("colorize", "estimate_depth", "merge_windows", "normals", "points", "stereo")
PLACEHOLDERS = ("name", "index", "sequence")
VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv")
SUFFIXES = (".png", ".jpg", ".jpeg", ".exr", ".npy", ".ply", *VIDEO_SUFFIXES)

_LONGEST_NAME = 255
_REFERENCE = re.compile(r"(.+\.py|[^\W\d][\w.]*):[^\W\d][\w.]*", re.DOTALL)
_APPLIES_TO = {
    "units_per_meter": (".png", ".mkv"),
    "quality": (".jpg", ".jpeg"),
    **dict.fromkeys(("codec", "crf", "preset", "bits", "encoder", "fps", "audio"), VIDEO_SUFFIXES),
    "stereo_tag": VIDEO_SUFFIXES,
    "segment_frames": (".npy", ".ply", *VIDEO_SUFFIXES),
}

Layout = Literal[
    "side_by_side", "top_bottom", "anaglyph", "half_side_by_side", "half_top_bottom", "cross_eyed"
]
Preset = Literal[
    "ultrafast", "superfast", "veryfast", "faster", "fast", "medium", "slow", "slower", "veryslow"
]


def _check_step(step: Any) -> Any:
    use, options = step, None
    if isinstance(step, Mapping):
        if len(step) != 1:
            raise ValueError(
                f"a processor is one name with its options indented under it, but this has {list(step)}"
            )
        [(use, options)] = step.items()
    if options is not None and not (
        isinstance(options, Mapping) and all(isinstance(k, str) for k in options)
    ):
        raise ValueError(
            f"the options of {use} must be a mapping, not {options!r}; "
            "a processor of your own is written file.py:function, with no space"
        )
    if not (callable(use) or use in BUILT_IN or (isinstance(use, str) and _REFERENCE.fullmatch(use))):
        raise ValueError(
            f"'{use}' is no processor; use {', '.join(BUILT_IN)}, file.py:function or module:function"
        )
    return {use: dict(options)} if options else use


def _as_list(steps: Any) -> Any:
    return [steps] if isinstance(steps, str | Mapping) or callable(steps) else steps


Step = Annotated[str | dict[Any, dict[str, Any] | None] | Any, BeforeValidator(_check_step)]
"""A processor's name or, from Python, a callable; or a mapping of that to its options."""
Steps = Annotated[tuple[Step, ...], BeforeValidator(_as_list)]


def split_step(step: Any) -> tuple[str | Callable[..., Any], dict[str, Any]]:
    """A checked step's processor and options."""
    if not isinstance(step, Mapping):
        return step, {}
    [(use, options)] = step.items()
    return use, dict(options)


def merge_place(steps: Sequence[Any]) -> int | None:
    """Where `merge_windows` stands among checked steps, if it does."""
    return next((place for place, step in enumerate(steps) if split_step(step)[0] == "merge_windows"), None)


class Output(Model):
    """Where one field is written, and how."""

    path: str
    """The suffix picks the format. `{name}` or `{index}` makes a file per sample; also `{sequence}`."""
    field: str | None = None
    """The field to write, if it is not this entry's key: one field may go to several places."""
    units_per_meter: Positive | None = None
    """16-bit PNG and lossless video: the stored number that means one metre."""
    quality: int | None = Field(None, ge=1, le=100)
    """JPEG. Default: 95."""
    codec: Literal["h264", "hevc", "ffv1"] | None = None
    """Default: h264 for pictures, or hevc in 10 bits; ffv1, which is lossless and needs .mkv, for depth."""
    crf: float | None = Field(None, ge=1, le=51)
    """H.264 and HEVC: lower is better and larger. Default: 18."""
    preset: Preset | None = None
    """H.264 and HEVC: slower is smaller. Default: veryfast."""
    bits: Literal[8, 10] | None = None
    """H.264 and HEVC: bits a sample. HDR needs 10. Default: 8."""
    encoder: Literal["cpu", "nvenc", "auto"] | None = None
    """H.264 and HEVC: `auto` is NVENC where it passes a trial, else the CPU. Default: cpu."""
    fps: FrameRate | None = None
    """A constant frame rate, in place of the source's timing. Default where the source has none: 30."""
    audio: bool | str | None = Field(None, union_mode="left_to_right")
    """Keep the source's sound, or take that of the file named. Default: true, unless `fps` is set."""
    stereo_tag: bool | Layout | None = None
    """Tell players that the video is 3D: in this layout, or if true in that of `stereo`. Default: false."""
    segment_frames: int | None = Field(None, ge=1)
    """Frames in each piece that is finished, shared out and resumed as one. Default: 48 to 250."""

    @property
    def suffix(self) -> str:
        return _suffix(self.path)

    @property
    def per_sample(self) -> bool:
        """Whether each sample gets a file of its own."""
        return bool({"name", "index"} & _placeholders(self.path))

    @property
    def per_sequence(self) -> bool:
        return "sequence" in _placeholders(self.path)

    @property
    def folder(self) -> str:
        return split_pattern(self.path)[0]

    @property
    def record_folder(self) -> str:
        """Where a run keeps what it needs to resume."""
        return record_folder(*split_pattern(self.path))

    @model_validator(mode="before")
    @classmethod
    def _from_bare_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str | os.PathLike) else value

    @field_validator("path", mode="before")
    @classmethod
    def _check_path(cls, path: Any) -> Any:
        path = os.fspath(path) if isinstance(path, os.PathLike) else path
        if not isinstance(path, str):
            return path
        try:
            unknown = _placeholders(path) - set(PLACEHOLDERS)
            absurd = [spec for _, _, spec, _ in string.Formatter().parse(path) if _is_absurd(spec or "")]
            if not (unknown or absurd):
                path.format(name="", index=0, sequence="")
        except (ValueError, LookupError) as error:
            raise ValueError(f"'{path}' is no pattern ({error}); write {{{{ and }}}} for braces") from None
        if unknown:
            raise ValueError(f"'{path}' has {{{min(unknown)}}}; use {{name}}, {{index}} or {{sequence}}")
        if absurd:
            raise ValueError(f"'{path}' has the format :{absurd[0]}, which gives no name; use one like :06d")
        if "\0" in path:
            raise ValueError(f"'{path}' holds a null character, which no name can")
        if _suffix(path) not in SUFFIXES:
            raise ValueError(f"'{path}' must end in one of {', '.join(SUFFIXES)}")
        return path

    @field_validator("audio", mode="before")
    @classmethod
    def _check_audio(cls, audio: Any) -> Any:
        if audio == "":
            raise ValueError("it is empty; give true, false, or the path of a file with sound")
        return os.fspath(audio) if isinstance(audio, os.PathLike) else audio

    @model_validator(mode="after")
    def _check_keys(self) -> "Output":
        for key, suffixes in _APPLIES_TO.items():
            if getattr(self, key) is not None and self.suffix not in suffixes:
                raise ValueError(f"{key} is for {', '.join(suffixes)}, not for '{self.path}'")
        if self.suffix in VIDEO_SUFFIXES and self.per_sample:
            raise ValueError(f"'{self.path}' would be a video per frame; take out {{name}} and {{index}}")
        if self.codec == "ffv1" and self.suffix != ".mkv":
            raise ValueError(f"codec ffv1 needs a path that ends in .mkv, not '{self.path}'")
        if self.units_per_meter and self.codec not in (None, "ffv1"):
            raise ValueError(f"codec {self.codec} is lossy, so it cannot hold depth in units; use ffv1")
        if self.bits == 10 and (self.codec == "ffv1" or self.units_per_meter):
            raise ValueError("bits is for h264 and hevc; ffv1 holds pictures in 8 bits and depth in 16")
        if self.encoder == "nvenc" and (self.codec == "ffv1" or self.units_per_meter):
            raise ValueError("NVENC has no ffv1; leave out encoder")
        if isinstance(self.audio, str) and os.path.abspath(literal(self.audio)) == os.path.abspath(self.path):
            raise ValueError(f"'{self.path}' would replace the file that gives its sound; write to another")
        return self


def resolve_paths(keys: Mapping[str, Any], folder: str) -> dict[str, Any]:
    """One layer of unchecked keys, with the paths in `process` and `output` made absolute.

    Bare output paths become mappings, so that layers merge. What is malformed is left for the schema.
    """
    keys = dict(keys)
    if isinstance(steps := _as_list(keys.get("process")), list | tuple):
        keys["process"] = [_resolve_step(step, folder) for step in steps]
    if isinstance(outputs := keys.get("output"), Mapping):
        keys["output"] = {name: _resolve_output(output, folder) for name, output in outputs.items()}
    return keys


def _resolve_step(step: Any, folder: str) -> Any:
    if isinstance(step, Mapping):
        return {_resolve_step(use, folder): _resolve_model(use, each, folder) for use, each in step.items()}
    if isinstance(step, str):
        file, _, name = step.rpartition(":")
        if file.endswith(".py"):
            return f"{os.path.abspath(os.path.join(folder, os.path.expanduser(file)))}:{name}"
    return step


def _resolve_model(use: Any, options: Any, folder: str) -> Any:
    model = options.get("model") if use == "estimate_depth" and isinstance(options, Mapping) else None
    if not isinstance(model, str | os.PathLike):
        return options
    path = os.path.abspath(os.path.join(folder, os.path.expanduser(model)))
    return {**options, "model": path if model and storage.is_folder(path) else os.fspath(model)}


def _resolve_output(output: Any, folder: str) -> Any:
    if isinstance(output, Output):
        output = output.model_dump(exclude_none=True)
    if isinstance(output, str | os.PathLike):
        output = {"path": output}
    if not isinstance(output, Mapping):
        return output
    if _is_path(audio := output.get("audio", "")):
        sound = join(os.path.abspath(folder), os.path.expanduser(audio))
        output = {**output, "audio": normal(without_secret(sound))}
    if not isinstance(output.get("path"), str | os.PathLike):
        return output
    refuse_url(os.fsdecode(output["path"]))
    path = os.path.join(literal(os.path.abspath(folder)), os.path.expanduser(output["path"]))
    return {**output, "path": os.path.normpath(path)}


def _is_path(audio: Any) -> bool:
    """A string such as "no" is a boolean."""
    try:
        TypeAdapter(bool).validate_python(audio)
    except ValidationError:
        return isinstance(audio, str | os.PathLike) and audio != ""
    return False


def refuse_url(path: str) -> None:
    """Or a folder called `s3:` would be made."""
    if start := origin(path):
        raise OutputError(
            f"An output is a {start.partition('://')[0]}:// URL, but results are written only to disks.",
            "Write to a folder, and copy that to the bucket afterwards.",
        )


def literal(path: str) -> str:
    """The output pattern that means exactly this path, whatever braces it has."""
    return path.replace("{", "{{").replace("}", "}}")


def split_pattern(path: str) -> tuple[str, str]:
    """The deepest folder that is the same for all samples, and the rest of the pattern."""
    fixed = ""
    for text, placeholder, _, _ in string.Formatter().parse(path):
        fixed += text
        if placeholder is not None:
            break
    refuse_url(path)
    folder = os.path.dirname(fixed)
    return os.path.abspath(folder), os.path.normpath(path.removeprefix(literal(folder))).lstrip(os.sep)


def record_folder(folder: str, tail: str) -> str:
    return os.path.join(folder, ".framepipe", hashlib.sha256(os.fsencode(tail)).hexdigest()[:12])


def _is_absurd(spec: str) -> bool:
    """Whether a placeholder's format is nested, makes a character of a number, or is wider than any name."""
    return "{" in spec or spec.endswith("c") or any(int(n) > _LONGEST_NAME for n in re.findall(r"\d+", spec))


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def _placeholders(path: str) -> set[str]:
    return {name for _, name, _, _ in string.Formatter().parse(path) if name is not None}
