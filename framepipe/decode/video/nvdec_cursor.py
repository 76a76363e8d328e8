"""A place in a video on one hardware decoder."""

from collections import deque

from framepipe.catalog.video import nal
from framepipe.catalog.video.index import VideoIndex
from framepipe.decode.protocol import Declined
from framepipe.decode.video import cuvid
from framepipe.decode.video.cursor import Cursor, start_of
from framepipe.decode.video.cuvid import Refused
from framepipe.decode.video.nvdec_session import SPARE_SURFACES, Session, Target
from framepipe.decode.video.packets import Demuxed, Plain
from framepipe.decode.video.planes import layout_of
from framepipe.errors import DecodeError


def format_of(index: VideoIndex) -> tuple[object, ...]:
    """Videos that agree in this can share a hardware decoder."""
    layout = layout_of(index.pixel_format)
    return index.codec, index.width, index.height, layout.subsampling, layout.bits


class NvdecCursor(Cursor):
    """Takes pictures in the order that they are decoded, and lets the index say which frame each is."""

    def __init__(self, driver: cuvid.Driver) -> None:
        super().__init__()
        self._driver, self._session = driver, Session(driver)
        self._packets: Demuxed | Plain | None = None
        self._queued: deque[tuple[int, int]] = deque()
        """The packet and surface of each picture that the engine may still be working on."""
        self._held: dict[int, int] = {}
        """The surfaces of frames that were decoded early, which the next request may want."""
        self._rows: dict[int, int] = {}
        """The block's row for each frame still to be copied."""

    def suits(self, path: str, index: VideoIndex) -> bool:
        return bool(self.path) and format_of(index) == format_of(self.index)

    def rest(self) -> None:
        if self._packets is not None:
            self._packets.close()
        self._packets, self.end = None, 0

    def close(self) -> None:
        self.rest()
        with self._driver.context:
            self._session.close()

    def read(
        self, path: str, index: VideoIndex, frames: list[int], target: Target, stream: int
    ) -> list[DecodeError | Declined | None]:
        """Queue the copy of each frame into its row of `target`, or say why it has none."""
        self._target, self._stream = target, stream
        errors: list[DecodeError | Declined | None] = []
        with self._driver.context:
            while len(errors) < len(frames):
                rest = frames[len(errors) :]
                if not (self.reaches(path, index, rest[0]) and self._has_or_will_have(rest[0])):
                    self._restart(path, index, rest[0])
                errors += self._run(self._reachable(rest), len(errors))
        return errors

    def _has_or_will_have(self, frame: int) -> bool:
        return self.index.packet_of.item(frame) >= self.fed or frame in self._held

    def _reachable(self, frames: list[int]) -> list[int]:
        """The first frames: as many as one run gives without decoding a whole group for nothing."""
        fed = self.fed
        for count, frame in enumerate(frames):
            if count and (start_of(self.index, frame) > fed or not self._has_or_will_have(frame)):
                return frames[:count]
            if count and frame == frames[count - 1]:
                return frames[:count]
            fed = max(fed, self.index.packet_of.item(frame) + 1)
        return frames

    def _restart(self, path: str, index: VideoIndex, frame: int) -> None:
        if self._packets is None or path != self.path or index is not self.index:
            packets = Demuxed(path, index) if index.payload_offset is None else Plain(path, index)
            if self._packets is not None:
                self._packets.close()
            self._packets = packets
        self.begin(path, index, frame)
        self._queued.clear()
        self._held.clear()
        layout = layout_of(index.pixel_format)
        chroma = cuvid.CHROMA_FORMATS[layout.subsampling]
        self._expected = (0, 0, index.width, index.height, chroma, layout.bits - 8)
        self._prefix = nal.length_bytes(index.codec, index.extradata)
        self._headers = b""
        if index.codec in ("h264", "hevc"):
            self._headers = nal.parameter_sets(index.codec, index.extradata)
        self._session.restart(index.codec, self._release)

    def _run(self, frames: list[int], first_row: int) -> list[DecodeError | Declined | None]:
        self._rows = {frame: row for row, frame in enumerate(frames, first_row)}
        self._misfits: dict[int, Declined] = {}
        self.passed = frames[-1] + 1
        for frame, surface in list(self._held.items()):
            del self._held[frame]
            self._deliver(frame, surface)
        stop = max(map(self.index.packet_of.item, frames)) + 1
        while self.fed < stop:
            self._feed()
            while len(self._queued) > SPARE_SURFACES:
                self._retire()
        self._release(-1, forget=False)
        errors = [self.damage(frame) or self._misfits.get(frame) for frame in frames]
        if any(frame in self._rows and not error for frame, error in zip(frames, errors, strict=True)):
            raise Refused("NVDEC did not give one picture for each packet")
        return errors

    def _feed(self) -> None:
        assert self._packets is not None
        number, frame = self.fed, self.frames.item(self.fed)
        packet = self._packets.read(number)
        self.fed += 1
        try:
            data = packet if isinstance(packet, memoryview) else memoryview(bytearray(packet))
            data = nal.with_start_codes(data, self._prefix)
        except ValueError:
            self.spoil(number)
            return
        if number == self.first:
            data = memoryview(bytearray(self._headers) + data)
        surfaces = self._session.feed(data, needed=frame in self._rows or frame >= self.passed)
        if self.flagged.item(number) or (not surfaces and self.shows(number) and self._prefix):
            self.spoil(number)
        elif len(surfaces) > 1 or (not surfaces and self.shows(number)):
            raise Refused("NVDEC did not give one picture for each packet")
        elif surfaces and surfaces[0] >= 0:
            self._queued.append((number, surfaces[0]))

    def _release(self, surface: int, forget: bool = True) -> None:
        """Finish with a surface, or with all if it is -1."""
        while self._queued and (surface < 0 or any(each == surface for _, each in self._queued)):
            self._retire()
        if forget and self._held:
            self._held = {frame: each for frame, each in self._held.items() if 0 <= surface != each}

    def _retire(self) -> None:
        number, surface = self._queued.popleft()
        copied = self.shows(number) and self._deliver(self.frames.item(number), surface)
        status = self._session.status(surface)
        if status == cuvid.IN_PROGRESS and not copied:
            self._session.copy(surface, None, 0, self._stream)
            status = self._session.status(surface)
        if status in (cuvid.FAILED, cuvid.CONCEALED):
            self.spoil(number)

    def _deliver(self, frame: int, surface: int) -> bool:
        """Copy the frame if it is wanted now, and say so."""
        row, found = self._rows.pop(frame, None), self._session.format
        if row is None:
            if frame >= self.passed:
                self._held[frame] = surface
            return False
        if (
            found.left,
            found.top,
            found.right,
            found.bottom,
            found.chroma,
            found.extra_bits,
        ) != self._expected:
            # The format has changed, or the picture is cropped at the top, which the parser overlooks.
            start = f"{self.index.width}x{self.index.height} {self.index.pixel_format}"
            seen = f"{found.right}x{found.bottom} in {8 + found.extra_bits} bits"
            self._misfits[frame] = Declined(f"NVDEC reads it as {seen}, but the video starts as {start}")
            return False
        self._session.copy(surface, self._target, row, self._stream)
        return True
