# A colour video, and a lossless 16-bit depth video. Frame n goes with frame n.
# yaml-language-server: $schema=../docs/pipeline.schema.json
version: 1
root: ../sample_media
img: rgb.mp4
depth: {path: depth.mkv, units_per_meter: 1000}
batch_size: 8
