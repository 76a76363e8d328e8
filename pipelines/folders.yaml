# A folder of PNG frames, and a folder of 16-bit depth in millimetres.
# yaml-language-server: $schema=../docs/pipeline.schema.json
version: 1
root: ../sample_media
img: rgb
depth: {path: depth, units_per_meter: 1000}
batch_size: 8
