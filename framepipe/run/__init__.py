"""A whole job: every sample through `process` into `output`, resumably, on one process or many."""

from framepipe.run.job import Report
from framepipe.run.launch import run

__all__ = ["Report", "run"]
