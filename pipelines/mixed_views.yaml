# Two sets with their own files, sizes and cameras, mixed by weight, as 2 to 4 views of a scene.
# yaml-language-server: $schema=../docs/pipeline.schema.json
version: 1
depth: {units_per_meter: 1000}  # for every set
mix:
  - name: stills
    weight: 3
    root: ../sample_media
    img: jpeg
    depth: depth
    camera: {intrinsics: K.txt, poses: poses.txt}
  - name: film  # it has no cameras, so its pose_valid is false
    weight: 1
    root: ../sample_media
    img: rgb.mp4
    depth: depth.mkv
epoch_samples: 32
views: {count: [2, 4], within: 10, frames_per_batch: 12}
transforms:
  - resize: 96
  - random_crop: [64, 96]
  - normalize: imagenet
shuffle: true
shard: auto
