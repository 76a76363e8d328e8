"""Batched transforms on the device, with one draw for all of a sample's streams and frames."""
