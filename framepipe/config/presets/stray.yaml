# Stray Scanner on an iPhone: rgb.mp4 with depth/, confidence/, camera_matrix.csv and odometry.csv
version: 1
# The depth and the camera matrix belong to the frames as they are stored.
img: {path: rgb.mp4, upright: false}
depth: {path: depth, units_per_meter: 1000}
extra:
  # 0, 1 or 2, from least to most sure.
  confidence: {path: confidence, kind: mask}
# The app stamps its first picture before 0, so the video hides it. Older captures start at 0.
pair: {count_hidden: true}
camera:
  # The focus moves, and newer captures note each frame's intrinsics in odometry.csv.
  intrinsics: {path: camera_matrix.csv, per_frame: true, optional: true}
  poses: {path: odometry.csv, optional: true}
