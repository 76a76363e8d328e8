"""The import paths of release 0.1, which programs and pickles may name."""

import sys

from framepipe.adapters import prefetch, resident
from framepipe.loader import explain, pipeline, stats

for _module in (explain, pipeline, prefetch, resident, stats):
    sys.modules[f"{__name__}.{_module.__name__.rpartition('.')[2]}"] = _module
