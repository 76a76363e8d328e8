"""`.npy`, `.npz` and EXR frames decoded on the GPU, by our own kernels."""
