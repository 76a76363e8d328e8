"""Random numbers as a pure function of integers.

Saved runs resume into the order and the draws that this gives, so its results may never change.
NumPy and torch promise no such thing of their generators.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

# SplitMix64's constants.
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST = np.uint64(0xBF58476D1CE4E5B9)
_SECOND = np.uint64(0x94D049BB133111EB)


def mix(*keys: ArrayLike) -> NDArray[np.uint64]:
    """64 well-mixed bits for each element of the broadcast integer keys, taken modulo 2**64.

    Elements whose keys differ in one place alone never collide. Scalars are cheapest when first.
    """
    state = np.zeros((), np.uint64)
    with np.errstate(over="ignore"):
        for key in keys:
            bits = np.uint64(key % 2**64) if isinstance(key, int) else np.asarray(key).astype(np.uint64)
            state = state + (bits + np.uint64(1)) * _GOLDEN
            state = (state ^ (state >> np.uint64(30))) * _FIRST
            state = (state ^ (state >> np.uint64(27))) * _SECOND
            state = state ^ (state >> np.uint64(31))
    return np.asarray(state)


def permutation(count: int, *keys: int) -> NDArray[np.int64]:
    """The numbers below `count`, in an order that the keys decide."""
    # No two hashes are equal, so the result doesn't depend on how NumPy sorts.
    return np.argsort(mix(*keys, np.arange(count))).astype(np.int64, copy=False)
