# The pairs that a text file names, a sample a line, such as a training split.
# yaml-language-server: $schema=../docs/pipeline.schema.json
version: 1
root: ../sample_media
pair: {list: pairs.txt}
depth: {units_per_meter: 1000}
batch_size: 4
