# 7-Scenes and 3DMatch: one folder of frame-NNNNNN.color, .depth and .pose files
version: 1
img: 'frame-*.color.{png,jpg}'
depth: {path: frame-*.depth.png, units_per_meter: 1000, invalid: [0, 65535]}
camera:
  # These and the poses are the depth camera's, so they place depth rightly. 7-Scenes' colour is not
  # registered to it: for work on colour alone, its users take {fx: 525, fy: 525, cx: 320, cy: 240}.
  # 3DMatch has each scene's own: intrinsics: ../camera-intrinsics.txt
  intrinsics: {fx: 585, fy: 585, cx: 320, cy: 240}
  poses: {path: frame-*.pose.txt, optional: true}
