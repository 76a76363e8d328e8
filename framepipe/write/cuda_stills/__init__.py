"""PNG and JPEG files made on the GPU, so that only finished files cross to the host."""
