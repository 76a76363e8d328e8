# The sample scene as a side-by-side 3D video: framepipe run pipelines/demo.yaml
version: 1
root: ../sample_media
img: rgb.mp4
depth:
  path: depth
  units_per_meter: 1000
batch_size: 8
process:
  - stereo: {strength: 0.04}
output:
  stereo: ../out/stereo.mp4
