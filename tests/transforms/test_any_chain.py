"""A 3D point projects to the same scene point after any chain of transforms."""

import random

import pytest
import torch

from framepipe import Batch
from tests.transforms.test_chain import CPU, transform

SIZE = 48, 64
FLOW = torch.tensor([3.0, -2.0])


def chain(seed):
    """Steps, and how many of them resize. Sizes stay near the first, so that no pixel grows wide."""
    pick = random.Random(seed)
    steps, resizes = [], 0
    for _ in range(pick.randint(1, 6)):
        size, other = ([pick.randint(40, 70), pick.randint(40, 70)] for _ in range(2))
        how = {"filter": pick.choice(["bilinear", "bicubic"])}
        resizing = [
            {"resize": {"size": size, **how}},
            {"resize": {"shorter": size[0], "multiple": 7, **how}},
            {"random_resized_crop": {"size": size, "scale": [0.6, 1], **how}},
            {"fit": {"sizes": [size, other], **how}},
            {"fit": {"sizes": [size, other], "center": "principal_point", **how}},
        ]
        moving = [
            [{"pad": {"size": size, "align": "center"}}, {pick.choice(["random_crop", "center_crop"]): size}],
            [{"random_flip": {"axis": pick.choice(["horizontal", "vertical"])}}],
            [{"flip": "horizontal"}],
            [lambda batch: None],
        ]
        chosen = pick.choice([[step] for step in resizing] + moving)
        steps, resizes = steps + chosen, resizes + (chosen[0] in resizing)
    return steps, resizes


def scene(seed):
    """Three samples of two views. Red and green are x and y, blue is 1, and depth numbers the pixels."""
    generator = torch.Generator().manual_seed(seed)
    y, x = torch.meshgrid(*(torch.arange(float(side)) for side in SIZE), indexing="ij")
    img = torch.stack([x, y, torch.ones(SIZE)]).repeat(3, 2, 1, 1, 1)
    depth = (1 + (y * SIZE[1] + x) / 4096).repeat(3, 2, 1, 1, 1)
    intrinsics = torch.tensor([[60, 0.5, 29], [0, 62, 21], [0, 0, 1]]).repeat(3, 2, 1, 1)
    intrinsics[..., :2, 2] += 5 * torch.rand(3, 2, 2, generator=generator)
    motion = torch.randn(3, 2, 4, 4, generator=generator)
    motion[..., :3, :3], motion[..., 3, :] = motion[..., :3, :3] - motion[..., :3, :3].mT, 0
    valid = torch.rand(depth.shape, generator=generator) < 0.9
    batch = Batch(img, depth * valid, valid=valid, intrinsics=intrinsics, pose=motion.matrix_exp())
    batch.flow = FLOW[:, None, None].repeat(3, 2, 1, *SIZE)
    return batch


def seen_before(pixels, z, before, after, view, mirror):
    """The pixels and depth at which the untransformed camera sees these points of the world."""
    rays = after.intrinsics[view].double().inverse() @ torch.cat([pixels, torch.ones(1, len(z))]).double()
    world = mirror[:, None] * (after.pose[view].double() @ torch.cat([rays * z, torch.ones(1, len(z))]))
    points = before.intrinsics[view].double() @ (before.pose[view].double().inverse() @ world)[:3]
    return points[:2] / points[2], points[2]


@pytest.mark.parametrize("seed", range(60))
def test_a_point_projects_to_the_same_scene_point(device, seed):
    (steps, resizes), before = chain(seed), scene(seed)
    after = transform(steps, scene(seed).to(device), seed=seed).to(CPU)
    assert torch.equal(after.valid, after.depth > 0)
    for view in [(0, 0), (1, 0), (1, 1), (2, 1)]:
        y, x = after.valid[view][0].nonzero().T
        pixels, z, flow = torch.stack([x, y]), after.depth[view][0, y, x], after.flow[view][:, y, x]
        mirror = torch.cat([(flow[:, 0] / FLOW).sign(), torch.ones(2)])
        there, z_there = seen_before(pixels, z, before, after, view, mirror)
        assert len(z) > 300 and (z_there - z).abs().max() < 1e-4

        number = (z - 1) * 4096
        assert torch.equal(number, number.round()), "depth was blended"
        # Each resize moves depth by up to half a pixel, and none here is wider than 1.7 of the first.
        source = torch.stack([number % SIZE[1], number // SIZE[1]])
        assert (there - source).abs().max() <= 0.85 * resizes + 1e-3

        # Away from edges and padding, a filtered ramp gives the place itself, but for the filter's ripple.
        colour = after.img[view][:, y, x]
        error = (colour[:2] - there).abs()[:, (colour[2] - 1).abs() < 1e-5]
        assert error.median(1).values.max() <= 0.09 * resizes + 1e-3

        moved, _ = seen_before(pixels + flow, z, before, after, view, mirror)
        assert (moved - there - FLOW[:, None]).abs().max() < 1e-3
