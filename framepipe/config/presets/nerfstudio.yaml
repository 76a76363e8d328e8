# nerfstudio, Instant NGP and Blender NeRF: transforms.json, or else transforms_train.json
version: 1
# It names each frame's files, and is the camera too. For another split: pair: {list: transforms_val.json}
pair: {list: 'transforms{,_train}.json'}
img: {upright: false}
# These two are left out where it names none.
depth: {units_per_meter: 1000}
extra:
  mask: {path: ., optional: true}
