# A preset gives a data set's layout, unit and camera; the keys below override it.
# yaml-language-server: $schema=../docs/pipeline.schema.json
version: 1
preset: redwood  # `framepipe preset redwood` prints it
root: ../sample_media
img: jpeg
camera: {intrinsics: K.txt}
batch_size: 8
