# TartanAir V2: a trajectory's left front camera, with depth, flow and poses
version: 1
img: image_lcam_front
depth:
  path: depth_lcam_front
  encoding: packed_float32
  units_per_meter: 1
  # The sky is stored as a great distance. To make it invalid, add max: 1000
extra:
  # Flow is a separate download of PNG files, or is made by the set's tool as .npz files.
  flow:
    path: flow_lcam_front
    kind: flow
    encoding: {name: packed_flow, order: bgr, valid: zero}
    optional: true
camera:
  # The set's 320 counts from the corner of the first pixel, and not from its centre.
  intrinsics: {fx: 320, fy: 320, cx: 319.5, cy: 319.5}
  poses: {path: pose_lcam_front.txt, axes: ned, optional: true}
