"""The video decoders, `nvdec` and `pyav`, and what they share."""
