# Stray Scanner on an iPhone: rgb.mp4 with depth/, confidence/, camera_matrix.csv and odometry.csv
version: 1
# The depth and the camera matrix belong to the frames as they are stored.
img: {path: rgb.mp4, upright: false}
depth: {path: depth, units_per_meter: 1000}
extra:
  # 0, 1 or 2, from least to most sure.
  confidence: {path: confidence, kind: mask}
camera:
  intrinsics: {path: camera_matrix.csv, optional: true}
  poses: {path: odometry.csv, optional: true}
