"""Deflate and its checksums in CUDA C++, for the kernels of `cuda_png` and `cuda_array` to include."""

THREADS = 512
"""In a thread block that inflates."""
MAX_HEADS = 3 << 16
"""A thread block needs two bytes of scratch for each byte that it inflates, up to this many."""
