# KITTI: a raw drive's left colour camera, with the annotated depth unpacked into the same folder
version: 1
img: image_02/data
depth: {path: proj_depth/groundtruth/image_02, units_per_meter: 256}
# A drive's first and last five frames have no depth.
pair: {unmatched: drop}
# Sizes differ between days, so to batch several drives add:
# transforms: [center_crop: [352, 1216]]
