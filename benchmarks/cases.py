"""What is measured: each case's workload, and who runs on it."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Contender:
    function: str  # "module:function" under contenders/; takes a Trial and the options, gives a Result
    options: dict[str, Any] = field(default_factory=dict)
    gpu_only: bool = False


@dataclass(frozen=True)
class Case:
    title: str
    workload: str
    batch_size: int
    contenders: dict[str, Contender]
    on_cpu: bool = False
    once: bool = False  # a repeat takes many seconds, and is steady


SMALL_MEMORY_LIMIT = "570MB"
"""The `memory_limit` of the cases that are to fit in DALI's memory: 1 GB more than an idle CUDA process."""
SMALL_HD_MEMORY_LIMIT = "480MB"
"""Less, since the two batches that a loop holds are larger."""
GROWING_LIMIT_MB = 200

LABELS = {
    "framepipe": "framepipe",
    "usual": "the usual script",
    "dataloader": "DataLoader",
    "dali": "DALI",
    "pynvvideocodec": "PyNvVideoCodec",
    "pyav": "PyAV",
    "torchcodec": "torchcodec",
    "webdataset": "webdataset",
    "script": "a script",
    "host": "framepipe, decoder: cpu",
    "ceiling": "ceiling",
    "opencv": "OpenCV's encoder alone",
    "torchvision": "torchvision's encoder alone",
}


def _framepipe(function: str = "pipeline:load", **options: Any) -> dict[str, Contender]:
    return {"framepipe": Contender(function, options)}


def _on_gpu(function: str, **options: Any) -> Contender:
    return Contender(function, options, gpu_only=True)


_USUAL = {"usual": Contender("dataloader:usual")}
_TUNED = {"dataloader": Contender("dataloader:tuned")}
_STILLS = {**_framepipe(), **_TUNED, "dali": _on_gpu("dali:stills")}
_ON_HOST = {**_framepipe(stop=2048), **_TUNED}
_SMALL = _framepipe(memory_limit=SMALL_MEMORY_LIMIT)
_GEFORCE = {"depth": None, "memory_limit": "700MB"}  # what `auto` gives a card of 8 GB
_AUGMENT = [{"random_crop": [448, 576]}, {"random_flip": 0.5}, {"normalize": "imagenet"}]
_CROP = {"size": [224, 224], "scale": [0.5, 1]}
_TWO_CAMERAS = {  # shaped as an Azure Kinect's: both lenses distort, and depth's is wider and tilted
    "intrinsics": {"fx": 525, "fy": 525, "cx": 319.5, "cy": 239.5},
    "distortion": [0.5, -2.7, 0.001, -0.001, 1.6, 0.4, -2.5, 1.5],
    "depth": {
        "intrinsics": {"fx": 504, "fy": 504, "cx": 321, "cy": 245},
        "distortion": [5.1, 3.3, 0.0001, -0.0001, 0.17, 5.4, 5.0, 0.9],
        "to_img": [[1, 0, 0, -0.032], [0, 0.995, 0.1, -0.002], [0, -0.1, 0.995, 0.004]],
    },
}


def _written(stream: str, suffix: str, **options: Any) -> dict[str, Contender]:
    options |= {"stream": stream, "suffix": suffix}
    return {
        **_framepipe("stills:with_framepipe", **options),
        "opencv": Contender("stills:opencv_alone", options),
    }


CASES = {
    "png": Case("640x480 PNG", "png", 32, {**_STILLS, **_USUAL}),
    "png_1gb": Case("640x480 PNG in 1 GB", "png", 32, _SMALL),
    "png_no_io_uring": Case(
        "640x480 PNG, io_uring forbidden", "png", 32, _framepipe("pipeline:without_io_uring")
    ),
    "png_batch_1": Case("640x480 PNG, batch 1", "png", 1, _framepipe()),
    "iw3": Case(
        "640x480 PNG with iw3's depth", "iw3", 32, _framepipe(depth_keys={"encoding": "frame_range"})
    ),
    "npy": Case("640x480 PNG with .npy depth", "npy", 32, {**_framepipe(), **_TUNED}),
    "exr": Case("640x480 PNG with ZIP .exr depth", "exr", 32, {**_framepipe(), **_TUNED}),
    "npz": Case("640x480 PNG with compressed .npz depth", "npz", 32, {**_framepipe(), **_TUNED}),
    "jpeg": Case("640x480 JPEG", "jpeg", 32, {**_STILLS, "ceiling": _on_gpu("jpeg_engines:alone")}),
    "hd_jpeg": Case(
        "1080p JPEG without JPEG engines, in 700 MB",
        "hd_jpeg",
        8,
        {
            "framepipe": _on_gpu("jpeg_engines:absent", **_GEFORCE),
            "host": Contender("pipeline:load", {**_GEFORCE, "decoder": "cpu"}),
        },
    ),
    "hd": Case("1080p PNG", "hd", 8, _STILLS),
    "hd_1gb": Case("1080p PNG in 1 GB", "hd", 8, _framepipe(memory_limit=SMALL_HD_MEMORY_LIMIT)),
    "growing_frames": Case(
        f"4K PNG after tiny frames, in {GROWING_LIMIT_MB} MB",
        "growing",
        1,
        _framepipe("scale:growing_frames", memory_limit=f"{GROWING_LIMIT_MB}MB"),
    ),
    "hd_batch_1": Case("1080p PNG, batch 1, float32", "hd", 1, {**_framepipe(dtype="float32"), **_USUAL}),
    "video": Case(
        "1080p H.264",
        "video",
        32,
        {
            **_framepipe(img="rgb.mp4", depth=None),
            "pynvvideocodec": _on_gpu("pynvvideocodec:one_decoder"),
            "dali": _on_gpu("dali:video"),
            "torchcodec": Contender("torchcodec:video"),
            "pyav": Contender("pyav:video"),
            "ceiling": _on_gpu("pynvvideocodec:every_engine"),
        },
    ),
    "video_depth_video": Case(
        "1080p H.264 with a depth video",
        "video",
        32,
        {
            **_framepipe(img="rgb.mp4", depth="depth.mp4"),
            "script": _on_gpu("pynvvideocodec:with_depth_video"),
        },
    ),
    "video_depth_png": Case(
        "1080p H.264 with PNG depth",
        "video",
        8,
        {**_framepipe(img="rgb.mp4"), "script": _on_gpu("pynvvideocodec:with_depth_png")},
    ),
    "windows": Case(
        "shuffled 8-frame windows, 100 videos",
        "clips",
        4,
        {
            **_framepipe("pipeline:windows"),
            "dali": _on_gpu("dali:windows"),
            "torchcodec": Contender("torchcodec:windows"),
        },
        once=True,
    ),
    "four_cores": Case("640x480 PNG on 4 cores", "png", 32, _framepipe("pipeline:on_few_cores", cores=4)),
    "transforms": Case(
        "640x480 PNG, cropped, flipped, normalised",
        "png",
        32,
        _framepipe(transforms=_AUGMENT),
    ),
    "resized_crop": Case(
        "640x480 PNG, random_resized_crop",
        "png",
        32,
        {
            **_framepipe(transforms=[{"random_resized_crop": _CROP}]),
            "dataloader": Contender("dataloader:resized_crops", _CROP),
        },
    ),
    "lenses": Case(
        "640x480 PNG, undistorted and registered",
        "png",
        32,
        _framepipe(
            camera=_TWO_CAMERAS, depth_keys={"units_per_meter": 1000}, transforms=["undistort", "register"]
        ),
    ),
    "mix": Case(
        "640x480 PNG, three sets mixed",
        "png",
        32,
        {**_framepipe("mix:with_framepipe"), "dataloader": Contender("mix:with_dataloader")},
    ),
    "resnet18": Case(
        "training ResNet-18", "png", 32, {"framepipe": _on_gpu("training:train", model="resnet18")}
    ),
    "resnet18_1gb": Case(
        "training ResNet-18 in 1 GB",
        "png",
        32,
        {"framepipe": _on_gpu("training:train", model="resnet18", memory_limit=SMALL_MEMORY_LIMIT)},
    ),
    "slow_model": Case(
        "training ResNet-152",
        "png",
        32,
        {"framepipe": _on_gpu("training:train", model="resnet152", stop=2048)},
        once=True,
    ),
    "cpu_png": Case("640x480 PNG, device: cpu", "png", 32, _ON_HOST, on_cpu=True),
    "cpu_jpeg": Case("640x480 JPEG, device: cpu", "jpeg", 32, _ON_HOST, on_cpu=True),
    "tar": Case(
        "640x480 PNG in tar shards",
        "tar",
        32,
        {**_framepipe("stores:shards"), "webdataset": Contender("webdataset:tuned")},
    ),
    "zip": Case("640x480 PNG in a stored zip", "zip", 32, _framepipe("stores:stored_zip")),
    "s3": Case(
        "640x480 PNG from S3, 30 ms away, device: cpu",
        "png",
        32,
        _framepipe("stores:s3", stop=2048),
        on_cpu=True,
        once=True,
    ),
    "first_batch": Case("first batch of 100,000 pairs", "many", 32, _framepipe("scale:first_batch")),
    "tenfold": Case("640x480 PNG, ten times the samples", "tenfold", 32, _framepipe()),
    "prefetch": Case(
        "prefetch behind ResNet-18", "png", 32, {"framepipe": _on_gpu("training:hidden_copies")}
    ),
    "resident": Case(
        "100,000 rows kept on the device",
        "png",
        256,
        {**_framepipe("rows:with_resident"), "dataloader": Contender("rows:with_dataloader")},
    ),
    "cache": Case("640x480 PNG, cache: device", "png", 32, _framepipe("pipeline:cached")),
    "to_png": Case("1080p PNG to PNG", "hd_long", 8, _written("img", ".png")),
    "to_depth_png": Case("1080p PNG to 16-bit depth PNG", "hd_long", 8, _written("depth", ".png")),
    "video_to_png": Case("1080p H.264 to PNG", "video", 8, _written("img", ".png", source="rgb.mp4")),
    "to_jpeg": Case(
        "1080p PNG to JPEG",
        "hd_long",
        8,
        {**_written("img", ".jpg"), "torchvision": _on_gpu("stills:torchvision_alone")},
    ),
    "stereo_alone": Case("stereo alone, 1080p", "hd", 8, _framepipe("stereo:alone", near=0.5, far=4.0)),
    "stereo_shot": Case(
        "stereo alone, 1080p, with a model's size of depth and range: shot",
        "hd",
        8,
        _framepipe("stereo:alone", depth_size=(518, 924), range="shot"),
    ),
    "to_stereo_png": Case(
        "1080p PNG to stereo PNG",
        "hd_long",
        8,
        _framepipe("stills:with_framepipe", stream="stereo", suffix=".png"),
    ),
    "cpu_to_png": Case(
        "1080p PNG to PNG, device: cpu",
        "hd",
        8,
        {
            **_framepipe("stills:with_framepipe", stream="img", suffix=".png"),
            "dataloader": Contender("stills:with_dataloader"),
        },
        on_cpu=True,
        once=True,
    ),
    "stereo": Case(
        "1080p PNG to a stereo video",
        "hd",
        8,
        {
            **_framepipe("stereo:with_framepipe"),
            "script": Contender("stereo:with_script"),
            "ceiling": Contender("stereo:encoder_alone"),
        },
        once=True,
    ),
    "depth_model": Case(
        "1080p clip, depth model, stereo, PNG frames",
        "video",
        16,
        {"framepipe": _on_gpu("depth_model:to_stereo_frames")},
        once=True,
    ),
    "many_epochs": Case("1,000 epochs of the sample scene", "png", 8, _framepipe("scale:many_epochs")),
}
