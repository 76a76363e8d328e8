"""The only code that knows streams, events, pinned memory and kernels. On a CPU the same calls are plain."""
