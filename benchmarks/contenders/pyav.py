"""PyAV on all cores. Its RGB frames stay on the host, which spares it the upload."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import av

from benchmarks.timing import steady
from benchmarks.trial import Result, Trial

CONVERTERS = 4


def video(trial: Trial) -> Result:
    """FFmpeg's frame threads decode, and a few more threads convert to RGB."""

    def frames() -> Iterator[int]:
        pool = ThreadPoolExecutor(CONVERTERS)
        converting: deque[Future[Any]] = deque()
        while True:
            container = av.open(str(trial.folder / "rgb.mp4"))
            container.streams.video[0].codec_context.thread_type = "AUTO"
            for frame in container.decode(video=0):
                converting.append(pool.submit(partial(frame.to_ndarray, format="rgb24")))
                if len(converting) > 2 * CONVERTERS:
                    converting.popleft().result()
                    yield 1
            container.close()

    return steady(trial, frames(), burst=trial.batch_size)
