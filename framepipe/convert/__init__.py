"""Stored values into delivered ones, the same on every device: `unpack` in a worker, then `finish`."""
