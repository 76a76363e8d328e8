"""Each sample's intrinsics, lens and pose."""
