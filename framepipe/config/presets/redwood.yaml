# Redwood and Open3D: image/ or color/ with depth/, and a .log of poses
version: 1
img: '{image,color}'
depth: {path: depth, units_per_meter: 1000}
camera:
  intrinsics: {fx: 525, fy: 525, cx: 319.5, cy: 239.5}
  # Any .log but the odometry.log that Open3D's sample keeps beside its trajectory.log.
  poses: {path: '{trajectory,*[!y]}.log', optional: true}
