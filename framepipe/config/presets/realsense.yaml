# Intel RealSense: the colour and depth of a .bag from its Viewer or SDK, or of each .bag in a folder
version: 1
img: {path: '*.bag', track: '/device_0/sensor_*/Color_0/image/data'}
# The depth camera has a lens of its own, and its frames are not registered to the colour frames.
depth: {path: '*.bag', track: '/device_0/sensor_*/Depth_0/image/data', units_per_meter: 1000}
