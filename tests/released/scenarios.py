"""Pipelines whose results no release may change, and the script that recorded them.

    PYTHONPATH=<a checkout of d680398> python tests/released/scenarios.py

Only the public interface is used, and only results that no library's version or device can change.
"""

import base64
import hashlib
import io
import itertools
import json
import pickle
import shutil
import tempfile
import zipfile
from pathlib import Path

import av
import cv2
import numpy as np
import OpenEXR
import torch
from PIL import Image, PngImagePlugin
from torch.utils.data import DistributedSampler

from framepipe import Pipeline, resident

HERE = Path(__file__).parent
RECORD = HERE / "d680398.json"
FIRST_FILES = HERE / "first_files.zip"
"""A state holds the size of each stream's first file, which another version of an encoder would change."""
FRAMES, SIZE = 13, (24, 32)
FIELDS = (
    *("img", "depth", "valid", "file", "index", "timestamp", "repeated", "sequence", "padded"),
    *("intrinsics", "pose", "pose_valid"),
)
ROUNDED = ("timestamp", "intrinsics", "pose")


class Rotating:
    """A sampler with another order in each epoch, and a sample that comes twice."""

    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return FRAMES + 1

    def __iter__(self):
        return ((5 * place + self.epoch) % FRAMES for place in range(len(self)))


def shard(rank, world_size, **keys):
    return {"shard": {"rank": rank, "world_size": world_size, **keys}}


def depth(path, **keys):
    return {"depth": {"path": path, **keys}}


SCENE = {"root": "scene", **depth("depth", units_per_meter=1000), "stop": 7}
CAMERA = {"camera": {"intrinsics": "K.txt", "poses": "poses.txt"}}
VIDEO = {"root": "scene", "img": "rgb.mp4", **depth("depth.mkv", units_per_meter=1000)}
STACK = {"img": "long.npy", "depth": None, "shuffle": True, "batch_size": 64}
SHUFFLED = {"shuffle": True, "seed": 7}
DRAWN = {**SHUFFLED, "transforms": [{"random_crop": [16, 20]}, {"random_flip": 0.5}]}
SKIPPING = {"img": "damaged", "on_error": "skip", **DRAWN}
FLOW = {"extra": {"flow": "flow", "mask": "mask"}}

SCENARIOS = {
    "plain": {},
    "slice": {"start": 1, "stop": -1, "step": 2, "batch_size": 1},
    "shuffle": {"shuffle": True},
    "shuffle, seed, drop_last": {**SHUFFLED, "drop_last": True},
    "shard with fillers": {**DRAWN, **shard(2, 3), "batch_size": 2},
    "shard, uneven": {**DRAWN, **shard(2, 3, even=False), "batch_size": 2},
    "shard, drop_last": {**DRAWN, **shard(0, 2), "drop_last": True},
    "windows": {"window": {"length": 3, "stride": 2, "dilation": 2}, "batch_size": 2},
    "windows, padded and drawn": {**DRAWN, "window": {"length": 4, "stride": 2, "pad": True}},
    "sampler": {"sampler": Rotating, "transforms": DRAWN["transforms"]},
    "sampler, sharded": {"sampler": Rotating, **shard(1, 3), "batch_size": 2},
    "DistributedSampler": {
        "sampler": lambda: DistributedSampler(range(FRAMES), 2, 1, shuffle=False),
        "shard": "none",
    },
    "batch_sampler": {"batch_sampler": [[3, 1], [12], [0, 0, 5], [7, 8]], "batch_size": None},
    "pools of a stack": STACK,
    "pools, sharded": {**STACK, **shard(3, 4)},
    "pools of windows": {**STACK, "window": {"length": 4, "stride": 4}},
    "pools of videos": {
        "root": "clips/*",
        "img": "rgb.mkv",
        "depth": None,
        "shuffle": True,
        "batch_size": 64,
    },
    "skip": SKIPPING,
    "skip, in step": {**SKIPPING, **shard(0, 2), "batch_size": 2},
    "skip, in step, batch 1": {**SKIPPING, **shard(1, 2), "batch_size": 1},
    "cache: host": {**DRAWN, "cache": "host"},
    "cache: device, in part": {**DRAWN, "cache": "device", "cache_limit": 20_000},
    "flow follows": {**FLOW, **SHUFFLED, "transforms": [{"random_flip": {"p": 0.5, "axis": "vertical"}}]},
    "pad, crop, flip, normalize": {
        "transforms": [
            {"pad": {"size": [31, 37], "align": "center"}},
            {"center_crop": [28, 21]},
            {"flip": "horizontal"},
            {"normalize": "imagenet"},
        ]
    },
    "resize": {**FLOW, **SHUFFLED, "transforms": [{"resize": [12, 16]}, {"random_crop": 8}]},
    "color_jitter": {
        **SHUFFLED,
        "transforms": [{"color_jitter": {"brightness": 0.5, "contrast": 0.3, "saturation": 0.3, "hue": 0.1}}],
    },
    **{
        dtype: {"img": {"path": "rgb", "dtype": dtype}, **depth("depth", units_per_meter=5000, dtype=dtype)}
        for dtype in ("float16", "bfloat16", "float32", "float64")
    },
    **{dtype: depth("depth", dtype=dtype) for dtype in ("uint16", "int32")},
    "16-bit and 4-channel images": {
        "img": "kitti_flow",
        "extra": {"rgba": {"path": "rgba", "kind": "image"}},
    },
    "limits": depth("depth", units_per_meter=1000, min=5, max=50, invalid=[0, 65535]),
    "region and channel": {
        "img": {"path": "rgb", "region": "right"},
        **depth("rgb", channel="G", region="left"),
    },
    "rotated_bits": depth("depth", encoding="rotated_bits", units_per_meter=1000),
    "packed_float16": depth("depth", encoding="packed_float16"),
    "packed_float32": depth("rgba", encoding="packed_float32"),
    "log": depth("depth", encoding="log"),
    "frame_range": depth("iw3", encoding="frame_range"),
    "disparity": depth("depth", encoding={"name": "disparity", "focal_px": 700, "baseline_m": 0.5}),
    "packed_flow": {"extra": {"flow": {"path": "kitti_flow", "encoding": "packed_flow"}}},
    **{kind: {**depth(kind), **SHUFFLED} for kind in ("npy", "npz", "exr", "pfm")},
    "npy with a unit": depth("npy", units_per_meter=10, max=4),
    "scene": {**SCENE, **CAMERA, **SHUFFLED, "transforms": [{"random_crop": 64}, {"random_flip": 0.5}]},
    "scene, jpeg": {**SCENE, "img": "jpeg"},
    "scene, video": {**VIDEO, "step": 3},
    "scene, video windows": {**VIDEO, **SHUFFLED, "window": {"length": 2, "stride": 5}, "batch_size": 2},
}
INEXACT = ("resize", "color_jitter", "scene, jpeg")
"""Their images may differ by a level from one device or library to the next, so only means are held."""
PICKLED = "windows, padded and drawn"


def noise(name, shape, dtype=np.uint8):
    """From a hash: NumPy does not promise to keep its generators' streams."""
    data = hashlib.shake_128(name.encode()).digest(int(np.prod(shape)) * np.dtype(dtype).itemsize)
    return np.frombuffer(data, dtype).reshape(shape).copy()


def build(parent):
    """The folder of the scenarios' files. Its name is that of their sequence."""
    folder = parent.resolve() / "data"
    shutil.copytree(HERE.parents[1] / "sample_media", folder / "scene")
    np.save(folder / "long.npy", noise("long", (1100, 6, 8, 3)))
    for number in range(FRAMES):
        _frame(folder, number)
    shutil.copytree(folder / "rgb", folder / "damaged")
    for number in (2, 3, 9):
        path = folder / "damaged" / f"{number:03d}.png"
        path.write_bytes(path.read_bytes()[:200])
    for number, frames in enumerate((45, 400, 200)):
        _clip(folder / "clips" / str(number) / "rgb.mkv", noise(f"clip {number}", (frames, 24, 16)))
    if not FIRST_FILES.exists():
        with zipfile.ZipFile(FIRST_FILES, "w") as archive:
            for path in [*sorted(folder.glob("*/000.*")), folder / "clips/0/rgb.mkv"]:
                archive.write(path, path.relative_to(folder))
    shutil.unpack_archive(FIRST_FILES, folder)
    return folder


def _frame(folder, number):
    def path(stream, suffix="png"):
        (folder / stream).mkdir(exist_ok=True)
        return str(folder / stream / f"{number:03d}.{suffix}")

    codes = noise(f"depth {number}", SIZE, "<u2")
    codes[:2, :3], codes[5, 5] = 0, 65535
    floats = codes.astype(np.float32) / 1024
    floats[3, :3] = np.nan, np.inf, -1
    text = PngImagePlugin.PngInfo()
    text.add_text("iw3_min_depth_value", str(number / 4))
    text.add_text("iw3_max_depth_value", str(number + 2.5))
    cv2.imwrite(path("rgb"), noise(f"rgb {number}", (*SIZE, 3)))
    cv2.imwrite(path("rgba"), noise(f"rgba {number}", (*SIZE, 4)))
    cv2.imwrite(path("mask"), noise(f"mask {number}", SIZE))
    cv2.imwrite(path("kitti_flow"), noise(f"kitti {number}", (*SIZE, 3), "<u2"))
    cv2.imwrite(path("depth"), codes)
    Image.fromarray(codes).save(path("iw3"), pnginfo=text)
    np.save(path("flow", "npy"), noise(f"flow {number}", (*SIZE, 2), np.int8).astype(np.float32) / 8)
    np.save(path("npy", "npy"), floats)
    np.savez_compressed(path("npz", "npz"), depth=floats)
    OpenEXR.File({"compression": OpenEXR.ZIP_COMPRESSION}, {"Z": floats}).write(path("exr", "exr"))
    Path(path("pfm", "pfm")).write_bytes(b"Pf\n32 24\n-1.0\n" + floats[::-1].tobytes())


def _clip(path, frames):
    """Lossless, so that its pixels do not depend on the encoder's version."""
    path.parent.mkdir(parents=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", rate=25)
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = 16, 16, "yuv420p"
        for planes in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        container.mux(stream.encode())


def open_scenario(name, folder, device):
    keys = {"root": ".", "img": "rgb", "depth": "depth", "batch_size": 3, **SCENARIOS[name]}
    if "sampler" in keys:
        keys["sampler"] = keys["sampler"]()
    return Pipeline(**{**keys, "root": str(folder / keys["root"]), "device": device})


def play(name, folder, device):
    """An epoch and one batch, the state then, and the rest of that second epoch."""
    with open_scenario(name, folder, device) as pipe:
        result = {"length": len(pipe), "first epoch": summary(pipe, name, folder)}
        loop = iter(pipe)
        result["next batch"] = digest(summary(itertools.islice(loop, 1), name, folder)["digests"])
        result["state"] = pipe.state_dict()
        result["rest"] = summary(loop, name, folder)
        result["last state"] = pipe.state_dict()
        result["skipped"] = [each["index"] for each in pipe.stats()["skipped"]]
        if not result["skipped"]:
            chosen = [pipe.fetch([2, 0, 2]), *pipe.batches([1, 0])]
            result["chosen"] = digest(summary(chosen, name, folder)["digests"])
    return result


def summary(batches, name, folder):
    """The first samples' numbers, to read, and a digest of each field over all the batches."""
    rows = [{**{field: batch[field] for field in FIELDS}, **batch.extra} for batch in batches]
    result = {"order": [number for row in rows for number in row["index"].tolist()][:14]}
    if name in INEXACT:
        result["means"] = [mean for row in rows for mean in _means(row.pop("img"))]
    result["digests"] = {
        field: digest([_plain(field, row[field], folder) for row in rows])
        for field in rows[0]
        if rows[0][field] is not None
    }
    return result


def digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


def _means(img):
    return img.double().mean((2, 3)).round(decimals=2).flatten().tolist()


def _plain(field, value, folder):
    if isinstance(value, list):
        return [_plain(field, each, folder) for each in value]
    if isinstance(value, str):
        return value.replace(str(folder), "").replace("\\", "/")
    form, value = [str(value.dtype), *value.shape], value.cpu()
    if field in ROUNDED:
        value = value.double().nan_to_num(-1).round(decimals=3) + 0.0  # which makes -0.0 plain 0.0
    return [*form, hashlib.sha256(value.contiguous().view(torch.uint8).numpy()).hexdigest()]


def resident_orders(device):
    loader = resident(torch.arange(11), batch_size=4, shuffle=True, seed=3, device=device)
    return [[rows.tolist() for (rows,) in loader] for _ in range(2)]


def pickled(pipe, folder):
    """As text, with the folder left out of each path."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            inside = isinstance(value, str) and value.startswith(str(folder))
            return "." + value.removeprefix(str(folder)) if inside else None

    Pickler(file := io.BytesIO(), 4).dump(pipe)
    return base64.b64encode(file.getvalue()).decode()


def unpickled(text, folder):
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, path):
            return str(folder / path)

        def find_class(self, module, name):
            old = np.__version__.startswith("1.")  # NumPy 2 renamed the module
            return super().find_class(module.replace("numpy._core", "numpy.core") if old else module, name)

    return Unpickler(io.BytesIO(base64.b64decode(text))).load()


def record():
    with tempfile.TemporaryDirectory() as temporary:
        folder = build(Path(temporary))
        results = {name: play(name, folder, "cpu") for name in SCENARIOS}
        pipe = open_scenario(PICKLED, folder, "auto")
        pipe.load_state_dict(results[PICKLED]["state"])
        results["pickle"] = pickled(pipe, folder)
    results["resident"] = resident_orders("cpu")
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(result)}" for name, result in results.items())
    RECORD.write_text(f"{{\n{lines}\n}}\n", encoding="utf-8", newline="\n")


if __name__ == "__main__":
    record()
