"""Seed, epoch, position, rank and world size into sample numbers. Imports no torch."""
