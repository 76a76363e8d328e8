# Azure Kinect: the COLOR and DEPTH tracks of a recording, or of each .mkv in a folder
version: 1
img: {path: '*.mkv', track: COLOR}
# Depth has a camera of its own. To align it with colour: transforms: [undistort, register]
depth: {path: '*.mkv', track: DEPTH, units_per_meter: 1000}
# Either track may miss a capture.
pair: {by: time}
camera: {path: '*.mkv', optional: true}
