"""Cameras from the files of structure from motion, and from recordings."""
