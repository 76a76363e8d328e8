"""Depth, intrinsics and poses agree about where things are, whatever the transforms."""

import numpy as np
import pytest
import torch

from framepipe import Pipeline
from sample_media.render import distance_to_scene

RESIZE_CROP_PAD = [
    {"resize": [80, 320]},
    {"random_crop": [50, 201]},
    {"pad": {"size": 256, "align": "center"}},
]


def first_batch(device, **keys):
    with Pipeline(**keys, device=str(device)) as pipe:
        return next(iter(pipe)).to("cpu")


def scene(sample_media, device, transforms, **keys):
    depth = {"path": "depth", "units_per_meter": 1000}
    camera = {"intrinsics": "K.txt", "poses": "poses.txt"}
    keys = {"batch_size": 3, "step": 8, **keys}
    return first_batch(
        device, root=sample_media, img="rgb", depth=depth, camera=camera, transforms=transforms, **keys
    )


def world_points(batch, i):
    y, x = batch.valid[i, 0].nonzero().T
    rays = batch.intrinsics[i].double().inverse() @ torch.stack([x, y, torch.ones_like(x)]).double()
    pose = batch.pose[i].double()
    return (pose[:3, :3] @ (rays * batch.depth[i, 0, y, x]) + pose[:3, 3:]).T


def project(points, batch, i):
    pose = batch.pose[i].double()
    x, y, z = batch.intrinsics[i].double() @ ((points - pose[:3, 3]) @ pose[:3, :3]).T
    return x / z, y / z, z


@pytest.mark.parametrize(
    ("transforms", "off_centre"),
    [
        ([{"center_crop": [101, 150]}], 0),
        ([{"random_crop": [101, 150]}], 0),
        ([{"pad": {"multiple": 49, "align": "center"}}], 0),
        (RESIZE_CROP_PAD, 0),  # a third of the size: the new centres are old ones
        ([{"resize": [120, 160]}], 0.5),
        ([{"resize": {"shorter": 300, "multiple": 14}}], 0.5),
        ([{"random_crop": [150, 200]}, {"resize": [97, 411]}, {"center_crop": 90}], 0.5),
    ],
)
def test_points_land_where_they_were(sample_media, device, transforms, off_centre):
    before, after = scene(sample_media, device, []), scene(sample_media, device, transforms)
    for i in range(3):
        points = world_points(after, i)
        x, y, z = project(points, before, i)
        # Each point lies at the depth of a source pixel, on a ray through that pixel.
        corners = [
            ((y + dy).round().long(), (x + dx).round().long()) for dx in (-1e-3, 1e-3) for dy in (-1e-3, 1e-3)
        ]
        errors = torch.stack([(before.depth[i, 0][corner] - z).abs() for corner in corners])
        assert len(points) > 5000 and errors.amin(0).max() < 1e-5
        assert max((x - x.round()).abs().max(), (y - y.round()).abs().max()) <= off_centre + 1e-3
        assert (distance_to_scene(points.numpy()) < 1e-3 + off_centre * 1.5 * z.numpy() / 280).all()


def test_the_image_and_its_intrinsics_agree_to_a_fraction_of_a_pixel(tmp_path, device):
    y, x = np.mgrid[:60, :80].astype(np.float32)
    np.save(tmp_path / "ramp.npy", np.stack([x, y, x]))
    camera = {"intrinsics": {"fx": 70, "fy": 75, "cx": 41.3, "cy": 28.9}}
    transforms = [{"resize": [30, 200]}, {"center_crop": [21, 150]}]
    img = {"path": "ramp.npy", "dtype": "float32"}
    batch = first_batch(device, root=tmp_path, img=img, camera=camera, transforms=transforms)
    (fx, _, cx), (_, fy, cy), _ = batch.intrinsics[0]
    np.testing.assert_allclose(batch.img[0, 0, 0], (torch.arange(150) - cx) / fx * 70 + 41.3, atol=1e-3)
    np.testing.assert_allclose(batch.img[0, 1, :, 0], (torch.arange(21) - cy) / fy * 75 + 28.9, atol=1e-3)


@pytest.mark.parametrize(
    "transforms", [[], [{"resize": 240}, {"random_crop": [200, 280]}, {"flip": "horizontal"}]]
)
def test_neighbouring_tum_frames_overlap_under_their_poses(data, device, transforms):
    batch = first_batch(device, preset="tum", root=data / "tum_fr1_rpy", batch_size=14, transforms=transforms)

    def gap(i, j):
        x, y, z = project(world_points(batch, i), batch, j)
        x, y, (height, width) = x.round().long(), y.round().long(), batch.depth.shape[2:]
        seen = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        there = batch.depth[j, 0, y[seen], x[seen]]
        return (there - z[seen])[there > 0].abs().median().item()

    posed = [gap(i, i + 4) for i in (0, 4, 8)]
    batch.pose[:] = torch.eye(4)
    unposed = [gap(i, i + 4) for i in (0, 4, 8)]
    assert batch.pose_valid.all() and max(posed) < 0.02 and sum(posed) < sum(unposed) / 2


def test_draws_do_not_depend_on_batch_size_or_threads(sample_media, device):
    transforms = [{"random_crop": 64}, {"random_flip": 0.5}]
    keys = {
        "root": sample_media,
        "img": "rgb",
        "transforms": transforms,
        "shuffle": True,
        "device": str(device),
    }
    with Pipeline(**keys, batch_size=1, threads=1) as one, Pipeline(**keys, batch_size=7) as seven:
        assert torch.equal(torch.cat([batch.img for batch in one]), torch.cat([batch.img for batch in seven]))
