"""The decoders of still images but `cuda_png`, and the file formats that they all read."""
