"""The GPU's JPEG engines: with nothing else to wait for, and absent."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

from benchmarks.contenders.pipeline import load
from benchmarks.timing import in_threads, steady
from benchmarks.trial import Result, Trial
from benchmarks.verify import verify
from framepipe import Batch
from framepipe.decode.stills import jpeg_file, nvimgcodec
from framepipe.decode.stills.nvimgcodec_api import HYBRID_BACKEND

GROUP = 256
CODECS = 2  # the engines work for one while the other parses its files
THREADS = 8


def alone(trial: Trial) -> Result:
    """The ceiling: one group of files, already in pinned memory, decoded over and over. No depth."""
    device, paths = torch.device(trial.device), trial.files("rgb/*")[:GROUP]
    contents = [Path(path).read_bytes() for path in paths]
    headers = [jpeg_file.describe(data) for data in contents]
    pinned = torch.frombuffer(bytearray(b"".join(contents)), dtype=torch.uint8).pin_memory()
    files = np.split(pinned.numpy(), np.cumsum([len(data) for data in contents[:-1]]))
    shape = (len(files), 3, headers[0].height, headers[0].width)

    def groups(codec: Any, out: torch.Tensor) -> Iterator[int]:
        stream = torch.cuda.Stream(device)
        while True:
            torch.cuda.set_device(device)
            with torch.cuda.stream(stream):
                decoded = codec.decode(files, headers, out.view(-1))
            stream.synchronize()
            if not all(decoded):
                raise ValueError(f"nvImageCodec decoded {sum(decoded)} of {len(files)} files")
            yield len(files)

    outs = [torch.empty(shape, dtype=torch.uint8, device=device) for _ in range(CODECS)]
    streams = [groups(nvimgcodec._Codec(nvimgcodec._library(), device, THREADS), out) for out in outs]
    for stream, out in zip(streams, outs, strict=True):
        next(stream)  # the engines start one codec at a time
        out.zero_()  # so that the check sees the timed work
    torch.cuda.synchronize()
    result = steady(replace(trial, seconds=2 * trial.seconds), in_threads(streams), burst=CODECS)
    result.checked = verify([Batch(out, file=paths) for out in outs], None)
    return result


def absent(trial: Trial, **keys: Any) -> Result:
    """framepipe as on a GeForce, where nvJPEG has only the host and the multiprocessors."""
    mock.patch.object(nvimgcodec, "_BACKENDS", (HYBRID_BACKEND,)).start()
    result = load(trial, **keys)
    if "dali" in result.decoders["img"]:
        raise ValueError("nvImageCodec could not be used, and DALI took the JPEG engines")
    return result
