"""What `Writer` and `run` share: the writers' threads, and how they end."""

from contextlib import ExitStack
from types import TracebackType

from framepipe.device.host import usable_cores
from framepipe.schedule.ranks import local_ranks
from framepipe.write.background import Background
from framepipe.write.file_writer import FileWriter
from framepipe.write.format import Format
from framepipe.write.segment_writer import SegmentWriter


class Driver:
    """Opens writers, which work in the background. When it has closed, no thread or draft is left."""

    def __init__(self, memory_limit: int) -> None:
        self._background = Background(memory_limit)
        self._segment_writers: list[SegmentWriter] = []

    def __enter__(self) -> "Driver":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close(error)

    def files(self, format: Format, drafts: str) -> FileWriter:
        return FileWriter(format, drafts, self._background, max(usable_cores() // local_ranks(), 1))

    def segments(self, format: Format, drafts: str) -> SegmentWriter:
        self._segment_writers.append(SegmentWriter(format, drafts, self._background))
        return self._segment_writers[-1]

    def close(self, error: BaseException | None = None) -> None:
        """Finish all that was queued, and raise any failure of that.

        After the loop's own `error`, an open segment is discarded; after an interrupt, all that still waits.
        """
        if error is not None and not isinstance(error, Exception):
            self._background.cancel()
        with ExitStack() as stack:
            for writer in self._segment_writers:
                stack.callback(writer.discard_unfinished)
                if error is None:
                    writer.end_segment()
            self._background.drain()
        if error is None:
            self._background.raise_failure()
