"""Seeded pictures through both encoders: `python -m tests.write.cuda_stills.fuzz SEED COUNT`."""

import sys

import numpy as np

from tests.write.cuda_stills.run import CPU, as_jpeg, as_png, batch_of, check_jpeg, check_png

KINDS = ("noise", "extremes", "flat", "slope", "runs", "sparse", "half noise")


def random_picture(rng, shape, dtype, kind):
    top, size = np.iinfo(dtype).max, int(np.prod(shape))
    noise = rng.integers(top, size=shape, endpoint=True)
    rows, columns, _ = np.indices(shape)
    values = {
        "noise": lambda: noise,
        "extremes": lambda: noise % 2 * top,
        "flat": lambda: np.full(shape, rng.choice([0, 4, top])),
        "slope": lambda: rows * rng.integers(5) + columns * rng.integers(300) + noise % rng.integers(1, 9),
        "runs": lambda: noise.ravel()[(rng.random(size) < rng.choice([0.3, 0.02, 0.003])).cumsum() % size],
        "sparse": lambda: noise * (rng.random(shape) < 0.002),
        "half noise": lambda: noise * (rows < shape[0] // 2),
    }[kind]()
    return values.reshape(shape).astype(dtype)


def fuzz(device, seed, count, sanitize=False):
    """Returns the number of files checked."""
    rng, checked = np.random.default_rng(seed), 0
    for number in range(count):
        height, width = rng.integers(1, rng.choice([4, 40, 200], 2) + 1)
        channels, dtype = (1, 3, 4)[number % 3], rng.choice([np.uint8, np.uint8, np.uint16])
        kinds = rng.choice(KINDS, rng.integers(1, 4))
        pictures = [random_picture(rng, (height, width, channels), dtype, kind) for kind in kinds]
        pixels = batch_of(pictures, device)
        if rng.random() < 0.5:  # planar, and cut from a larger tensor at an odd address
            larger = pixels.new_zeros((len(pictures), channels, height + 1, width + 3))
            pixels = larger[..., 1:, 3:].copy_(pixels)
        for file, picture in zip(as_png(pixels, sanitize), pictures, strict=True):
            check_png(file, picture)
            checked += 1
        if dtype == np.uint8 and channels != 4:
            quality = int(rng.choice([1, 100, 95, rng.integers(1, 101)]))
            for file, picture in zip(as_jpeg(pixels, quality, sanitize), pictures, strict=True):
                check_jpeg(file, picture, quality)
                checked += 1
    return checked


if __name__ == "__main__":
    print(fuzz(CPU, *map(int, sys.argv[1:]), sanitize=True))
