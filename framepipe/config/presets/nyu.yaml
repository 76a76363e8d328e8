# NYU Depth V2, exported: one folder of rgb_NNNNN.jpg and sync_depth_NNNNN.png
version: 1
img: rgb_*.jpg
depth: {path: sync_depth_*.png, units_per_meter: 1000}
