# TUM RGB-D: rgb/ and depth/ named by timestamp, with groundtruth.txt
version: 1
img: rgb
depth: {path: depth, units_per_meter: 5000}
pair: {tolerance_s: 0.02}
camera:
  # The benchmark's default. Freiburg 1 was calibrated to {fx: 517.3, fy: 516.5, cx: 318.6, cy: 255.3}.
  intrinsics: {fx: 525, fy: 525, cx: 319.5, cy: 239.5}
  poses: {path: groundtruth.txt, optional: true}
