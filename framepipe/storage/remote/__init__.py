"""Buckets and other URLs."""
