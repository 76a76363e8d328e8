"""Video on the host, through FFmpeg."""

from typing import ClassVar

import av
import torch

from framepipe.catalog.source import Media
from framepipe.catalog.video.damage import has_ffv1_checksums
from framepipe.catalog.video.index import VideoIndex
from framepipe.decode.block import Block
from framepipe.decode.protocol import Capacity, Decoded, Decoder, Request
from framepipe.decode.video.cursor import Cursor, Pool, lost, reformatted
from framepipe.decode.video.packets import Demuxed
from framepipe.decode.video.planes import copy_planes, layout_of
from framepipe.device.transfer import host_empty
from framepipe.errors import DecodeError

_GROUP = 16
_HELD_PICTURES = 12
"""References, and pictures that wait for their turn, in a usual stream."""
_SMALL_PIXELS = 320 * 240
"""Up to here, handing a picture to another thread costs about as much as decoding it."""


class PyAv(Decoder):
    name: ClassVar[str] = "pyav"
    media: ClassVar[frozenset[Media]] = frozenset({Media.VIDEO})
    on_gpu: ClassVar[bool] = False

    def __init__(self, device: torch.device, threads: int) -> None:
        self._device, self._threads = device, threads
        self._pool = Pool(_Cursor)

    def capacity(self, video: VideoIndex | None) -> Capacity:
        assert video is not None
        threads, layout = self._threads_a_lane(video), layout_of(video.pixel_format)
        lanes = min(self._threads, 2 * self._threads // threads)
        held = (_HELD_PICTURES + 2 * threads) * layout.frame_bytes(video)
        return Capacity(_GROUP, lanes, layout.scratch, lane_bytes=held)

    def decode(self, request: Request) -> Decoded:
        path, index, numbers = request.paths[0], request.video, request.numbers
        assert index is not None
        layout = layout_of(index.pixel_format)
        block = self._empty(index, len(numbers))
        arrays = [each.numpy() for each in (block.pixels, block.chroma) if each is not None]
        decoded, row = Decoded(request), 0
        decoded.add(block, range(len(numbers)))
        try:
            with self._pool.borrow(path, index, numbers[0]) as cursor:
                for row, number in enumerate(numbers):
                    picture = cursor.picture(path, index, number, self._threads_a_lane(index))
                    if isinstance(picture, DecodeError):
                        decoded.errors[row] = picture
                    else:
                        copy_planes(picture, layout, [plane for array in arrays for plane in array[row]])
        except DecodeError as error:
            decoded.errors |= dict.fromkeys(range(row, len(numbers)), error)
        return decoded

    def rest(self) -> None:
        self._pool.rest()

    def close(self) -> None:
        self._pool.close()

    def _threads_a_lane(self, index: VideoIndex) -> int:
        """Whole stretches share out best, but long ones soon fill the read-ahead and leave cores idle."""
        if index.width * index.height <= _SMALL_PIXELS:
            return 1
        return min(self._threads, 4 if index.keyframe_of[min(len(index) - 1, 64)] else 8)

    def _empty(self, index: VideoIndex, count: int) -> Block:
        layout = layout_of(index.pixel_format)
        pixels = host_empty(
            (count, 3 if layout.rgb else 1, index.height, index.width), layout.dtype, self._device
        )
        chroma = None
        if layout.subsampling:
            chroma = host_empty((count, 2, *layout.chroma_size(index)), layout.dtype, self._device)
        return layout.block(index, pixels, chroma)


class _Cursor(Cursor):
    def __init__(self) -> None:
        super().__init__()
        self._packets: Demuxed | None = None
        self._threads = 0
        self._ready: dict[int, av.VideoFrame] = {}
        self._awaited: set[int] = set()
        self._stop = 0

    def rest(self) -> None:
        if self._packets is not None:
            self._packets.close()
        self._packets, self.end = None, 0
        self._ready.clear()

    def picture(self, path: str, index: VideoIndex, frame: int, threads: int) -> av.VideoFrame | DecodeError:
        if frame >= len(index.packet_of):
            return lost(path, index, frame)
        if not self.reaches(path, index, frame):
            self._restart(path, index, frame, threads)
        self._advance(frame)
        if self._damaged and self._threads > 1:
            # Threads report a fault late, and at another packet. One alone says where it is.
            self._restart(path, index, frame, 1)
            self._advance(frame)
        if error := self.damage(frame):
            return error
        picture = self._ready[frame]
        if frame + 1 == self.end:
            self.passed = self.end
        if (picture.width, picture.height) != (index.width, index.height):
            return reformatted(
                path, frame, f"{picture.width}x{picture.height}", f"{index.width}x{index.height}"
            )
        if picture.format.name != index.pixel_format:
            return reformatted(path, frame, picture.format.name, index.pixel_format)
        if len(index.palettes):
            picture.planes[1].update(index.palettes[index.palette_of[index.packet_of[frame]]].tobytes())
        return picture

    def _restart(self, path: str, index: VideoIndex, frame: int, threads: int) -> None:
        same = path == self.path and index is self.index and threads == self._threads
        if self._packets is None or not same or index.keeps_state:
            self.rest()
            self._packets, self._threads = Demuxed(path, index), threads
        self._packets.stream.codec_context.flush_buffers()
        self.begin(path, index, frame)
        self._stop = int(index.packet_of[frame : self.end].max()) + 1
        self._ready.clear()
        self._awaited.clear()

    def _advance(self, frame: int) -> None:
        """Decode until the frame is out, and so is every picture that it could have been predicted from."""
        self.passed, packet = frame, self.index.packet_of.item(frame)
        for earlier in [number for number in self._ready if number < frame]:
            del self._ready[earlier]
        while self.fed <= packet or min(self._awaited, default=packet + 1) <= packet:
            if self._damaged and self._threads > 1:
                return
            self._feed()

    def _feed(self) -> None:
        assert self._packets is not None
        number, packet = self.fed, None
        if number < self._stop:
            packet = self._packets.read(number)
            packet.pts = number  # comes back on the picture, whatever the file's own clock does
            self.fed += 1
            if self.shows(number):
                self._awaited.add(number)
            mismatch = self.index.checksummed and not has_ffv1_checksums(bytes(packet))
            if mismatch or self.flagged.item(number):
                self.spoil(number)
        decoder = self._packets.stream.codec_context
        if not decoder.is_open:
            self._configure(decoder)
        try:
            for picture in decoder.decode(packet):
                self._take(picture)
        except av.FFmpegError:
            if self._threads > 1:
                self._damaged.add(self.first)
            elif packet is not None:
                self.spoil(number)
                self._awaited.discard(number)
        if packet is None:
            self._give_up(set(self._awaited))

    def _take(self, picture: av.VideoFrame) -> None:
        number = picture.pts
        if number is None or number not in self._awaited:
            return
        self._awaited.remove(number)
        frame = self.frames.item(number)
        self._give_up({each for each in self._awaited if self.frames.item(each) < frame})
        if picture.is_corrupt:
            self.spoil(number)
        if frame >= self.passed:
            self._ready[frame] = picture

    def _give_up(self, packets: set[int]) -> None:
        self._awaited -= packets
        self._damaged |= packets

    def _configure(self, decoder: av.VideoCodecContext) -> None:
        decoder.thread_count, decoder.thread_type = self._threads, "AUTO"
        if headers := [header for packet, header in self.index.later_extradata if packet <= self.first]:
            decoder.extradata = bytes.fromhex(headers[-1])
        # TIFF's decoder would "explode" at any tag that it does not know.
        decoder.options = {"err_detect": "crccheck" if self.index.codec == "tiff" else "crccheck+explode"}
        if self.index.codec == "h264":
            # Without "strict" it guesses how far pictures are reordered, and drops one when it is wrong.
            # "explode" also fires on a sound open group, so the last word goes to the pictures' own flags.
            decoder.options = {"strict": "strict"} | (decoder.options if self._threads > 1 else {})
