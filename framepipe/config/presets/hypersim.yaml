# Hypersim: a scene's tone-mapped images and HDF5 depth, from all of its trajectories
version: 1
img: images/scene_cam_*_final_preview/frame.*.tonemap.jpg
depth: {path: images/scene_cam_*_geometry_hdf5/frame.*.depth_meters.hdf5, units_per_meter: 1, measures: ray}
# It is in contrib/mikeroberts3000 of Hypersim's repository. Put it beside the scenes.
camera: ../metadata_camera_parameters.csv
