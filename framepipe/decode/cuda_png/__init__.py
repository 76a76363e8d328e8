"""PNG decoded wholly on the GPU, by our own kernels."""
