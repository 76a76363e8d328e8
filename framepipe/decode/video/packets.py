"""Reading a video's packets by their number in its index. Each is checked against its CRC there."""

import itertools
from collections.abc import Iterator

import av
import numpy as np
from deflate import crc32

from framepipe import storage
from framepipe.catalog.fingerprint import changed
from framepipe.catalog.video.file import Packet, find_track, needs_probe, open_video, packets_of
from framepipe.catalog.video.index import VideoIndex
from framepipe.errors import DecodeError

_WINDOW_BYTES = 2 << 20
_SOUGHT_BY_BYTE = ("mpegts", "mpeg", "h264", "hevc")
"""Their clocks may jump, or be absent."""


class Demuxed:
    """Packets through FFmpeg, whose seeks land only roughly."""

    def __init__(self, path: str, index: VideoIndex) -> None:
        self._path, self._index = path, index
        self._positions, self._sizes = index.packets["position"], index.packets["size"]
        self._crcs, self._next = index.packets["crc"], 0
        self._open()

    def read(self, number: int) -> Packet:
        """Cheapest in order. A jump may replace `stream`, and flushes its decoder."""
        try:
            packet = next(self._packets, None) if number == self._next else self._find(number)
        except av.FFmpegError:
            packet = None
        if packet is None or not self._is(packet, number):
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

    def _is(self, packet: Packet, number: int) -> bool:
        return bool(packet.size == self._sizes.item(number) and crc32(packet) == self._crcs.item(number))

    def _placed(self, number: int) -> int:
        """Small packets share a position, or have none, so they are counted from the first that has it."""
        while number and self._positions.item(number) in (-1, self._positions.item(number - 1)):
            number -= 1
        return number

    def _find(self, number: int) -> Packet | None:
        aim = first = self._placed(number)
        back = 1
        while first and back <= 256:
            if (packet := self._try(aim, first)) is not None:
                return packet if first == number else _after(number - first - 1, self._packets)
            if not aim:
                break
            aim, back = self._placed(int(self._index.packets["start"][max(aim - back, 0)])), back * 4
        self.close()
        self._open()
        return _after(number, self._packets)

    def _try(self, aim: int, number: int) -> Packet | None:
        """Seek towards packet `aim`, and read on to packet `number` unless the seek may have passed it."""
        index, position = self._index, self._positions[number]
        times = index.packets["pts"]
        try:
            if index.container in _SOUGHT_BY_BYTE:
                self._container.seek(int(self._positions[aim]), unsupported_byte_offset=True)
            else:
                self._container.seek(int(times[aim]), stream=self.stream)
        except av.FFmpegError:
            return None
        self._packets = packets_of(self._container, self.stream)
        # An edit list may play the same bytes twice, and in any order.
        edited = index.container == "mov" and bool((np.diff(self._positions[aim : number + 1]) <= 0).any())
        # Among packets that share a position, a seek may land on a later one with the very same bytes.
        unsure = index.container != "mov" and position in self._positions[number + 1 : number + 2]
        for packet in self._packets:
            if packet.pos == position and unsure:
                break
            if packet.pos == position and self._is(packet, number):
                if index.container != "mov" or packet.pts == times[number]:
                    return packet
            elif (packet.pos or 0) > position and not edited:
                break
            unsure = False
        return None


def _after(count: int, packets: Iterator[Packet]) -> Packet | None:
    return next(itertools.islice(packets, count, None), None)


class Plain:
    """Packets straight from the file. Opening a demuxer takes longer than NVDEC needs for a short clip."""

    def __init__(self, path: str, index: VideoIndex) -> None:
        assert index.payload_offset is not None
        self._path, self._offset = path, index.payload_offset
        self._window = np.empty(max(_WINDOW_BYTES, index.packets["size"].max()), np.uint8).data
        self._start = self._unread = self._end = 0
        self._positions, self._sizes = index.packets["position"], index.packets["size"]
        self._crcs = index.packets["crc"]
        try:
            self._file = storage.open_file(path)
        except OSError as error:
            raise DecodeError(f"{path} cannot be read: {error.strerror}.") from None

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
        packet = self._window[at - self._start : self._unread - self._start]
        if crc32(packet) != self._crcs.item(number):
            raise changed(self._path)
        return packet

    def close(self) -> None:
        self._file.close()
