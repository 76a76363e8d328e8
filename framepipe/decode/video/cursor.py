"""What both video decoders share: an open place in a file, and a bounded pool of them."""

import threading
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from framepipe.catalog.video.index import HIDDEN, VideoIndex
from framepipe.errors import DecodeError

_REMEDY = "Copy or export the file again, or set on_error: skip to go on without these frames."


class Cursor(ABC):
    """A decoder that has been fed one run of packets, from a keyframe on."""

    path = ""
    index: VideoIndex
    first = fed = 0
    """The run is the packets from `first` up to `fed`."""
    passed = end = 0
    """It can still give the frames from `passed` up to `end`, where its stretch ends."""

    def __init__(self) -> None:
        self._damaged: set[int] = set()

    def suits(self, path: str, index: VideoIndex) -> bool:
        """Whether it can turn to this video for less than it costs to decode part of a stretch again."""
        return True

    @abstractmethod
    def rest(self) -> None:
        """Close the file, and stand nowhere."""

    def close(self) -> None:
        self.rest()

    def reaches(self, path: str, index: VideoIndex, frame: int) -> bool:
        """Whether carrying on gets to this frame no later than starting again would."""
        if path != self.path or index is not self.index or not self.passed <= frame < self.end:
            return False
        return frame < len(index.packet_of) and self.first <= start_of(index, frame) <= self.fed

    def begin(self, path: str, index: VideoIndex, frame: int) -> None:
        self.path, self.index, self.passed = path, index, frame
        self.first = self.fed = start_of(index, frame)
        self.end = min(bisect_right(index.keyframe_of, index.keyframe_of[frame], frame), len(index.packet_of))
        self.frames, self.starts, self.flagged = (
            index.packets[name] for name in ("frame", "start", "damaged")
        )
        self._damaged.clear()

    def shows(self, packet: int) -> bool:
        """False too for the pictures of an open group that lean on packets before this run."""
        return bool(self.frames.item(packet) != HIDDEN and self.starts.item(packet) >= self.first)

    def spoil(self, packet: int) -> None:
        if self.starts.item(packet) >= self.first:
            self._damaged.add(packet)

    def damage(self, frame: int) -> DecodeError | None:
        """Decoders paint over damage, and later pictures inherit the paint until the next keyframe."""
        if not self._damaged:
            return None
        packet = self.index.packet_of[frame]
        causes = [
            each for each in self._damaged if each <= packet and self.starts[each] >= self.starts[packet]
        ]
        if not causes:
            return None
        cause = self.frames[min(causes)]
        fault = (
            "is damaged" if cause in (frame, HIDDEN) else f"is decoded from frame {cause}, which is damaged"
        )
        error = DecodeError(f"{self.path}#{frame} {fault}.", _REMEDY)
        error.cause = f"packet {min(causes)} of track {self.index.stream} of {self.path}"
        return error


def start_of(index: VideoIndex, frame: int) -> int:
    return int(index.packets["start"][index.packet_of[frame]])


def lost(path: str, index: VideoIndex, frame: int) -> DecodeError:
    """For a frame past the place where the file breaks off."""
    return DecodeError(
        f"{path}#{frame} is missing: the file is cut short or damaged from frame {len(index.packet_of)} on.",
        f"Copy it again, or set stop: {len(index.packet_of)} to read the part that is whole.",
    )


def reformatted(path: str, frame: int, found: str, before: str) -> DecodeError:
    return DecodeError(
        f"{path}#{frame} is {found}, but the video starts as {before}.",
        "Split the file where it changes, or convert it to one size and format.",
    )


C = TypeVar("C", bound=Cursor)


class Pool(Generic[C]):
    """Cursors that threads borrow. It keeps few more than there ever were such threads at once."""

    def __init__(self, make: Callable[[], C]) -> None:
        self._make = make
        self._idle: list[C] = []  # the least recently used first
        self._borrowers: set[threading.Thread] = set()
        """Between two requests of a stretch a thread holds no cursor, yet its own must stay."""
        self._busy = self._limit = 0
        self._lock = threading.Lock()

    @contextmanager
    def borrow(self, path: str, index: VideoIndex, frame: int) -> Iterator[C]:
        with self._lock:
            self._busy += 1
            self._borrowers = {
                threading.current_thread(),
                *filter(threading.Thread.is_alive, self._borrowers),
            }
            self._limit = max(self._limit, len(self._borrowers) * 5 // 4 + 1)
            cursor = self._choose(path, index, frame)
            if cursor is None:
                cursor = self._make()
            else:
                self._idle.remove(cursor)
        try:
            yield cursor
        except BaseException:
            with self._lock:
                self._busy -= 1
            cursor.close()
            raise
        with self._lock:
            self._busy -= 1
            self._idle.append(cursor)

    def rest(self) -> None:
        with self._lock:
            for cursor in self._idle:
                cursor.rest()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _choose(self, path: str, index: VideoIndex, frame: int) -> C | None:
        near = [cursor for cursor in self._idle if cursor.reaches(path, index, frame)]
        if near:
            return max(near, key=lambda cursor: cursor.fed)
        # One that stands inside its stretch may be asked to carry on, so it is taken last.
        finished = [cursor for cursor in self._idle if cursor.passed >= cursor.end]
        finished.sort(key=lambda cursor: cursor.path != path)
        full = self._busy + len(self._idle) > self._limit
        for cursor in finished + (self._idle if full else []):
            if cursor.suits(path, index):
                return cursor
        return next(iter(finished + self._idle)) if full else None
