"""From batches to a file for each sample."""

import os
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future

from framepipe.batch import Batch
from framepipe.write.atomic import Bytes, draft, write_files
from framepipe.write.background import Background, Staged
from framepipe.write.cuda_stills.strips import Strips
from framepipe.write.format import Format
from framepipe.write.names import first_files
from framepipe.write.stills import EncodedOnGpu, Still, finish_files

Done = Callable[[dict[int, int]], None]
"""Told the rows whose files have appeared, with each file's size."""
_MOST_ON_GPU = 4
"""Batches that are encoded and not yet fetched. More would only fill the GPU's memory."""
_FETCHERS = 2
"""One's files cross to the host while the other waits for its batch."""


class FileWriter:
    def __init__(self, format: Format, drafts: str, background: Background, threads: int) -> None:
        self._format, self._drafts, self._background, self._threads = format, drafts, background, threads
        self._fetcher, self._pool = background.pool(_FETCHERS), background.pool(threads)
        self._fetches: deque[Future[None]] = deque()

    def write(self, batch: Batch, paths: Mapping[int, str], done: Done = lambda sizes: None) -> None:
        """Queue these rows for these paths."""
        if not paths:
            return
        if len(self._fetches) == _MOST_ON_GPU:
            self._fetches.popleft().result()
        packed, submit = self._format.pack(batch), self._background.submit
        staged, cost = self._background.stage(packed, self._format.field, first_files(batch))
        if isinstance(packed, EncodedOnGpu):
            self._fetches.append(submit(self._fetcher, cost, self._fetch, packed.strips, staged, paths, done))
        else:
            for row, path in paths.items():
                submit(self._pool, cost, self._save, staged, row, path, done)

    def _save(self, staged: Staged, row: int, path: str, done: Done) -> None:
        frame = staged.frame(row, path)
        if isinstance(self._format, Still):
            self._write({row: self._format.encode(frame)}, {row: path}, done)
            return
        with draft(path, self._drafts) as name:
            self._format.save(name, frame)
            size = os.path.getsize(name)
        done({row: size})

    def _fetch(self, strips: Strips, staged: Staged, paths: Mapping[int, str], done: Done) -> None:
        files = finish_files(strips, *staged.arrays(paths))
        cost = sum(map(len, files))
        self._background.submit(self._pool, cost, self._write, dict(enumerate(files)), paths, done)

    def _write(self, files: Mapping[int, Bytes], paths: Mapping[int, str], done: Done) -> None:
        write_files({path: files[row] for row, path in paths.items()}, self._drafts, self._threads)
        done({row: len(files[row]) for row in paths})
