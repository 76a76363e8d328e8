"""Ray-trace the sample scene, and write it beside this file: `python sample_media/render.py`.

Lengths are in metres. World and cameras use OpenCV's axes (x right, y down, z forward), and a
pixel's centre has whole coordinates. Depth is z along the ray through that centre, so it never
blends two surfaces; the sky in the round window has none and is stored as 0.

Tests import the true geometry from here: `K`, `pose`, `true_depth` and `distance_to_scene`.
"""

from dataclasses import dataclass
from pathlib import Path

import av
import cv2
import numpy as np

WIDTH, HEIGHT, FRAMES, RATE = 320, 240, 24, 12
KEYFRAME_EVERY = 8
UNITS_PER_METER = 1000
K = np.array([[280.0, 0.0, 159.5], [0.0, 280.0, 119.5], [0.0, 0.0, 1.0]])

LAMP = np.array([-1.6, -2.7, -1.2])
WINDOW_CENTRE, WINDOW_RADIUS = np.array([0.9, -1.75, 4.0]), 0.7


@dataclass(frozen=True)
class Ball:
    centre: tuple[float, float, float]
    radius: float
    colour: tuple[float, float, float]

    def reach(self, origins, rays):
        """How many ray lengths away each ray meets this shape; infinite for a miss."""
        offset = origins - self.centre
        a, b = dot(rays, rays), dot(offset, rays)
        gap = b * b - a * (dot(offset, offset) - self.radius**2)
        steps = (-b - np.sqrt(np.maximum(gap, 0))) / a
        return np.where((gap > 0) & (steps > 0), steps, np.inf)

    def distance(self, points):
        return np.abs(np.linalg.norm(points - self.centre, axis=-1) - self.radius)

    def normal(self, points):
        return (points - self.centre) / self.radius

    def paint(self, points):
        return self.colour


@dataclass(frozen=True)
class Box:
    centre: tuple[float, float, float]
    half: tuple[float, float, float]
    colour: tuple[float, float, float]

    def crossings(self, origins, rays):
        """Where each ray enters the box, and where it leaves."""
        with np.errstate(divide="ignore", invalid="ignore"):
            middle, spread = (self.centre - origins) / rays, np.abs(self.half / rays)
            return np.nanmax(middle - spread, axis=-1), np.nanmin(middle + spread, axis=-1)

    def reach(self, origins, rays):
        enter, leave = self.crossings(origins, rays)
        return np.where((enter < leave) & (enter > 0), enter, np.inf)

    def distance(self, points):
        beyond = np.abs(points - self.centre) - self.half
        return np.linalg.norm(np.maximum(beyond, 0), axis=-1) - np.minimum(beyond.max(axis=-1), 0)

    def normal(self, points):
        scaled = (points - self.centre) / self.half
        return np.eye(3)[np.abs(scaled).argmax(axis=-1)] * np.sign(scaled)

    def paint(self, points):
        return self.colour


class Room(Box):
    """A box seen from inside, with a tiled floor at y = 0 and a window in its far wall."""

    def reach(self, origins, rays):
        steps = self.crossings(origins, rays)[1]
        from_window = np.linalg.norm(origins + steps[..., None] * rays - WINDOW_CENTRE, axis=-1)
        return np.where(from_window < WINDOW_RADIUS, np.inf, steps)

    def normal(self, points):
        return -super().normal(points)

    def paint(self, points):
        normal = self.normal(points)
        dark_tile = np.floor(points[:, ::2] / 0.6).sum(axis=-1) % 2 == 0
        colours = np.tile(self.colour, (len(points), 1))
        colours[normal[:, 0] > 0] = (0.02, 0.50, 0.55)
        colours[normal[:, 0] < 0] = (0.90, 0.28, 0.06)
        colours[np.linalg.norm(points - WINDOW_CENTRE, axis=-1) < WINDOW_RADIUS + 0.08] = 0.95
        colours[normal[:, 1] < 0] = 0.85
        colours[(normal[:, 1] < 0) & dark_tile] = (0.06, 0.08, 0.16)
        return colours


SCENE = (
    Room((0.0, -1.6, 0.0), (3.0, 1.6, 4.0), (0.30, 0.22, 0.62)),
    Ball((0.0, -0.55, 0.7), 0.55, (0.95, 0.02, 0.03)),
    Ball((-0.75, -0.26, -0.55), 0.26, (1.0, 0.72, 0.01)),
    Ball((0.6, -0.2, -0.75), 0.2, (0.02, 0.16, 1.0)),
    Box((1.45, -0.3, 1.2), (0.35, 0.3, 0.35), (0.95, 0.03, 0.6)),
    Ball((1.45, -0.9, 1.2), 0.3, (0.01, 0.8, 0.9)),
    Box((-1.45, -0.65, 2.0), (0.3, 0.65, 0.3), (0.03, 0.8, 0.08)),
    Ball((-1.45, -1.55, 2.0), 0.25, (1.0, 0.3, 0.01)),
)


def dot(a, b):
    return (a * b).sum(axis=-1)


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def pose(frame):
    """Camera-to-world, 4x4. The camera rises as it swings round the red ball."""
    progress = frame / (FRAMES - 1) - 0.5
    position = np.array(
        [3.1 * np.sin(0.5 * progress), -1.1 - 0.25 * progress, 0.7 - 3.1 * np.cos(0.5 * progress)]
    )
    forward = unit(np.array([0.0, -0.55, 0.7]) - position)
    right = unit(np.cross([0.0, 1.0, 0.0], forward))
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([right, np.cross(forward, right), forward, position])
    return matrix


def camera_rays(camera, shift=(0.0, 0.0)):
    """A ray for each pixel, in the world, whose length makes one step one metre of depth."""
    rows, columns = np.mgrid[:HEIGHT, :WIDTH].reshape(2, -1)
    pixels = np.column_stack([columns + shift[0], rows + shift[1], np.ones(len(rows))])
    return pixels @ np.linalg.inv(K).T @ camera[:3, :3].T


def trace(origins, rays):
    """The steps to the first shape along each ray, and that shape's number."""
    steps = np.stack([shape.reach(origins, rays) for shape in SCENE])
    return steps.min(axis=0), steps.argmin(axis=0)


def true_depth(camera):
    """`[H,W]` metres from a camera-to-world matrix, unrounded; 0 for the sky."""
    steps, _ = trace(camera[:3, 3], camera_rays(camera))
    return np.where(np.isfinite(steps), steps, 0).reshape(HEIGHT, WIDTH)


def distance_to_scene(points):
    """How far each of the `[...,3]` world points is from the nearest surface."""
    return np.min([shape.distance(np.asarray(points, np.float64)) for shape in SCENE], axis=0)


def shade(origins, rays, bounces=1):
    """Linear RGB along each ray: a lamp with shadows and highlights, and reflections on the balls."""
    steps, shapes = trace(origins, rays)
    light = np.array([0.75, 0.88, 1.0]) + np.clip(unit(rays)[:, 1:2], -0.4, 0) * (1.8, 1.2, 0)
    for number, shape in enumerate(SCENE):
        met = (shapes == number) & np.isfinite(steps)
        points = (origins + np.where(met, steps, 0)[:, None] * rays)[met]
        normals = shape.normal(points)
        above = points + 1e-4 * normals
        to_lamp = unit(LAMP - points)
        lit = trace(above, LAMP - above)[0] > 1
        brightness = 0.2 - 0.06 * normals[:, 1] + 0.85 * lit * np.maximum(dot(normals, to_lamp), 0)
        colour = brightness[:, None] * shape.paint(points)
        if isinstance(shape, Ball) and bounces:
            mirrored = unit(rays[met] - 2 * dot(rays[met], normals)[:, None] * normals)
            gloss = 0.03 + 0.5 * (1 - dot(mirrored, normals))[:, None] ** 4
            colour += gloss * (shade(above, mirrored, bounces - 1) - colour)
            colour += (lit * np.maximum(dot(mirrored, to_lamp), 0) ** 90)[:, None]
        light[met] = colour
    return light


def picture(camera):
    """`[H,W,3]` uint8 RGB from a camera-to-world matrix, with four rays a pixel."""
    shifts = np.array([(1, 3), (3, -1), (-1, -3), (-3, 1)]) / 8
    light = np.mean([shade(camera[:3, 3], camera_rays(camera, shift)).clip(0, 1) for shift in shifts], axis=0)
    return np.rint(255 * light ** (1 / 2.2)).astype(np.uint8).reshape(HEIGHT, WIDTH, 3)


def write_stills(folder, suffix, frames, *settings):
    folder.mkdir(exist_ok=True)
    for number, frame in enumerate(frames):
        stored = frame[..., ::-1] if frame.ndim == 3 else frame
        (folder / f"{number:06d}{suffix}").write_bytes(cv2.imencode(suffix, stored, settings)[1].tobytes())


def write_video(path, codec, frames, options):
    with av.open(str(path), "w", options={"fflags": "+bitexact"}) as container:
        stream = container.add_stream(codec, rate=RATE, options=options)
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = WIDTH, HEIGHT, frames[0].format.name
        for frame in [*frames, None]:
            container.mux(stream.encode(frame))


def bt709(rgb):
    """A limited-range 4:2:0 frame, converted here so that no library's default matrix can slip in."""
    luma = rgb @ (0.2126, 0.7152, 0.0722) / 255
    differences = (rgb[..., 2] / 255 - luma) / 1.8556, (rgb[..., 0] / 255 - luma) / 1.5748
    chroma = [each.reshape(HEIGHT // 2, 2, WIDTH // 2, 2).mean(axis=(1, 3)) for each in differences]
    planes = np.concatenate([16 + 219 * luma, *(128 + 224 * each for each in chroma)], axis=None)
    return av.VideoFrame.from_ndarray(np.rint(planes).astype(np.uint8).reshape(-1, WIDTH), "yuv420p")


def main(folder):
    cameras = [pose(frame) for frame in range(FRAMES)]
    pictures = [picture(camera) for camera in cameras]
    depths = [np.rint(true_depth(camera) * UNITS_PER_METER).astype(np.uint16) for camera in cameras]

    write_stills(folder / "rgb", ".png", pictures, cv2.IMWRITE_PNG_COMPRESSION, 9)
    write_stills(folder / "jpeg", ".jpg", pictures, cv2.IMWRITE_JPEG_QUALITY, 90)
    write_stills(folder / "depth", ".png", depths, cv2.IMWRITE_PNG_COMPRESSION, 9)
    tags = {"colorspace": "bt709", "color_primaries": "bt709", "color_trc": "bt709", "color_range": "tv"}
    groups = f"keyint={KEYFRAME_EVERY}:scenecut=0:bframes=2:b-adapt=0"
    colour = [bt709(each) for each in pictures]
    write_video(folder / "rgb.mp4", "libx264", colour, {"crf": "14", "x264-params": groups, **tags})
    codes = [av.VideoFrame.from_ndarray(each, "gray16le") for each in depths]
    write_video(folder / "depth.mkv", "ffv1", codes, {"g": str(KEYFRAME_EVERY), "coder": "range_tab"})
    np.savetxt(folder / "K.txt", K, "%g")
    np.savetxt(folder / "poses.txt", np.reshape(cameras, (FRAMES, 16)), "%.9f")
    pairs = (f"rgb/{frame:06d}.png depth/{frame:06d}.png\n" for frame in range(0, FRAMES, 3))
    (folder / "pairs.txt").write_text("".join(["# img depth\n", *pairs]))


if __name__ == "__main__":
    main(Path(__file__).parent)
