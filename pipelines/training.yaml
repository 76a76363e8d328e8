# Shuffled, augmented windows of 4 frames with their cameras, shared among the ranks.
# yaml-language-server: $schema=../docs/pipeline.schema.json
version: 1
root: ../sample_media  # a glob such as data/* would make a sequence of each folder
img: {path: rgb, dtype: float32}
depth: {path: depth, units_per_meter: 1000}
camera: {intrinsics: K.txt, poses: poses.txt}
window: {length: 4, stride: 2}
transforms:
  - random_crop: [192, 256]
  - color_jitter: {brightness: 0.2, contrast: 0.2}
  - normalize: imagenet
batch_size: 4
shuffle: true
shard: auto
cache: host
