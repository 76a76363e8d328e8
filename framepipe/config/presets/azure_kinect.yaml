# Azure Kinect: the COLOR and DEPTH tracks of a recording, or of each .mkv in a folder
version: 1
img: {path: '*.mkv', track: COLOR}
# The depth camera has a lens of its own, and its frames are not registered to the colour frames.
depth: {path: '*.mkv', track: DEPTH, units_per_meter: 1000}
# Either track may miss a capture.
pair: {by: time}
