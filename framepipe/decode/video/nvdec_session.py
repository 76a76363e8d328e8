"""One hardware decoder, fed a packet at a time."""

from collections.abc import Callable, Iterable
from ctypes import addressof, byref, c_char, c_void_p, cast
from typing import NamedTuple

from framepipe import native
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

    `release(surface)` is called before a surface that is in use is decoded into again.
    """

    def __init__(self, driver: cuvid.Driver) -> None:
        self._driver = driver
        self._parser, self._decoder = c_void_p(), c_void_p()
        self._made_for: tuple[int, ...] = ()
        self._surfaces = 0
        self._failure: BaseException | None = None
        self._packet = cuvid.Packet(cuvid.HAS_TIMESTAMP | cuvid.END_OF_PICTURE)
        self._feeding, self._status = driver.feeding(), cuvid.Status()
        self.format = cuvid.Format()

    def restart(self, codec: str, release: Callable[[int], None]) -> None:
        """Expect a keyframe of any video. The decoder, which is slow to make, stays if the format does."""
        self._close_parser()
        self._release, self._codec = release, codec
        feeding, settings = self._feeding, cuvid.ParserSettings(cuvid.CODECS[codec], surfaces=1)
        self._settings, settings.error_threshold, settings.user = settings, 100, addressof(feeding)
        settings.on_sequence, feeding.release = self._guard(self._sequence), self._guard(self._vacate)
        settings.on_picture = cast(native.address("on_picture"), cuvid.Callback)
        # H.264 and HEVC show each picture that they decode. The others decode hidden ones, to show later.
        feeding.shows_all = codec in ("h264", "hevc")
        if not feeding.shows_all:
            settings.on_display = cast(native.address("on_display"), cuvid.Callback)
        check(
            self._driver.video.cuvidCreateVideoParser(byref(self._parser), byref(settings)),
            "making a parser",
        )

    def feed(self, data: memoryview, needed: bool, in_use: Iterable[int]) -> tuple[int, int]:
        """Queue a packet's decoding. Gives how many pictures it shows, and the surface of the first.

        A picture that is not `needed`, and that no other is predicted from, is passed over as -1.
        """
        packet, feeding = self._packet, self._feeding
        feeding.error = feeding.shown = 0
        feeding.only_references = not needed and self._codec == "h264"
        feeding.in_use = sum({1 << surface % 64 for surface in in_use})
        packet.data, packet.size = addressof(c_char.from_buffer(data)), len(data)
        packet.timestamp += 1
        result = self._driver.video.cuvidParseVideoData(self._parser, byref(packet))
        if self._failure is not None:
            failure, self._failure = self._failure, None
            raise failure
        if feeding.error == cuvid.INTERLACED:
            raise Refused("the video is interlaced")
        check(feeding.error or result, "decoding a picture" if feeding.error else "parsing a packet")
        return feeding.shown, feeding.first_shown

    def copy(self, surface: int, target: Target | None, frame: int, stream: int) -> None:
        """Wait for a picture, and queue its copy into the target."""
        address, rows, row_bytes = target or (0, 0, 0)
        place = address + frame * rows * row_bytes, rows, row_bytes
        check(
            native.call("copy_picture", addressof(self._feeding), surface, *place, stream),
            "copying a picture",
        )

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
                self._failure, self._feeding.error = failure, 1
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
            self._made_for, self._feeding.decoder = shape, self._decoder
        return self._surfaces

    def _vacate(self, surface: int) -> int:
        self._release(surface)
        return 1

    def _close_parser(self) -> None:
        if self._parser:
            self._driver.video.cuvidDestroyVideoParser(self._parser)
            self._parser = c_void_p()

    def _close_decoder(self) -> None:
        if self._decoder:
            self._driver.video.cuvidDestroyDecoder(self._decoder)
        self._decoder, self._made_for, self._feeding.decoder = c_void_p(), (), None


def even(size: int) -> int:
    return size + size % 2
