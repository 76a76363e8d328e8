"""Reading a video's packets by their number in its index."""

import av
import numpy as np

from framepipe import storage
from framepipe.catalog.video.file import Packet, find_track, needs_probe, open_video, packets_of
from framepipe.catalog.video.index import VideoIndex
from framepipe.errors import DecodeError

_WINDOW_BYTES = 2 << 20


class Demuxed:
    """Packets through FFmpeg, each checked against the index, because its seeks land only roughly."""

    def __init__(self, path: str, index: VideoIndex) -> None:
        self._path, self._index = path, index
        self._positions, self._sizes = index.packets["position"], index.packets["size"]
        self._next = 0
        self._open()

    def read(self, number: int) -> Packet:
        """Cheapest in order. A jump may replace `stream`, and flushes its decoder."""
        try:
            packet = next(self._packets, None) if number == self._next else self._find(number)
        except av.FFmpegError:
            packet = None
        if packet is None or packet.size != self._sizes[number]:
            self._next = -1
            raise changed(self._path)
        self._next = number + 1
        return packet

    def close(self) -> None:
        # Frame threads are parked first: freeing a decoder under them holds the GIL while they finish.
        self.stream.codec_context.flush_buffers()
        self._container.close()

    def _open(self) -> None:
        self._container = open_video(self._path, needs_probe(self._index.container, self._index.codec))
        self.stream = find_track(self._container, self._path, self._index.stream)
        self._packets, self._next = packets_of(self._container, self.stream), 0

    def _find(self, number: int) -> Packet | None:
        aim, back = number, 1
        while number and back <= 256:
            if (packet := self._try(aim, number)) is not None:
                return packet
            if not aim:
                break
            aim, back = int(self._index.packets["start"][max(aim - back, 0)]), back * 4
        self.close()
        self._open()
        return next((packet for at, packet in enumerate(self._packets) if at == number), None)

    def _try(self, aim: int, number: int) -> Packet | None:
        """Seek towards packet `aim`, and read on to packet `number` unless the seek has passed it."""
        index, position = self._index, self._positions[number]
        times = index.packets["pts"]
        try:
            if index.container in ("mpegts", "h264", "hevc"):  # their clocks may jump, or be absent
                self._container.seek(int(self._positions[aim]), unsupported_byte_offset=True)
            else:
                self._container.seek(int(times[aim]), stream=self.stream)
        except av.FFmpegError:
            return None
        self._packets = packets_of(self._container, self.stream)
        # An edit list may play the same bytes twice, and in any order.
        edited = index.container == "mov" and bool((np.diff(self._positions[aim : number + 1]) <= 0).any())
        for packet in self._packets:
            if packet.pos == position and packet.size == self._sizes[number]:
                if index.container != "mov" or packet.pts == times[number]:
                    return packet
            elif position < 0 or ((packet.pos or 0) > position and not edited):
                break
        return None


class Plain:
    """Packets straight from the file. Opening a demuxer takes longer than NVDEC needs for a short clip."""

    def __init__(self, path: str, index: VideoIndex) -> None:
        assert index.payload_offset is not None
        self._path, self._offset = path, index.payload_offset
        self._window = np.empty(max(_WINDOW_BYTES, index.packets["size"].max()), np.uint8).data
        self._start = self._unread = self._end = 0
        self._positions, self._sizes = index.packets["position"], index.packets["size"]
        try:
            self._file = storage.open_file(path)
            size = storage.stat(path).size
        except OSError as error:
            raise DecodeError(f"{path} cannot be read: {error.strerror}.") from None
        if size != index.file_bytes:
            self.close()
            raise changed(path)

    def read(self, number: int) -> memoryview:
        """A view that the caller may change, and that lasts until the next read."""
        at, size = self._positions.item(number) + self._offset, self._sizes.item(number)
        if not self._unread <= at <= self._end - size:
            try:
                self._start = self._end = self._file.seek(at)
                self._end += self._file.readinto(self._window)
            except OSError as error:
                raise DecodeError(f"{self._path} cannot be read: {error.strerror}.") from None
            if at + size > self._end:
                raise changed(self._path)
        self._unread = at + size
        return self._window[at - self._start : self._unread - self._start]

    def close(self) -> None:
        self._file.close()


def changed(path: str) -> DecodeError:
    return DecodeError(
        f"{path} has changed, or cannot be read, since the pipeline was made.",
        "Make the pipeline again once the file is complete.",
    )
