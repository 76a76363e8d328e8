"""`prefetch` and `resident`, which bring any data to the device and need no `Pipeline`."""
