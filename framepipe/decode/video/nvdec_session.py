"""One hardware decoder, fed a packet at a time."""

from collections.abc import Callable
from ctypes import addressof, byref, c_char, c_int, c_uint, c_ulonglong, c_void_p
from typing import NamedTuple

from framepipe.decode.video import cuvid
from framepipe.decode.video.cuvid import Refused, check

SPARE_SURFACES = 4
"""Beyond what the stream needs, so that the engine has work queued while a picture is copied out."""


class Target(NamedTuple):
    """Frames on the device, each laid out as a surface is: an even-sized luma plane, then the chroma."""

    address: int
    rows: int
    row_bytes: int


class Session:
    """The driver's context must be current for every call.

    `release(surface)` is called before a surface is decoded into again.
    """

    def __init__(self, driver: cuvid.Driver) -> None:
        self._driver = driver
        self._parser, self._decoder = c_void_p(), c_void_p()
        self._made_for: tuple[int, ...] = ()
        self._surfaces = 0
        self._shown: list[int] = []
        self._failure: BaseException | None = None
        self._packet = cuvid.Packet(cuvid.HAS_TIMESTAMP | cuvid.END_OF_PICTURE)
        self._map, self._status = cuvid.MapSettings(progressive=1), cuvid.Status()
        self._copy = cuvid.Copy(source_kind=cuvid.DEVICE_MEMORY, target_kind=cuvid.DEVICE_MEMORY)
        self.format = cuvid.Format()

    def restart(self, codec: str, release: Callable[[int], None]) -> None:
        """Expect a keyframe of any video. The decoder, which is slow to make, stays if the format does."""
        self._close_parser()
        self._release, self._codec = release, codec
        # H.264 and HEVC show each picture that they decode. The others decode hidden ones, to show later.
        self._shows_all = codec in ("h264", "hevc")
        self._settings = settings = cuvid.ParserSettings(cuvid.CODECS[codec], surfaces=1, error_threshold=100)
        settings.on_sequence, settings.on_picture = self._guard(self._sequence), self._guard(self._picture)
        if not self._shows_all:
            settings.on_display = self._guard(self._display)
        check(
            self._driver.video.cuvidCreateVideoParser(byref(self._parser), byref(settings)),
            "making a parser",
        )

    def feed(self, data: memoryview, needed: bool) -> list[int]:
        """Queue a packet's decoding, and give the surface of each picture that it shows.

        A picture that is not `needed`, and that no other is predicted from, is passed over as -1.
        """
        self._shown, self._needed = [], needed
        packet = self._packet
        packet.data, packet.size = addressof(c_char.from_buffer(data)), len(data)
        packet.timestamp += 1
        result = self._driver.video.cuvidParseVideoData(self._parser, byref(packet))
        if self._failure is not None:
            failure, self._failure = self._failure, None
            raise failure
        check(result, "parsing a packet")
        return self._shown

    def copy(self, surface: int, target: Target | None, frame: int, stream: int) -> None:
        """Wait for a picture, and queue its copy into the target."""
        driver, copy, result = self._driver, self._copy, 0
        address, pitch, self._map.stream = c_ulonglong(), c_uint(), stream
        arguments = (self._decoder, surface, byref(address), byref(pitch), byref(self._map))
        check(driver.video.cuvidMapVideoFrame64(*arguments), "reading a picture")
        if target is not None:
            copy.source, copy.source_pitch = address.value, pitch.value
            copy.target = target.address + frame * target.rows * target.row_bytes
            copy.rows, copy.row_bytes, copy.target_pitch = target.rows, target.row_bytes, target.row_bytes
            result = driver.context.library.cuMemcpy2DAsync_v2(byref(copy), c_void_p(stream))
        check(driver.quick.cuvidUnmapVideoFrame64(self._decoder, address) or result, "copying a picture")

    def status(self, surface: int) -> int:
        """How decoding into this surface went."""
        failed = self._driver.quick.cuvidGetDecodeStatus(self._decoder, surface, byref(self._status))
        return 0 if failed else int(self._status.status)  # it does not report on every codec

    def close(self) -> None:
        self._close_parser()
        self._close_decoder()

    def _guard(self, handler: Callable[[int], int]) -> object:
        """An exception cannot pass through the driver, so it is kept for `feed` to raise."""

        def call(_: int, address: int) -> int:
            try:
                return 0 if self._failure else handler(address)
            except BaseException as failure:
                self._failure = failure
                return 0

        return cuvid.Callback(call)

    def _sequence(self, address: int) -> int:
        format = cuvid.Format.from_buffer_copy(cuvid.Format.from_address(address))
        self._release(-1)
        self.format = format
        # Chroma needs even sizes, and a target of another size than the area would be resampled.
        width, height = even(format.right), even(format.bottom)
        shape = (format.codec, format.width, format.height, width, height, format.chroma, format.extra_bits)
        if shape != self._made_for or format.surfaces > self._surfaces:
            self._close_decoder()
            self._surfaces = format.surfaces + SPARE_SURFACES
            settings = cuvid.DecoderSettings(
                format.width,
                format.height,
                self._surfaces,
                format.codec,
                format.chroma,
                cuvid.PREFER_HARDWARE,
            )
            settings.extra_bits, settings.output_surfaces = format.extra_bits, 2
            settings.surface_format = cuvid.SURFACE_FORMATS[format.chroma] + bool(format.extra_bits)
            settings.right = settings.target_width = width
            settings.bottom = settings.target_height = height
            check(
                self._driver.video.cuvidCreateDecoder(byref(self._decoder), byref(settings)),
                "making a decoder",
            )
            self._made_for = shape
        return self._surfaces

    def _picture(self, address: int) -> int:
        picture = cuvid.Picture.from_address(address)
        if picture.is_field:
            raise Refused("the video is interlaced")
        if not self._needed and not picture.is_reference and self._codec == "h264":
            self._shown.append(-1)
            return 1
        self._release(picture.surface)
        check(self._driver.video.cuvidDecodePicture(self._decoder, c_void_p(address)), "decoding a picture")
        if self._shows_all:
            self._shown.append(picture.surface)
        return 1

    def _display(self, address: int | None) -> int:
        if address:
            self._shown.append(c_int.from_address(address).value)
        return 1

    def _close_parser(self) -> None:
        if self._parser:
            self._driver.video.cuvidDestroyVideoParser(self._parser)
            self._parser = c_void_p()

    def _close_decoder(self) -> None:
        if self._decoder:
            self._driver.video.cuvidDestroyDecoder(self._decoder)
        self._decoder, self._made_for = c_void_p(), ()


def even(size: int) -> int:
    return size + size % 2
