# Intel RealSense: the colour and depth of a .bag or .db3 from its Viewer or SDK, or of each in a folder
version: 1
img: {path: '*.{bag,db3}', track: '/device_0/*/Color_0/image/data*'}
# Depth has a camera of its own. To align it with colour: transforms: [undistort, register]
depth: {path: '*.{bag,db3}', track: '/device_0/*/Depth_0/image/data*', units_per_meter: file}
camera: {path: '*.{bag,db3}', optional: true}
