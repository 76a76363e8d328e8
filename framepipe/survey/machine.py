"""Which decoders work here, found by decoding a small file with each and comparing the pixels."""

import platform
import shutil
import struct
import sys
import tempfile
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import av
import cv2
import numpy as np
import torch

from framepipe import __version__, extras
from framepipe.catalog.source import Media
from framepipe.decode.choose import DECODERS, decoder_class, open_decoder
from framepipe.device.host import usable_cores
from framepipe.errors import DeviceError
from framepipe.loader.pipeline import Pipeline

_SIDE = 256  # above NVDEC's smallest
_COLOUR = (200, 40, 90)  # saturated, so that swapped channels or a wrong matrix show
_TOLERANCE = 3
_TOPIC = "/image"
_READS = {
    Media.PNG: "PNG",
    Media.JPEG: "JPEG",
    Media.PICTURE: "other pictures",
    Media.ARRAY: "EXR, NumPy",
    Media.VIDEO: "video",
    Media.RECORDING: "ROS bags, MCAP",
}
PACKAGES = {
    "nvimgcodec": ("nvidia.nvimgcodec", "nvidia-nvimgcodec-cu{}[nvjpeg]==0.9.*", ("linux", "win32")),
    "dali": ("nvidia.dali", "nvidia-dali-cuda{}0>=2", ("linux",)),
}
"""The decoders that need a package: its module, its requirement for a CUDA version, and where it exists."""


@dataclass(frozen=True)
class Trial:
    reads: str
    on_gpu: bool
    works: bool
    why_not: str | None = None
    install: str | None = None
    """The command that brings what is missing, where pip can."""


def versions() -> dict[str, str]:
    """What a report of a bug should state."""
    build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "a CPU build"
    return {
        "framepipe": __version__,
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}, {usable_cores()} usable cores",
        "torch": f"{torch.__version__}, {build}",
        "av": av.__version__,
        "opencv": cv2.__version__,
        "numpy": np.__version__,
    }


def gpus() -> list[str]:
    found = map(
        torch.cuda.get_device_properties, range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    )
    return [
        f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GiB, compute capability {gpu.major}.{gpu.minor}"
        for gpu in found
    ]


def why_no_gpu() -> str:
    if not shutil.which("nvidia-smi"):
        return "No NVIDIA driver was found."
    advice = "https://pytorch.org/get-started gives the command that installs another build."
    if not torch.version.cuda:
        return f"There is an NVIDIA driver, but this PyTorch is a CPU build. {advice}"
    return (
        f"PyTorch sees no GPU. Check CUDA_VISIBLE_DEVICES, and that nvidia-smi shows "
        f"CUDA {torch.version.cuda} or later; for an older driver, {advice}"
    )


def try_decoders() -> dict[str, Trial]:
    with tempfile.TemporaryDirectory(prefix="framepipe-") as folder:
        return {name: _trial(name, Path(folder)) for name in DECODERS}


def _trial(name: str, folder: Path) -> Trial:
    reads, on_gpu = "", name in PACKAGES
    try:
        kind = decoder_class(name)
        reads, on_gpu = ", ".join(text for media, text in _READS.items() if media in kind.media), kind.on_gpu
        if on_gpu and not torch.cuda.is_available():
            return Trial(reads, on_gpu, False, "It needs an NVIDIA GPU.", _install(name))
        if name in extras.EXTRAS and not extras.is_installed(name):
            return Trial(reads, on_gpu, False, f"It needs the {name} extra.", extras.install_command(name))
        device = torch.device("cuda", 0) if on_gpu else torch.device("cpu")
        open_decoder(name, device, 1).close()  # its own words, without a pipeline's advice round them
        for media in sorted(kind.media - {Media.PICTURE, Media.STACK}):
            _decode(name, device, _example(media, folder))
    except ModuleNotFoundError as error:
        return Trial(reads, on_gpu, False, f"{error}.", _requirement(error.name))
    except Exception as error:  # a broken library may raise anything, and the others are still to be tried
        why, found, command = " ".join(str(error).split()).partition("pip install ")
        return Trial(reads, on_gpu, False, why.strip(), found + command or None)
    return Trial(reads, on_gpu, True)


def _requirement(module: str | None) -> str | None:
    """The command for a dependency that an install with --no-deps, or an old one, lacks."""
    return f"pip install {module}" if module in ("deflate", "OpenEXR", "simplejpeg") else None


def _decode(name: str, device: torch.device, file: Path) -> None:
    stream = {"path": file, "track": _TOPIC if file.suffix == ".bag" else None}
    with Pipeline(img=stream, decoder=name, device=device, shard="none") as pipe:
        img = pipe.fetch([0]).img.cpu().int()
    off = int((img - torch.tensor(_COLOUR).view(3, 1, 1)).abs().max())
    if off > _TOLERANCE:
        raise DeviceError(f"It decoded a {file.suffix} file {off} levels wrong.")


def _example(media: Media, folder: Path) -> Path:
    picture = np.full((_SIDE, _SIDE, 3), _COLOUR, np.uint8)
    if media == Media.RECORDING:
        return _example_bag(picture.tobytes(), folder / "a.bag")
    path = (
        folder / {Media.PNG: "a.png", Media.JPEG: "a.jpg", Media.ARRAY: "a.npy", Media.VIDEO: "a.mp4"}[media]
    )
    if media == Media.ARRAY:
        np.save(path, picture)
    elif media == Media.VIDEO:
        with av.open(str(path), "w") as container:
            stream = container.add_stream("h264", rate=30)
            stream.codec_context.width = stream.codec_context.height = _SIDE
            for frame in (av.VideoFrame.from_ndarray(picture, "rgb24"), None):
                container.mux(stream.encode(frame))
    else:
        path.write_bytes(cv2.imencode(path.suffix, picture[..., ::-1])[1].tobytes())
    return path


def _example_bag(pixels: bytes, path: Path) -> Path:
    from rosbags.rosbag1 import Writer

    message = (
        struct.pack("<7I4sBII", 0, 1, 0, 0, _SIDE, _SIDE, 4, b"rgb8", 0, 3 * _SIDE, len(pixels)) + pixels
    )
    writer = Writer(path)
    writer.set_compression(Writer.CompressionFormat.LZ4)
    with writer:
        writer.write(
            writer.add_connection(_TOPIC, "sensor_msgs/msg/Image", msgdef="", md5sum="*"), 1, message
        )
    return path


def _install(name: str) -> str | None:
    """For a machine without a GPU, on which a decoder cannot say for itself what it lacks."""
    module, requirement, systems = PACKAGES.get(name, ("", "", ()))
    if sys.platform not in systems or (find_spec("nvidia") and find_spec(module)):
        return None
    major = 12 if (torch.version.cuda or "").startswith("12") else 13
    return f'pip install "{requirement.format(major)}"'
