"""What a sample's cameras say about their own setting."""

from collections.abc import Iterator
from contextlib import suppress

from framepipe.batch import Batch
from framepipe.catalog.cameras.calibration.find import states_two_cameras
from framepipe.catalog.catalog import Catalog
from framepipe.config.schema import Config
from framepipe.errors import Error

_REMEDY = "transforms: [undistort, register]\n  To see it: framepipe preview --overlay"


def registration_warnings(config: Config, catalog: Catalog, batches: list[Batch]) -> Iterator[str]:
    """At most one, if depth and the image do not show the same view."""
    if config.depth is None:
        return
    if any(batch.depth_intrinsics is not None for batch in batches):
        if "register" not in config.transforms:
            yield (
                "depth has a camera of its own, and is not registered: its pixels are not those of img.\n"
                f"  points and normals allow for that. For all else, set {_REMEDY}"
            )
        return
    clip = catalog.sources["img"].paths[0]
    with suppress(Error):  # Nobody asked for this calibration, so a fault in it is none of the pipeline's.
        if clip == catalog.sources["depth"].paths[0] and states_two_cameras(
            clip, [config.img.track, config.depth.track]
        ):
            yield (
                f"depth is not registered: '{clip}' says that it has a camera of its own.\n"
                f"  Give that file as camera, with no intrinsics, and set {_REMEDY}"
            )
            return
    for batch in batches:
        assert batch.depth is not None
        (height, width), (depth_height, depth_width) = batch.img.shape[-2:], batch.depth.shape[-2:]
        if not 0.98 < (width * depth_height) / (height * depth_width) < 1.02:
            yield (
                f"img is {width}x{height} and depth is {depth_width}x{depth_height}, another shape.\n"
                "  They may not show the same view. Look with `framepipe preview --overlay`."
            )
            return


def centre_warnings(batches: list[Batch]) -> Iterator[str]:
    for batch in batches:
        if batch.intrinsics is not None:
            (height, width), (cx, cy) = batch.img.shape[-2:], batch.intrinsics[0, :2, 2].tolist()
            if abs(cx / width - 0.5) > 0.15 or abs(cy / height - 0.5) > 0.15:
                yield (
                    f"The principal point ({cx:g}, {cy:g}) is far from the centre of {width}x{height}.\n"
                    "  Check that camera.intrinsics is for images of this size."
                )
                return
