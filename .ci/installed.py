"""Check a framepipe that was installed from the checkout named on the command line."""

import sys
from pathlib import Path

import framepipe
from framepipe import Pipeline


def files(package):
    found = (path.relative_to(package) for path in package.rglob("*") if path.is_file())
    return {path for path in found if "__pycache__" not in path.parts}


installed, source = Path(framepipe.__file__).parent, Path(sys.argv[1], "framepipe")
assert not installed.samefile(source), "this is the checkout, not an installed copy"
missing = files(source) - files(installed)
assert not missing, f"the package lacks {sorted(map(str, missing))}"

batches = list(Pipeline(img="sample_media/rgb", depth="sample_media/depth", batch_size=8))
assert [(img.shape, depth.shape, len(file)) for img, depth, file in batches] == 3 * [
    ((8, 3, 240, 320), (8, 1, 240, 320), 8)
]
print(f"{installed} is whole, and delivers the sample scene.")
