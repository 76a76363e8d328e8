"""Files that release d680398 wrote or shipped, and the script that put them in `stored.zip`.

    PYTHONPATH=<a checkout of d680398> python tests/released/stored.py

yaml/      its pipelines/, its manual's examples, and what its `init` and `preset` wrote
yaml.json  how it understood each of those
stopped/   a project whose runs were stopped at the sixth frame
whole/     what the same runs wrote when nothing stopped them
index      its cached index of stopped/rgb.mp4
"""

import contextlib
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import av
import cv2
import numpy as np
import yaml

import framepipe
from framepipe import Error, Pipeline
from framepipe.config.load import load_config
from framepipe.run import run

ARCHIVE = Path(__file__).with_name("stored.zip")
SAMPLE_MEDIA = Path(__file__).parents[2] / "sample_media"
FRAMES, STOP = 8, 5
STOPPER = f"""import os


def stop(batch):
    if "STOP" in os.environ and {STOP} in batch.index:
        raise RuntimeError("stop here")
"""
PROJECT = {
    "img": "rgb.mp4",
    "depth": {"path": "depth", "units_per_meter": 1000},
    "camera": {"intrinsics": {"fx": 28, "fy": 28, "cx": 15.5, "cy": 11.5}, "poses": "poses.txt"},
    "transforms": [{"random_flip": 0.5}],
    "process": ["colorize", "stereo", "normals", {"points": {"step": 2}}, "stopper.py:stop"],
}
RUNS = {
    "frames": {
        "depth": {"path": "frames/{name}.png", "units_per_meter": 1000},
        "colorize": "frames/colour/{index:03d}.png",
        "normals": "frames/{name}.npy",
        "points": "frames/{name}.ply",
    },
    "video": {
        "stereo": {"path": "video/stereo.mkv", "codec": "ffv1", "segment_frames": 2},
        "depth": {"path": "video/depth.mkv", "units_per_meter": 1000},
    },
    "stack": {"depth": {"path": "stack/depth.npy", "segment_frames": 2}},
    "cloud": {"points": {"path": "cloud/all.ply", "segment_frames": 2}},
}


def unpack(folder):
    """With the sample scene where the YAML files look for it."""
    shutil.unpack_archive(ARCHIVE, folder)
    shutil.copytree(SAMPLE_MEDIA, folder / "yaml" / "sample_media")
    return folder


def understood(file, folder):
    """Every key's value, defaults included, and the samples if the file's data is at hand."""
    preset = file.parent.name == "preset"
    keys = load_config(file, {"root": "."} if preset else {}).model_dump(warnings=False)
    result = {"keys": keys | {"root": None} if preset else keys}
    if not preset:
        with Pipeline.from_yaml(file, device="cpu") as pipe:
            batch = next(iter(pipe))
            result |= {"batches": len(pipe), "file": batch.file, "shape": list(batch.img.shape)}
            result["depth"] = None if batch.depth is None else batch.depth.double().sum().item()
    return _portable(json.loads(json.dumps(result, default=str)), str(folder))


def _portable(value, folder):
    if isinstance(value, dict):
        return {_portable(key, folder): _portable(each, folder) for key, each in value.items()}
    if isinstance(value, list):
        return [_portable(each, folder) for each in value]
    return value.replace(folder, "").replace("\\", "/") if isinstance(value, str) else value


def _printed(*words):
    return subprocess.check_output([sys.executable, "-P", "-m", "framepipe", *words], text=True)


def _small_pair(number):
    files = (SAMPLE_MEDIA / name / f"{3 * number:06d}.png" for name in ("rgb", "depth"))
    return [cv2.imread(str(file), cv2.IMREAD_UNCHANGED)[::10, ::10] for file in files]


def _write_yaml(folder, release):
    shutil.copytree(release / "pipelines", folder / "pipelines")
    shutil.copytree(SAMPLE_MEDIA, folder / "sample_media")
    for page in release.glob("docs/*.md"):
        for number, text in enumerate(re.findall(r"^```yaml\n(.*?)^```", page.read_text(), re.M | re.S)):
            (folder / f"{page.stem}-{number}.yaml").write_text(text)
    for number, take in itertools.product(range(2), ("tum", "takes/a", "takes/b")):
        name = f"1305031229.{number}28748" if take == "tum" else f"frame_{number}"
        for stream, frame in zip(("rgb", "depth"), _small_pair(number), strict=True):
            (folder / take / stream).mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(folder / take / stream / f"{name}.png"), frame[:8, :8])
    (folder / "tum/groundtruth.txt").write_text(
        "".join(f"1305031229.{n} {n} 0 0 0 0 0 1\n" for n in range(3))
    )
    for name in ("sample_media", "tum", "takes"):
        _printed("init", str(folder / name), "-o", str(folder / f"init-{name}.yaml"))
    (folder / "preset").mkdir()
    for preset in release.glob("framepipe/config/presets/*.yaml"):
        (folder / "preset" / preset.name).write_text(_printed("preset", preset.stem))


def _write_project(folder):
    (folder / "depth").mkdir(parents=True)
    with av.open(str(folder / "rgb.mp4"), "w") as container:
        stream = container.add_stream("libx264", rate=25, options={"g": "4", "bf": "2"})
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = 32, 24, "yuv420p"
        for number in range(FRAMES):
            img, depth = _small_pair(number)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(img), "bgr24")))
            cv2.imwrite(str(folder / "depth" / f"{number:06d}.png"), depth)
        container.mux(stream.encode())
    poses = (SAMPLE_MEDIA / "poses.txt").read_text().splitlines(keepends=True)
    (folder / "poses.txt").write_text("".join(poses[::3]))
    (folder / "stopper.py").write_text(STOPPER)
    for name, output in RUNS.items():
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(PROJECT | {"output": output}, sort_keys=False))


def _run_all(folder):
    for name in RUNS:
        with contextlib.suppress(Error if "STOP" in os.environ else ()):
            run(Pipeline.from_yaml(folder / f"{name}.yaml", device="cpu"))


def record(folder, cache):
    _write_yaml(folder / "yaml", Path(framepipe.__file__).parents[1])
    files = sorted(folder.glob("yaml/**/*.yaml"))
    meanings = {file.relative_to(folder).as_posix(): understood(file, folder) for file in files}
    (folder / "yaml.json").write_text(json.dumps(meanings))
    shutil.rmtree(folder / "yaml" / "sample_media")

    _write_project(folder / "stopped")
    shutil.copytree(folder / "stopped", cache / "whole")
    _run_all(cache / "whole")
    for name in RUNS:
        shutil.copytree(cache / "whole" / name, folder / "whole" / name, ignore=shutil.ignore_patterns(".*"))
    shutil.rmtree(cache / "videos")
    os.environ["STOP"] = "1"
    _run_all(folder / "stopped")
    [index] = cache.glob("videos/*")
    shutil.copy(index, folder / "index")

    with zipfile.ZipFile(ARCHIVE, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(folder.rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                archive.write(path, path.relative_to(folder))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as made, tempfile.TemporaryDirectory() as cached:
        os.environ["FRAMEPIPE_CACHE"] = cached
        record(Path(made), Path(cached))
