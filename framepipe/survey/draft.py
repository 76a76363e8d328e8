"""A commented YAML file for a folder, which says what the files do not tell."""

import os
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field

from framepipe import storage
from framepipe.catalog.build import examine
from framepipe.catalog.cameras.calibration import colmap
from framepipe.catalog.files.names import natural_order
from framepipe.catalog.files.patterns import expand, scan
from framepipe.catalog.source import Media
from framepipe.config import presets
from framepipe.config.layer import absolute
from framepipe.config.load import load_config
from framepipe.config.schema import Config
from framepipe.config.yaml_keys import parse_yaml
from framepipe.storage.paths import is_url, join, parent
from framepipe.survey.layout import Layout, recognise
from framepipe.survey.series import Series
from framepipe.wording import counted

_INTRINSICS = re.compile(r"(k|.*(intrinsic|camera_matrix).*)\.(txt|csv|json|ya?ml)", re.IGNORECASE)
_POSES = re.compile(r"poses?|.*(pose|traj|groundtruth|odometry)\D*\.(txt|csv|log)", re.IGNORECASE)
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufeff]")
_MAX_UNUSED = 10
_MAX_STEPS_UP = 2

_HEAD = "# A framepipe pipeline. Try it with `framepipe check`, `preview` and `run`.\nversion: 1"
_TAIL = """
batch_size: 1

# For `framepipe run`, a 3D video and a point cloud a frame (which needs intrinsics) would be:
# process: [stereo, points]
# output: {stereo: out/stereo.mp4, points: 'out/points/{name}.ply'}"""


@dataclass
class Draft:
    text: str = ""
    preset: str | None = None
    samples: int = 0
    sequences: int = 0
    unknown: dict[str, str] = field(default_factory=dict)
    """By key, what the user has to supply."""
    faults: list[str] = field(default_factory=list)
    """What keeps the pipeline from running as it stands."""
    warnings: list[str] = field(default_factory=list)


@storage.remembering()
def draft_pipeline(folder: str, home: str) -> Draft:
    """Describe `folder`, or one clip, for a YAML file that will lie in the folder `home`."""
    top = absolute(folder, "") if is_url(folder) else os.path.realpath(os.path.expanduser(folder))
    layout, home = recognise(top), os.path.realpath(home)
    draft = Draft(preset=layout.preset)
    roots = [_path(each, home) for each in ([layout.glob] if layout.glob else layout.roots)]
    root = f"root: {roots[0]}" if len(roots) == 1 else "\n  - ".join(["root:", *roots])
    if len(layout.roots) > 1:
        root = f"# {len(layout.roots):,} folders, each a sequence.\n{root}"
    keys = _preset(layout) if layout.preset else _streams(layout, draft)
    body = "\n".join([_HEAD, root, "", *keys])
    if not layout.preset:
        body += _camera(layout, _config(body, home), draft)
    catalog, findings = examine(_config(body, home))
    if catalog is not None:
        draft.samples, draft.sequences = len(catalog), len(catalog.sequence_names)
    draft.faults = [f"{type(fault).__name__}: {fault}" for fault in findings.faults]
    draft.warnings = findings.warnings
    faults = ["", "# To mend first:", *map(_comment, draft.faults[:3])] if draft.faults else []
    draft.text = "\n".join([body, *_unused(layout), *faults, _TAIL]) + "\n"
    return draft


def _preset(layout: Layout) -> list[str]:
    assert layout.preset
    title, *keys = presets.text(layout.preset).splitlines()
    lines = [
        f"# Laid out like {title.removeprefix('# ')}.",
        "# The unit and camera are that source's: if the data comes from elsewhere, override them below.",
        f"preset: {layout.preset}",
        "# The preset sets:",
        *(f"#   {line}" for line in keys if not line.startswith("version")),
    ]
    extra = parse_yaml("\n".join(keys), layout.preset)[0].get("extra", {})
    absent = [
        name
        for name, stream in extra.items()
        if not stream.get("optional") and not any(expand(join(layout.roots[0], stream["path"])))
    ]
    if absent:
        lines += ["", "# Not in this folder.", "extra:", *(f"  {name}: null" for name in absent)]
    return lines


def _streams(layout: Layout, draft: Draft) -> list[str]:
    assert layout.img
    root, depth = layout.roots[0], layout.depth
    lines = _stream("img", layout.img, root)
    if depth is None:
        draft.unknown["depth"] = (
            "None was found. Give its path, and a region or channel if it is part of the colour files."
        )
        return [*lines, "", _comment(draft.unknown["depth"]), "# depth: depth"]
    if depth.note.relative:
        return [*lines, "", *_stream("depth", depth, root), "  relative: true  # The files note its range."]
    if depth.note.unit:
        stated = f"  units_per_meter: file  # It states {depth.note.unit:g}."
        return [*lines, "", *_stream("depth", depth, root), stated]
    low, high = depth.values or (0, 0)
    unit = (
        "The files do not state their unit, so depth comes as stored. For metres, give the stored value of "
        f"one metre: 1000 for millimetres, 1 for metres. One frame's values run from {low:.5g} to {high:.5g}."
    )
    if depth.bits == 8:
        unit += (
            " But 8-bit depth is often relative, with larger values nearer. Then give no unit, "
            "and use `preview --relative` and process: [stereo: {relative: true}]"
        )
    draft.unknown["depth.units_per_meter"] = unit
    advice = _comment(f"{textwrap.fill(unit, 96)}\nunits_per_meter: 1000")
    return [*lines, "", *_stream("depth", depth, root), textwrap.indent(advice, "  ")]


def _stream(name: str, series: Series, root: str) -> list[str]:
    track = [] if series.track is None else [f"  {series.track_key}: {_quoted(str(series.track))}"]
    return [f"{name}:  # {_described(series)}", f"  path: {_quoted(series.path(root))}", *track]


def _camera(layout: Layout, config: Config, draft: Draft) -> str:
    """Intrinsics are set if a file really holds them. Poses are only offered: their axes are unknown."""
    root = layout.roots[0]
    names = natural_order([name for listed in scan(root) for name in listed])
    plain: dict[str, object] = dict(config) | {"depth": None, "pair": {}}
    for name in _colmap_models(layout):
        if _readable(plain, "path", name):
            return f"\n\n# A COLMAP model.\ncamera: {_quoted(name)}"
    intrinsics, poses = (
        next((name for name in filter(pattern.fullmatch, names) if _readable(plain, key, name)), None)
        for key, pattern in (("intrinsics", _INTRINSICS), ("poses", _POSES))
    )
    lines = ["", "", "camera:"]
    if intrinsics:
        lines.append(f"  intrinsics: {_quoted(intrinsics)}")
    elif recording := _calibrated_recording(layout, config):
        lines.append(f"  path: {_quoted(recording)}  # It states its cameras.")
    else:
        draft.unknown["camera.intrinsics"] = "None were found. Point clouds and normals need them."
        lines += [f"  # {draft.unknown['camera.intrinsics']}", "  # intrinsics: {fx: , fy: , cx: , cy: }"]
    if poses:
        draft.unknown["camera.poses"] = f"{poses} holds poses, but does not state their axes or direction."
        lines += [
            textwrap.indent(_comment(draft.unknown["camera.poses"]), "  "),
            "  # The axes may be opencv, opengl or ned; the direction camera_to_world or world_to_camera.",
            f"  # poses: {{path: {_quoted(poses)}, axes: opencv, direction: camera_to_world}}",
        ]
    return "\n".join(lines)


def _colmap_models(layout: Layout) -> Iterator[str]:
    """Their paths from the root: in it, or beside the folder of images."""
    assert layout.img
    root = layout.roots[0]
    for home in dict.fromkeys((root, max(root, parent(layout.img.folder), key=len))):
        files, folders = scan(home)
        for name in natural_order([*folders, *{"cameras.bin", "cameras.txt"}.intersection(files)]):
            if colmap.find_model(join(home, name), lambda warning: None):
                yield os.path.relpath(join(home, name), root).replace(os.sep, "/")


def _calibrated_recording(layout: Layout, config: Config) -> str | None:
    assert layout.img
    path = layout.img.path(layout.roots[0])
    return path if layout.img.media == Media.RECORDING and _readable(dict(config), "path", path) else None


def _readable(keys: dict[str, object], key: str, name: str) -> bool:
    catalog, findings = examine(load_config(None, keys | {"camera": {key: name}}))
    return catalog is not None and not findings.faults


def _unused(layout: Layout) -> list[str]:
    lines = ["", "# Also here, for img, depth or a stream under extra:"]
    for series in layout.unused[:_MAX_UNUSED]:
        track = "" if series.track is None else f", {series.track_key} {series.track}"
        lines.append(_comment(f"  {series.path(layout.roots[0])}{track}: {_described(series)}"))
    return lines if layout.unused else []


def _described(series: Series) -> str:
    return f"{counted(series.frames, 'clip' if series.counts_clips else 'frame')}; {series.format}"


def _config(text: str, home: str) -> Config:
    keys = parse_yaml(text, "the new file")[0]
    roots = keys["root"] if isinstance(keys["root"], list) else [keys["root"]]
    return load_config(None, keys | {"root": [join(home, root) for root in roots]})


def _path(path: str, home: str) -> str:
    """Relative where the data is near the file, so that the two can move together."""
    if not is_url(path) and os.path.splitdrive(path)[0] == os.path.splitdrive(home)[0]:
        relative = os.path.relpath(path, home)
        shared = os.path.commonpath([path, home])
        if relative.split(os.sep).count("..") <= _MAX_STEPS_UP and os.path.dirname(shared) != shared:
            path = relative
    return _quoted(path.replace(os.sep, "/"))


def _quoted(text: str) -> str:
    plain = re.fullmatch(r"[\w./][\w./-]*", text) and text.lower() != "null"
    if _UNPRINTABLE.search(text):
        return '"' + _printable(text.replace("\\", "\\\\").replace('"', '\\"')) + '"'
    return text if plain else "'" + text.replace("'", "''") + "'"


def _comment(text: str) -> str:
    return "\n".join(f"# {_printable(line)}" for line in text.splitlines())


def _printable(text: str) -> str:
    """With YAML's escapes for what it cannot hold, such as the bytes of a name that is not UTF-8."""
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
