"""Coloured depth beside colour or over it, as a contact sheet or a video."""

import os
import warnings
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from framepipe.batch import Batch
from framepipe.config.output import VIDEO_SUFFIXES, literal
from framepipe.config.schema import Config
from framepipe.errors import ConfigError, DecodeError
from framepipe.loader.pipeline import Pipeline
from framepipe.process.colormap import Colorize, colorize
from framepipe.process.pictures import nearest
from framepipe.survey.sampling import Progress, frame_by_frame, no_progress, spread
from framepipe.survey.sheet import Picture, contact_sheet
from framepipe.write import Writer, write_image

Size = tuple[int, int]
"""Height and width."""

SHEET_SUFFIXES = (".png", ".jpg", ".jpeg")
SHEET_SAMPLES = 12

_RANGE_SAMPLES = 16
_MOST_PIXELS_ON_A_SHEET = 3_000_000
_TILE_PIXELS = (320 * 240, 960 * 720)  # the least and the most, for the colour half
_VIDEO_WIDTH = 1920  # the most, for the colour half: many players stop at 4096


@dataclass(frozen=True)
class Preview:
    path: str
    samples: int
    near: float | None
    far: float | None


def preview(
    config: Config,
    path: str,
    colours: Colorize,
    *,
    samples: int | None = None,
    overlay: bool = False,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> Preview:
    """Write `samples` evenly spaced samples: by default a few on a sheet, or all of them in a video."""
    suffix = os.path.splitext(path)[1].lower()
    if suffix not in (*SHEET_SUFFIXES, *VIDEO_SUFFIXES):
        raise ConfigError(
            f"A preview cannot be written to '{path}'.",
            f"End it in {', '.join(SHEET_SUFFIXES)} for a sheet, or {', '.join(VIDEO_SUFFIXES)} for a video.",
        )
    visible = tuple(step for step in config.transforms if getattr(step, "normalize", None) is None)
    with Pipeline.from_config(frame_by_frame(config, transforms=visible)) as pipe:
        if overlay and not pipe.config.depth:
            raise ConfigError("--overlay lays depth over colour, but there is no depth.", "Give --depth too.")
        if pipe.config.depth:
            meaning = (pipe.catalog.meanings or {}).get("depth")
            colours.relative = colours.relative or bool(meaning and meaning.is_relative)
            colours.calibrate(pipe.batches(spread(len(pipe), _RANGE_SAMPLES)))
        is_video = suffix in VIDEO_SUFFIXES
        rows = spread(len(pipe), samples or (len(pipe) if is_video else SHEET_SAMPLES))
        written = (_video if is_video else _sheet)(pipe, rows, colours, overlay, path, overwrite, progress)
    return Preview(path, written, *((colours.near, colours.far) if pipe.config.depth else (None, None)))


def _video(
    pipe: Pipeline,
    rows: list[int],
    colours: Colorize,
    overlay: bool,
    path: str,
    overwrite: bool,
    progress: Progress,
) -> int:
    sizes, written = None, 0
    with (
        warnings.catch_warnings(),
        Writer({"preview": literal(path)}, overwrite=overwrite, source=pipe) as writer,
        progress(len(rows)) as advance,
    ):
        warnings.filterwarnings("ignore", "A video that joins")  # a preview needs no sound
        for batch in pipe.batches(rows):
            sizes = sizes or _sizes(batch, min(1, _VIDEO_WIDTH / batch.img.shape[-1]))
            writer.write(batch, preview=_picture(batch, colours, sizes, overlay))
            written += 1
            advance(1)
    return written


def _sheet(
    pipe: Pipeline,
    rows: list[int],
    colours: Colorize,
    overlay: bool,
    path: str,
    overwrite: bool,
    progress: Progress,
) -> int:
    least, most = _TILE_PIXELS
    most = max(min(most, _MOST_PIXELS_ON_A_SHEET // (2 * len(rows))), least)
    tiles = []
    with progress(len(rows)) as advance:
        for batch in pipe.batches(rows):
            pixels = batch.img[0, 0].numel()
            sizes = _sizes(batch, (min(max(pixels, least), most) / pixels) ** 0.5)
            label = os.path.basename(batch.file[0])
            if len(pipe.catalog.sequence_names) > 1:
                label = f"{batch.sequence[0]}: {label}"
            tiles.append((_on_host(_picture(batch, colours, sizes, overlay)), label))
            advance(1)
    if not tiles:
        raise DecodeError("None of the samples to show could be read.", "See why with `framepipe check`.")
    sheet = contact_sheet(tiles, _scale(pipe.config, colours))
    write_image(path, torch.from_numpy(sheet).permute(2, 0, 1), overwrite=overwrite, source=pipe)
    return len(tiles)


def _sizes(batch: Batch, factor: float) -> list[Size]:
    """For colour and depth: one height, and each its own shape."""
    height = max(round(batch.img.shape[-2] * factor), 1)
    shown = (each for each in (batch.img, batch.depth) if each is not None)
    return [(height, max(round(height * each.shape[-1] / each.shape[-2]), 1)) for each in shown]


def _picture(batch: Batch, colours: Colorize, sizes: list[Size], overlay: bool) -> Tensor:
    img = batch.img
    if img.shape[-2:] != sizes[0]:
        img = interpolate(img.float(), sizes[0], mode="bilinear", antialias=True).round().byte()
    if batch.depth is None or batch.valid is None:
        return img
    if not colours.relative:
        batch.valid = batch.valid & (batch.depth != 0)  # no distance, whatever the unit
    # Nearest, so that every colour shown is a depth that was measured.
    depth = nearest(colours(batch)["colorize"], sizes[0 if overlay else 1])
    if overlay:
        return torch.where(nearest(batch.valid, sizes[0]), img // 2 + depth // 2, img // 2)
    return torch.cat([img, depth], dim=-1)


def _scale(config: Config, colours: Colorize) -> tuple[Picture, str, str] | None:
    if config.depth is None:
        return None
    ramp = colorize(torch.linspace(0, 1, 256).view(1, 1, 1, -1), near=0, far=1, colormap=colours.colormap)
    unit = "m" if config.depth.in_meters else "as stored"
    near, far = (f"{float(f'{end:.4g}'):g}" for end in (colours.near, colours.far))  # 14070, not 1.407e+04
    return _on_host(ramp), near, f"{far} {unit}; holes are black"


def _on_host(pictures: Tensor) -> Picture:
    return pictures[0].permute(1, 2, 0).numpy(force=True)
