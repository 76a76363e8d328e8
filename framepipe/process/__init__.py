"""Processors: functions from a `Batch` to new or replaced fields.

Each built-in one is a class that takes its options, over a function on plain tensors.
"""

from framepipe.process.colormap import Colorize, colorize
from framepipe.process.depth import depth_range
from framepipe.process.estimate import EstimateDepth
from framepipe.process.geometry import Normals, Points, normals, points
from framepipe.process.parallax import Stereo, stereo

__all__ = [
    "Colorize",
    "EstimateDepth",
    "Normals",
    "Points",
    "Stereo",
    "colorize",
    "depth_range",
    "normals",
    "points",
    "stereo",
]
