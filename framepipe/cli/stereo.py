"""`framepipe stereo`: the keys of a run that makes 3D, for one clip or for each in a folder."""

import os
import re
from collections import Counter
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from framepipe.cli import output
from framepipe.cli.options import Json, Set
from framepipe.cli.run import Resume, StartAgain, report_text, run_with_progress
from framepipe.errors import ConfigError, Error
from framepipe.wording import some

if TYPE_CHECKING:
    from framepipe.config.schema import Config

NAME_ENDINGS = {
    "side_by_side": "_LRF_Full_SBS",
    "half_side_by_side": "_LR",
    "top_bottom": "_TBF_fulltb",
    "half_top_bottom": "_TB",
    "cross_eyed": "_RLF_cross",
    "anaglyph": "_redcyan",
}
"""By layout. Headsets' players go by the name."""
_TIME = re.compile(r"(\d+:){0,2}\d+(\.\d*)?")


def stereo(
    clip: Annotated[
        str, typer.Argument(metavar="CLIP", help="A video, a folder of frames, or a folder of videos.")
    ],
    path: Annotated[
        str,
        typer.Option(
            "-o", "--output", metavar="OUT", help="A video, a folder for videos, or frames: 'out/{name}.png'."
        ),
    ],
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME|FOLDER", help="A depth model. Default: Depth Anything V2 Small."),
    ] = None,
    depth: Annotated[
        str | None, typer.Option(metavar="PATH", help="Depth that you have, in place of a model.")
    ] = None,
    layout: Annotated[str, typer.Option(metavar="NAME", help=f"{', '.join(NAME_ENDINGS)}.")] = "side_by_side",
    strength: Annotated[
        float | None, typer.Option(metavar="SHARE", help="The most disparity, of the width. Default: 0.03.")
    ] = None,
    start: Annotated[str | None, typer.Option(metavar="TIME", help="Begin here: 90 or 1:30.")] = None,
    stop: Annotated[str | None, typer.Option(metavar="TIME", help="End before this.")] = None,
    settings: Set = None,
    resume: Resume = False,
    overwrite: StartAgain = False,
    as_json: Json = False,
) -> None:
    """Make a 3D video of a clip, with its sound.

    In a folder of videos each is a job of its own: finished ones are left alone, and a bad one does not
    stop the rest.
    """
    if model is not None and depth is not None:
        raise ConfigError("Both --model and --depth were given.", "Depth comes from one or the other.")
    if layout not in NAME_ENDINGS:
        raise ConfigError(f"--layout is '{layout}'.", f"Choose from {', '.join(NAME_ENDINGS)}.")
    if resume and overwrite:
        raise ConfigError("Both --resume and --overwrite were given.", "Choose one.")
    times = {"start_s": _seconds("--start", start), "stop_s": _seconds("--stop", stop)}
    recipe = _Recipe(model, layout, strength, times, settings or [])
    clip, path = os.path.expanduser(clip), os.path.expanduser(path)
    if clips := _clips_in(clip):
        _each_clip(clips, depth, path, recipe, overwrite=overwrite, as_json=as_json)
        return
    if _is_folder(path):
        path = recipe.video_in(path, _name_of(clip))
    report = run_with_progress(recipe.config(clip, depth, path), resume=resume, overwrite=overwrite)
    output.report(asdict(report), report_text(report), as_json=as_json)


@dataclass(frozen=True)
class _Recipe:
    model: str | None
    layout: str
    strength: float | None
    times: dict[str, float | None]
    settings: list[str]

    def video_in(self, folder: str, name: str) -> str:
        return os.path.join(folder, f"{name}{NAME_ENDINGS[self.layout]}.mp4")

    def config(self, clip: str, depth: str | None, path: str) -> "Config":
        import torch

        from framepipe import storage
        from framepipe.catalog.video.cache import load_index
        from framepipe.config.layer import merge
        from framepipe.config.load import load_config, parse_settings
        from framepipe.config.output import VIDEO_SUFFIXES, literal

        options: dict[str, Any] = {"layout": self.layout, "range": "shot"}
        options |= {} if self.strength is None else {"strength": self.strength}
        estimate = {"estimate_depth": {} if self.model is None else {"model": self.model}}
        to_video = path.lower().endswith(VIDEO_SUFFIXES)
        video = {"path": literal(path), "encoder": "auto", "stereo_tag": True}
        keys: dict[str, Any] = {
            "img": {"path": clip},
            "depth": None if depth is None else {"path": depth},
            "process": [*[estimate] * (depth is None), {"stereo": options}],
            "output": {"stereo": video if to_video else {"path": path}},
            "batch_size": 8 if torch.cuda.is_available() else 1,
            **self.times,
        }
        settings = parse_settings(self.settings)
        given = load_config(None, merge(keys, settings))
        if _is_video(clip) and storage.is_file(clip) and load_index(clip, given.img.track).hdr:
            if given.img.tone_map or not to_video:  # a still has no tags for HDR
                keys["img"]["tone_map"] = True
            else:
                keys["img"]["dtype"], options["bits"], keys["output"]["stereo"]["bits"] = "float16", 16, 10
        if given.depth and given.depth.model_fields_set <= {"path", "kind"}:
            keys["depth"] |= _noted_keys(given)
        return load_config(None, merge(keys, settings))


def _noted_keys(config: "Config") -> dict[str, Any]:
    """Those that read depth as it was written."""
    from framepipe.catalog.build import examine

    catalog, _ = examine(config)
    return catalog.meanings["depth"].note.keys if catalog and catalog.meanings else {}


def _each_clip(
    clips: list[str], depth: str | None, folder: str, recipe: _Recipe, *, overwrite: bool, as_json: bool
) -> None:
    from framepipe.extras import MissingExtraError
    from framepipe.process.estimate import ModelError

    if not _is_folder(folder):
        raise ConfigError(f"There is a video for each clip, but -o is '{folder}'.", "Name a folder.")
    reports, errors, stems = {}, {}, Counter(_stem(clip).casefold() for clip in clips)
    for number, clip in enumerate(clips, 1):
        name, path = os.path.basename(clip), recipe.video_in(folder, _stem(clip))
        if stems[_stem(clip).casefold()] > 1 and _made_from(path) != name:
            path = recipe.video_in(folder, name.replace(".", "_"))
        output.note(f"{name} ({number} of {len(clips)})")
        try:
            config = recipe.config(clip, depth and _depth_of(clip, depth), path)
            reports[name] = run_with_progress(config, resume=not overwrite, overwrite=overwrite)
        except (ModelError, MissingExtraError):
            raise  # the same for every clip
        except Error as error:
            output.show_error(error, traceback=False)
            errors[name] = f"{type(error).__name__}: {error}"
    result = {"clips": {name: asdict(report) for name, report in reports.items()}, "errors": errors}
    output.report(result, "\n".join(map(report_text, reports.values())), as_json=as_json)
    if errors:
        raise Error(f"{len(errors)} of {len(clips)} clips failed: {', '.join(errors)}")


def _made_from(video: str) -> str | None:
    """The name of the clip from which a run has begun this video."""
    from framepipe.config.output import Output, literal
    from framepipe.run.record import Record

    basis = Record(Output.model_validate(literal(video)).record_folder).read()
    return os.path.basename(str(basis.pipeline.get("img", {}).get("path"))) if basis else None


def _clips_in(folder: str) -> list[str]:
    """The videos of a folder, but for those that this command has made. None for anything else."""
    from framepipe import storage
    from framepipe.catalog.files.listing import is_frame
    from framepipe.catalog.files.names import natural_order
    from framepipe.catalog.files.patterns import scan

    files, folders = scan(folder) if storage.is_folder(folder) else ([], [])
    names = natural_order([name for name in files if _is_video(name)])
    made = [name for name in names if _stem(name).endswith(tuple(NAME_ENDINGS.values()))]
    if made and made == names:
        raise ConfigError(f"Every video in '{folder}' is named as 3D already, such as {made[0]}.")
    if names and (others := sum(is_frame(name) and not _is_video(name) for name in files)):
        output.note(
            f"Only the videos are taken, and not {others:,} other files. For frames, give a glob: '*.png'"
        )
    if names and folders:
        output.note(f"The folders in '{folder}' are left out: {some(natural_order(folders))}")
    if made:
        output.note(f"Left out, since they are named as 3D already: {', '.join(made)}")
    return [os.path.join(folder, name) for name in names if name not in made]


def _depth_of(clip: str, folder: str) -> str:
    from framepipe.catalog.files.listing import is_frame
    from framepipe.catalog.files.patterns import scan

    files, folders = scan(os.path.expanduser(folder))
    found = [name for name in files if is_frame(name) and _stem(name) == _stem(clip)]
    found += [name for name in folders if name == _stem(clip)]
    if len(found) != 1:
        raise ConfigError(
            f"'{folder}' has {len(found)} entries named {_stem(clip)}, for the depth of '{clip}'.",
            "Give each clip one video or folder of depth, under the clip's name.",
        )
    return os.path.join(folder, found[0])


def _is_video(path: str) -> bool:
    from framepipe.catalog.video.index import VIDEO_SUFFIXES

    return os.path.splitext(path)[1].lower() in VIDEO_SUFFIXES - {".gif"}


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) or not os.path.splitext(path)[1]


def _name_of(clip: str) -> str:
    """A video's stem, or the name of the folder that holds the frames."""
    from framepipe import storage
    from framepipe.catalog.files.patterns import is_pattern

    if storage.is_file(clip):
        return _stem(clip)
    while is_pattern(clip) and not storage.is_folder(clip):
        clip = os.path.dirname(clip)
    return os.path.basename(os.path.abspath(clip))


def _stem(path: str) -> str:
    return os.path.splitext(os.path.basename(os.path.abspath(path)))[0]


def _seconds(flag: str, time: str | None) -> float | None:
    if time is None:
        return None
    if not _TIME.fullmatch(time):
        raise ConfigError(f"{flag} is '{time}'.", "Give seconds, as in 90 or 1.5; or 1:30, or 1:02:30.")
    return sum(float(part) * 60.0**place for place, part in enumerate(reversed(time.split(":"))))
