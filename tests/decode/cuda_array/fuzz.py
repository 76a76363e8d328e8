"""Damages files at random, and holds `cuda_array` to the host decoder's verdict on each.

    python -m tests.decode.cuda_array.fuzz --device cuda --files 100000

On the host the kernels run under AddressSanitizer, which the process must have loaded: see
`tests.host_cuda.sanitizer_environment`.
"""

from collections import Counter

import numpy as np

from tests.decode.cuda_array.run import MAKERS, decode, decoder_on, on_host
from tests.decode.cuda_png.fuzz import main, mutated


def damaged(rng, data):
    """Headers and directories get most of the damage, and most of it moves nothing."""
    if rng.random() < 0.2:
        return mutated(rng, data)
    at = int(rng.integers(*[(0, 500), (-200, 0), (0, len(data))][rng.integers(3)])) % len(data)
    byte = data[at] ^ 1 << rng.integers(8) if rng.random() < 0.7 else rng.integers(256)
    return data[:at] + bytes([byte]) + data[at + 1 :]


def fuzz(decoder, seed, count, group):
    """Counts the verdicts. A file is accepted only with the host's values, and a sound one always is."""
    rng, verdicts = np.random.default_rng(seed), Counter()
    for _ in range(0, count, group):
        name = rng.choice(list(MAKERS), p=[0.1, 0.45, 0.45])
        sound = MAKERS[name](rng, 40)
        files = [damaged(rng, sound) for _ in range(group)]
        files.insert(rng.integers(group), sound)
        for data, outcome in zip(files, decode(decoder, files, channel=0), strict=True):
            if isinstance(outcome, list):
                assert [outcome] == on_host([data], channel=0), data
            else:
                assert data != sound, outcome
            verdicts[f"{name}: {'decoded' if isinstance(outcome, list) else outcome.reason[:24]}"] += 1
    return verdicts


if __name__ == "__main__":
    main(__doc__, fuzz, decoder_on, host_group=5, gpu_group=5)
