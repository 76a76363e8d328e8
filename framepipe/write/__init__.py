"""Results into files: pictures, arrays, point clouds and video, written beside the loop that makes them."""

from framepipe.write.writer import Writer, write_image

__all__ = ["Writer", "write_image"]
