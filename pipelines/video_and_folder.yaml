# Every second frame of a colour video, with depth from a folder.
# yaml-language-server: $schema=../docs/pipeline.schema.json
version: 1
root: ../sample_media
img: rgb.mp4
depth: {path: depth, units_per_meter: 1000}
step: 2
batch_size: 4
