"""Samples that a text file names, with their times, sequences and labels."""
