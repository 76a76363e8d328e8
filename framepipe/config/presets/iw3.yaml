# iw3's export: rgb/ with relative depth/, in which 0 is a real value
version: 1
img: rgb
# From 0 to 1, or over the range that a frame's file states.
depth: {path: depth, encoding: frame_range}
