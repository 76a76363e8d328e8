"""A run of pictures through each of the encoders' routes. As a program, it is killed in mid-run."""

import os
import sys
import threading
import time
from contextlib import nullcontext
from pathlib import Path

import psutil

from framepipe.run import run
from framepipe.write import stills
from tests.host_cuda import HostKernels
from tests.run.scene import scene

HOST, KERNELS_ON_HOST, GPU = "host", "kernels on the host", "gpu"


def take(route, patch=setattr):
    """Gives the device."""
    if route == KERNELS_ON_HOST:
        kernels = {source: HostKernels(source) for source in (stills.png.SOURCE, stills.jpeg.SOURCE)}
        patch(stills, "kernels_for", lambda source, device: OneAtATime(kernels[source]))
    return "cuda:0" if route == GPU else "cpu"


class OneAtATime:
    """The host's runtime keeps its threads in globals."""

    _lock = threading.Lock()

    def __init__(self, kernels):
        self._kernels = kernels

    def launch(self, *arguments):
        with self._lock:
            self._kernels.launch(*arguments)


def pictures(folder, device, batch_size, **keys):
    output = {
        "img": f"{folder}/{{name}}.png",
        "depth": {"path": f"{folder}/depth/{{name}}.png", "units_per_meter": 1000},
        "photo": {"path": f"{folder}/{{name}}.jpg", "field": "img"},
    }
    small = [{"resize": [96, 128]}]
    return scene(device=device, batch_size=batch_size, transforms=small, output=output, **keys)


def _kill_at_sample_12(folder):
    def progress(total, done):
        seen = []

        def advance(samples):
            seen.append(samples)
            if sum(seen) >= 12:
                while len(list(Path(folder).glob("*.jpg"))) < 4:
                    time.sleep(0.001)
                psutil.Process(os.getpid()).kill()

        return nullcontext(advance)

    return progress


if __name__ == "__main__":
    _, route, folder = sys.argv
    run(pictures(folder, take(route), 3), progress=_kill_at_sample_12(folder))
