import numpy as np
import pytest
import torch

from framepipe import ConfigError
from framepipe.process import Normals, Points
from sample_media import render
from tests.run.scene import scene


def cloud(fields):
    return fields["points"].movedim(1, -1)[fields["points_valid"][:, 0]].cpu().numpy()


def test_points_lie_on_the_true_surfaces(device):
    batch = scene(device=str(device)).fetch([0, 12, 23])
    fields = Points()(batch)
    assert render.distance_to_scene(cloud(fields)).max() < 0.001
    assert torch.equal(fields["points_valid"], batch.valid)
    assert not batch.valid.all()
    assert torch.equal(fields["points_color"], batch.img)


def test_depth_of_another_size_than_the_image(device):
    batch = scene(device=str(device)).fetch([5])
    colours = batch.img[..., 2::5, 2::5]
    batch.depth, batch.valid = batch.depth[..., 2::5, 2::5], batch.valid[..., 2::5, 2::5]
    fields = Points()(batch)
    assert render.distance_to_scene(cloud(fields)).max() < 0.001
    assert torch.equal(fields["points_color"], colours)


def test_camera_space_step_and_far(device):
    batch = scene(device=str(device)).fetch([5])
    fields = Points(space="camera", step=3, far=4)(batch)
    depth = batch.depth[..., ::3, ::3]
    assert torch.equal(fields["points"][:, 2:], depth.where(depth <= 4, 0))
    assert torch.equal(fields["points_valid"], (depth > 0) & (depth <= 4))


def test_a_frame_without_a_pose_has_no_world_points():
    batch = scene().fetch([0, 1])
    batch.pose_valid = torch.tensor([True, False])
    assert Points()(batch)["points_valid"].flatten(1).any(1).tolist() == [True, False]
    assert Points(space="camera")(batch)["points_valid"].flatten(1).any(1).tolist() == [True, True]


def test_normals_are_the_true_ones_up_to_each_edge(device):
    batch = scene(device=str(device)).fetch([7])
    camera = render.pose(7)
    batch.depth = torch.from_numpy(render.true_depth(camera)).float()[None, None].to(device)
    fields = Normals(space="world", radius=1)(batch)
    rays = render.camera_rays(camera)
    steps, shapes = render.trace(camera[:3, 3], rays)
    truth = np.zeros_like(rays)
    for number, shape in enumerate(render.SCENE):
        met = (shapes == number) & np.isfinite(steps)
        truth[met] = shape.normal(camera[:3, 3] + steps[met, None] * rays[met])
    known = fields["normals_valid"].flatten().cpu().numpy()
    found = fields["normals"][0].flatten(1).T.cpu().numpy()
    assert known.sum() > 0.999 * np.isfinite(steps).sum()
    assert ((found * truth).sum(1)[known] > np.cos(np.radians(8))).mean() > 0.985
    assert not found[~known].any()


def test_normals_even_out_a_sensors_steps(device):
    batch = scene(device=str(device)).fetch([0])
    rows = torch.arange(240, device=device)[:, None].expand(1, 1, 240, 320)
    smooth = 2 / (1 - (rows - 119.5) / 280)  # the plane z - y = 2
    batch.depth, batch.valid = (smooth * 100).round() / 100, None
    found = Normals()(batch)["normals"][0, :, 60:180].flatten(1).median(1).values
    assert found.tolist() == pytest.approx([0, 0.707, -0.707], abs=0.05)


def test_a_wall_that_faces_the_camera_is_the_usual_blue(device):
    batch = scene(device=str(device)).fetch([0])
    batch.depth = torch.full_like(batch.depth, 2)
    assert Normals()(batch)["normals"][0, :, 200, 9].tolist() == [0, 0, -1]
    assert Normals(picture=True)(batch)["normals"][0, :, 200, 9].tolist() == [128, 128, 255]


@pytest.mark.parametrize("processor", [Points(), Normals(space="world")])
def test_the_batch_size_and_a_time_axis_change_nothing(processor, device):
    pipe = scene(device=str(device))
    together, alone = processor(pipe.fetch([2, 3, 4])), processor(pipe.fetch([3]))
    window = processor(scene(device=str(device), window={"length": 3}).fetch([2]))
    for name, values in together.items():
        assert torch.equal(values[1:2], alone[name])
        assert torch.equal(values, window[name][0])


def test_what_is_missing_is_named():
    with pytest.raises(ConfigError, match=r"camera\.intrinsics"):
        Points()(scene(camera=None).fetch([0]))
    with pytest.raises(ConfigError, match=r"camera\.poses"):
        Points(space="world")(scene(camera={"intrinsics": "K.txt"}).fetch([0]))
    with pytest.raises(ConfigError, match="has no 'depth'"):
        Normals()(scene(depth=None).fetch([0]))
