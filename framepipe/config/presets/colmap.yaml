# COLMAP: images/ with the model in sparse/ or sparse/0
version: 1
# COLMAP takes pixels as they are stored, whatever their EXIF orientation.
img: {path: 'images/**', upright: false}
camera: sparse
