# ScanNet, exported from a .sens file: color/, depth/, pose/ and intrinsic/
version: 1
img: color
depth: {path: depth, units_per_meter: 1000}
camera:
  intrinsics: {path: intrinsic/intrinsic_color.txt, optional: true}
  poses: {path: pose, optional: true}
