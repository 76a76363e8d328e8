import pytest
import torch

from framepipe import Batch
from framepipe.process import Colorize, colorize, depth_range


def test_near_is_bright_and_holes_are_black(device):
    depth = torch.tensor([0.5, 1, 2, 6, 9, torch.nan, 3], device=device).view(1, 1, 1, -1)
    grey = colorize(depth, depth != 3, near=1, far=6, colormap="gray")
    assert grey[0, :, 0].tolist() == [[255, 255, 204, 0, 0, 0, 0]] * 3
    red, _, blue = colorize(depth, near=1, far=6)[0, :, 0].int()
    assert red[1] > blue[1] and red[3] < blue[3]


def test_the_range_stays_when_the_scene_changes(device):
    processor, img = Colorize(), torch.zeros(2, 3, 1, 100, device=device)
    first = torch.linspace(1, 5, 100, device=device).view(1, 1, 1, -1)
    later = first.clone()
    later[..., 50:] = 80
    together = processor(Batch(img, torch.cat([first, later])))["colorize"]
    assert torch.equal(together[0, ..., :50], together[1, ..., :50])
    assert torch.equal(processor(Batch(img[:1], later))["colorize"][0], together[1])
    assert (processor.near, processor.far) == pytest.approx((1.04, 4.96))


def test_the_range_leaves_out_holes_and_outliers():
    depth = torch.linspace(2, 4, 1000).view(1, 1, 10, 100).clone()
    depth[0, 0, 5, :3] = torch.tensor([1e10, torch.inf, 0])
    assert depth_range([(depth, depth != 0)]) == pytest.approx((2, 4), abs=0.03)
    depth[0, 0, 3:7] = 65504  # a renderer's sky
    assert depth_range([(depth, None)]) == pytest.approx((2, 4), abs=0.03)
    assert depth_range([(depth, None)], relative=True)[1] == 65504
    assert depth_range([(depth, depth < 0)]) == (0, 1)
