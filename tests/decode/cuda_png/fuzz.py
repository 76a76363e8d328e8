"""Damages PNG files at random, and holds `cuda_png` to the host decoder's verdict on each.

    python -m tests.decode.cuda_png.fuzz --device cuda --files 100000

Most damage is inside the zlib stream, with the CRCs (and often the Adler sum) made right again, so
that it reaches the inflater and the unfilter. On the host the kernels run under AddressSanitizer,
which the process must have loaded: see `tests.host_cuda.sanitizer_environment`.
"""

import argparse
import json
import tempfile
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import torch

from framepipe.decode.stills.png_file import describe
from tests.decode.cuda_png.build import compressed, random_file, wrap
from tests.decode.cuda_png.run import decode, decoder_on
from tests.decode.still_files import read_png


def mutated(rng, data):
    data = bytearray(data)
    for _ in range(rng.geometric(0.6)):
        # Headers are small and intricate, so they get half of the damage.
        at = rng.integers(min(len(data), 80) if rng.random() < 0.5 else len(data)) if data else 0
        span = slice(at, at + rng.geometric(0.2))
        match rng.integers(8):
            case 0:
                del data[at:]
            case 1:
                del data[span]
            case 2:
                data[at:at] = data[span]
            case 3:
                data[span] = rng.bytes(len(data[span]))
            case 4:
                data[span] = bytes([rng.choice([0, 255])]) * len(data[span])
            case _ if data:
                data[at] ^= 1 << int(rng.integers(8))
    return bytes(data)


def damaged_file(rng, pixels, stream):
    chunk_size, dice = int(rng.integers(20, 9000)), rng.random()
    if dice < 0.1:
        return mutated(rng, wrap(pixels, stream, chunk_size))
    if dice < 0.2:
        return wrap(pixels, compressed(mutated(rng, zlib.decompress(stream))), chunk_size)
    stream = mutated(rng, stream)
    if dice < 0.7:
        stream = with_right_adler(stream)
    return wrap(pixels, stream, chunk_size)


def with_right_adler(stream):
    inflater = zlib.decompressobj(-15)
    try:
        rows = inflater.decompress(stream[2:], 1 << 24)
    except zlib.error:
        return stream
    return stream[: len(stream) - len(inflater.unused_data)] + zlib.adler32(rows).to_bytes(4, "big")


def fuzz(decoder, seed, count, group):
    """Counts the verdicts. A file is accepted only with the host's pixels, and a sound one always is."""
    rng, verdicts = np.random.default_rng(seed), Counter()
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.png") for number in range(group)]
        for _ in range(0, count, group):
            pixels, stream = random_file(rng, largest=300 if rng.random() < 0.1 else 60)
            files = [damaged_file(rng, pixels, stream) for _ in paths]
            if group > 1:
                files[rng.integers(group)] = wrap(pixels, stream)
            for path, data in zip(paths, files, strict=True):
                path.write_bytes(data)
            for data, outcome in zip(files, decode(decoder, paths), strict=True):
                verdicts[judge(data, outcome)] += 1
    return verdicts


def judge(data, outcome):
    if isinstance(outcome, np.ndarray):
        np.testing.assert_array_equal(outcome, read_png(data).samples)
        return "decoded"
    try:
        info = describe(data)
        zlib.decompress(info.compressed)  # stricter than libdeflate, as the kernels are
        read_png(data)
    except (ValueError, zlib.error):
        return getattr(outcome, "reason", None) or str(outcome).splitlines()[0].partition(": ")[2]
    raise AssertionError(f"a sound file was refused: {outcome}")


def main(description, fuzz, decoder_on, *, host_group, gpu_group):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--files", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    device, group = ("cpu", host_group) if options.device == "cpu" else ("cuda:0", gpu_group)
    decoder = decoder_on(torch.device(device), sanitize=True)
    print(json.dumps(fuzz(decoder, options.seed, options.files, group), indent=1))


if __name__ == "__main__":
    # One file at a time on the host, so that the sanitizer guards both ends of each buffer.
    main(__doc__, fuzz, decoder_on, host_group=1, gpu_group=50)
