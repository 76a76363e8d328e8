"""What a run was measured on: hardware, library versions, and the exact source."""

import hashlib
import platform
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from benchmarks.trial import usable_cores

ROOT = Path(__file__).parent.parent
_LIBRARIES = ("av", "numpy", "openexr", "pillow", "pynvvideocodec", "torch", "torchcodec", "torchvision")
_FAMILIES = ("nvidia-dali", "nvidia-nvimgcodec", "obstore", "opencv-python", "webdataset")


def describe(commit: str | None = None) -> dict[str, Any]:
    gpu = _output("nvidia-smi", "--id=0", "--query-gpu=name,driver_version", "--format=csv,noheader")
    name, _, driver = (gpu or "").partition(", ")
    hardware = {
        "gpu": name or None,
        "driver": driver or None,
        "cpu": _processor(),
        "cores": usable_cores(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
        "system": platform.system(),
    }
    source = {
        "commit": commit or _output("git", "describe", "--always", "--dirty"),
        "digest": source_digest(),
    }
    return {"hardware": hardware, "versions": _versions(), "source": source}


def source_digest() -> str:
    """Of the package's code, whatever the line endings: it names a version where git cannot."""
    digest = hashlib.sha256()
    for name in sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("framepipe/**/*")):
        if name.endswith((".py", ".c", ".h", ".cu", ".cuh")):
            digest.update(name.encode() + (ROOT / name).read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:12]


def _versions() -> dict[str, str]:
    names = {
        (package.metadata["Name"] or "").lower().replace("_", "-") for package in metadata.distributions()
    }
    wanted = sorted(name for name in names if name in _LIBRARIES or name.startswith(_FAMILIES))
    return {"python": platform.python_version(), **{name: metadata.version(name) for name in wanted}}


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    name = facts.get("model name", platform.processor())
    # Virtual machines give processors of several generations one name.
    return f"{name} (model {facts['model']})" if "model" in facts else name


def _output(*command: str) -> str | None:
    try:
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None
