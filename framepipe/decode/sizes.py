"""How much memory frames will take, going by their headers, before any pixel is allocated."""

import struct

from framepipe import storage
from framepipe.catalog.recording import RECORDING_SUFFIXES
from framepipe.catalog.stacks import READ_ERRORS, open_array
from framepipe.catalog.video.index import VideoIndex
from framepipe.config.stream import Stream
from framepipe.decode.arrays import sizes as arrays
from framepipe.decode.block import MAX_FRAME_BYTES
from framepipe.decode.recording import decoder as recordings
from framepipe.decode.stills import bitmap_file, jpeg_file, png_file, pnm_file, tiff_file
from framepipe.decode.video.planes import layout_of
from framepipe.storage.encoded import Encoded

_PNG_HEADER = slice(16, 29)


def of_largest(encoded: Encoded, stream: Stream) -> int:
    """The decoded bytes of the largest frame. A damaged header counts as 0, since no decoder goes past it."""
    if (zipped := arrays.of_npz_files(encoded, stream)) is not None:
        return int(zipped.max())
    size, header_bytes = _of_file(encoded.view(0), stream)
    if encoded.start_alike(header_bytes):
        return size
    return max(_of_file(view, stream)[0] for view in encoded.views())


def of_clip(path: str, video: VideoIndex | None, streams: list[Stream]) -> int:
    """The bytes of one frame of a video, stack or recording, as these streams keep it."""
    if video is None and path.lower().endswith(tuple(RECORDING_SUFFIXES)):
        return recordings.frame_bytes(path, streams[0].track)
    if video is None:
        try:
            with storage.open_file(path) as file, open_array(file, streams[0]) as array:
                return arrays.frame_bytes(array.header, array.header.shape[1:])
        except READ_ERRORS:
            return 0
    layout = layout_of(video.pixel_format)
    colour = [each for each in streams if each.kind not in ("depth", "mask")]
    deep = any(each.kind != "image" or each.dtype not in (None, "uint8") for each in colour)
    return max(layout.frame_bytes(video), 3 * video.width * video.height * (bool(colour) + deep))


def _of_file(view: memoryview, stream: Stream) -> tuple[int, int]:
    """The decoded bytes, and the length of the start that alone decides them, or else 0."""
    try:
        size, header_bytes = _by_content(view, stream)
    except (*READ_ERRORS, struct.error):
        return 0, 0
    return (size, header_bytes) if 0 <= size <= 2 * MAX_FRAME_BYTES else (0, 0)


def _by_content(view: memoryview, stream: Stream) -> tuple[int, int]:
    start = bytes(view[:30])
    if start.startswith(png_file.SIGNATURE):
        info = png_file.read_header(view[_PNG_HEADER])
        channels = 4 if info.colour_type == png_file.PALETTE else info.channels
        return info.width * info.height * channels * -(-info.bits // 8), _PNG_HEADER.stop
    if start.startswith(jpeg_file.SIGNATURE):
        header = jpeg_file.describe(bytes(view))
        return 3 * header.width * header.height, header.scan
    if start.startswith(tiff_file.SIGNATURES):
        return tiff_file.decoded_bytes(view), 0
    if start.startswith(pnm_file.SIGNATURES):
        return 2 * len(view), 0  # text, or 8 bits stretched to 16
    if start.startswith(b"BM") or start[8:12] == b"WEBP":
        return 4 * bitmap_file.pixels(start), 0
    return arrays.of_file(view, stream)
