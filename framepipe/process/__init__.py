"""Processors: functions from a `Batch` to new or replaced fields. Each built-in one is a class that
takes its options, over a function on plain tensors.
"""

from framepipe.process.colormap import Colorize, colorize
from framepipe.process.depth import depth_range

__all__ = ["Colorize", "colorize", "depth_range"]
