"""The imports that every contender's process would otherwise spend seconds on. None may start CUDA."""

import contextlib
import importlib

for _name in (
    "torch",
    "torchvision",
    "cv2",
    "benchmarks.__main__",
    "benchmarks.timing",
    "benchmarks.contenders.pipeline",
):
    with contextlib.suppress(Exception):  # the contender that needs it will report why
        importlib.import_module(_name)
