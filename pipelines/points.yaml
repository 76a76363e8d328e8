# One coloured point cloud of the whole scene, in world space: framepipe run pipelines/points.yaml
# yaml-language-server: $schema=../docs/pipeline.schema.json
version: 1
root: ../sample_media
img: rgb
depth: {path: depth, units_per_meter: 1000}
camera: {intrinsics: K.txt, poses: poses.txt}
step: 6
process: [points]
output: {points: ../out/scene.ply}
