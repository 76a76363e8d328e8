# JPEG frames picked by a glob and depth by a numbered pattern, as when both share one folder.
# yaml-language-server: $schema=../docs/pipeline.schema.json
version: 1
root: ../sample_media
img: jpeg/*.jpg
depth: {path: depth/%06d.png, units_per_meter: 1000}
pair: {by: number}
batch_size: 8
