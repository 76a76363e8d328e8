"""Opening a video, and finding a track in it."""

import contextlib
import itertools
from collections.abc import Iterator
from io import BufferedIOBase
from typing import TYPE_CHECKING, Any, TypeAlias

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from framepipe import storage
from framepipe.errors import ConfigError, DecodeError

if TYPE_CHECKING:
    Packet: TypeAlias = av.Packet[Any]
else:
    Packet = av.Packet

# FFmpeg goes by content, so a playlist named clip.mp4 would have it open other files or hosts.
_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,flv,asf,mxf,nut,ogg,ivf,yuv4mpegpipe,h264,hevc,gif"
# Before version 19, PyAV refuses a whole file over a tag that is not UTF-8.
_ANY_METADATA: dict[str, Any] = (
    {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
)


class _Relayed:
    """A file that FFmpeg reads through Python. PyAV passes on its errors from whichever call met them."""

    def __init__(self, path: str, file: BufferedIOBase) -> None:
        self.name, self._file = path, file
        self.tell = file.tell

    def read(self, size: int) -> bytes:
        try:
            return self._file.read(size)
        except OSError as error:
            raise DecodeError(f"{self.name} cannot be read: {error.strerror}.") from None

    def seek(self, offset: int, whence: int) -> int:
        try:
            return self._file.seek(offset, whence)
        except (OSError, OverflowError):  # a damaged file may point anywhere
            return -1


def open_video(path: str, probe: bool = True, other_formats: str = "") -> InputContainer:
    """`probe` lets FFmpeg decode a little to learn each track's format, which is most of the cost."""
    options = {"protocol_whitelist": "file", "format_whitelist": f"{_CONTAINERS},{other_formats}"}
    if not probe:
        options["codec_whitelist"] = "none"
    try:
        if storage.stat(path).kind != "file":  # opening a pipe would wait for ever
            raise DecodeError(f"{path} is not a regular file.", "Save the video to a file first.")
        source = storage.ffmpeg_input(path)
        file = source if isinstance(source, str) else _Relayed(path, source)
        container: InputContainer = av.open(file, "r", container_options=options, **_ANY_METADATA)
        return container
    except OSError as error:
        raise DecodeError(f"{path} cannot be read: {error.strerror}.") from None
    except av.FFmpegError as error:
        raise DecodeError(
            f"{path} cannot be opened as a video, so it has no frame 0: {error.strerror}.",
            "It is damaged, cut short, or no video (a playlist is not read). Copy or export it again.",
        ) from None


def needs_probe(container: str, codec: str) -> bool:
    """MP4 gives every timestamp, and these codecs state their own format."""
    return container != "mov" or codec not in ("h264", "hevc")


def find_track(container: InputContainer, path: str, track: int | str | None) -> VideoStream:
    """The video stream with this index or title; by default the first that is not cover art."""
    videos = [each for each in container.streams.video if not each.disposition & Disposition.attached_pic]
    if not videos:
        kinds = ", ".join(each.type for each in container.streams) or "none"
        raise DecodeError(
            f"{path} has no video, so it has no frame 0.", f"Its tracks: {kinds}. Give a file with a video."
        )
    for video in videos:
        if track in (None, video.index, _title(video)):
            if video.codec_context is None:
                raise DecodeError(
                    f"{path}#0 is in a codec that this PyAV cannot decode.",
                    "Upgrade av, or convert the file.",
                )
            return video
    choices = ", ".join(
        f"{each.index} ({_title(each)})" if _title(each) else f"{each.index}" for each in videos
    )
    raise ConfigError(f"track is {track!r}, but {path} has no such video track.", f"Choose from: {choices}")


def stream_of(packet: Packet) -> Any:
    """Of a packet that was demuxed, which always has one."""
    return packet.stream


def packets_of(container: InputContainer, stream: VideoStream) -> Iterator[Packet]:
    """The stream's packets from where the container stands, up to its end or to what cannot be read."""
    try:
        for packet in container.demux(stream):
            if packet.size:
                yield packet
    except IndexError:  # PyAV trips, at the very end, over streams that appeared after the header
        return


def straight_read(
    path: str, track: int, count: int, options: dict[str, Any] | None = None
) -> Iterator[tuple[Packet | None, list[av.VideoFrame] | None]]:
    """The first `count` packets and then None, each with the pictures that it lets out, or None if refused.

    The `pts` of a packet and of its picture is the packet's number.
    """
    with open_video(path) as container:
        stream = find_track(container, path, track)
        decoder = stream.codec_context
        decoder.thread_count = 1  # or an error could not be laid at a packet
        decoder.options = options or {}
        packets = itertools.islice(packets_of(container, stream), count)
        for number, packet in enumerate(itertools.chain(packets, [None])):
            if packet is not None:
                packet.pts = number
            pictures = None
            with contextlib.suppress(av.FFmpegError):
                pictures = decoder.decode(packet)
            yield packet, pictures


def _title(stream: VideoStream) -> str | None:
    return stream.metadata.get("title") or stream.metadata.get("name")
