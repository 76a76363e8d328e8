# Replica as rendered for NICE-SLAM: results/ with traj.txt
version: 1
img: results/frame*.jpg
depth: {path: results/depth*.png, units_per_meter: 6553.5}
camera:
  intrinsics: {fx: 600, fy: 600, cx: 599.5, cy: 339.5}
  poses: {path: traj.txt, optional: true}
