"""The refusal of a header's absurd size, before anything is allocated."""

from framepipe.decode.block import MAX_FRAME_BYTES, MAX_PIXELS


def check_size(width: int, height: int, bytes_per_pixel: int) -> None:
    if width <= 0 or height <= 0:
        raise ValueError(f"its header gives the size {width}x{height}")
    if width * height > MAX_PIXELS or width * height * bytes_per_pixel > MAX_FRAME_BYTES:
        raise ValueError(
            f"its header claims {width}x{height} pixels of {bytes_per_pixel} bytes, beyond the limits of "
            f"{MAX_PIXELS:,} pixels and {MAX_FRAME_BYTES:,} bytes a frame"
        )
