"""Which frame of each other stream belongs with each image."""
