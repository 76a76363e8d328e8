import colorsys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn import functional

from framepipe import Batch, ConfigError, DecodeError
from framepipe.config.schema import Config
from framepipe.device.kernels import load_kernels
from framepipe.transforms import gather
from framepipe.transforms.chain import Transforms, draw
from tests.host_cuda import HostKernels

CPU = torch.device("cpu")
EXTRA = {"flow": {"path": "f", "kind": "flow"}, "right": {"path": "r"}, "mask": {"path": "m", "kind": "mask"}}
AUGMENT = [{"random_crop": [9, 12]}, {"random_flip": 0.5}]
MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def transform(steps, *parts, epoch=0, positions=None, seed=0):
    depth = {"path": "d", "kind": "depth"}
    config = Config(img={"path": "i"}, depth=depth, extra=EXTRA, transforms=steps, seed=seed)
    positions = np.arange(sum(len(part.img) for part in parts)) if positions is None else np.array(positions)
    return Transforms(config, parts[0].img.device)(list(parts), epoch, positions)


def labelled(device, lead=(4,), size=(12, 16), name="a"):
    """A batch whose pixels say where they were: red and green are x and y, and depth is 1 + 1000 y + x."""
    y, x = torch.meshgrid(*(torch.arange(side) for side in size), indexing="ij")
    img = torch.stack([x, y, x * y + 1]).to(torch.uint8).repeat(*lead, 1, 1, 1)
    depth = (1.0 + 1000 * y + x).repeat(*lead, 1, 1, 1)
    intrinsics = torch.tensor([[20, 0.5, 7.25], [0, 21, 5.5], [0, 0, 1]]).repeat(*lead, 1, 1)
    files = [f"{name}{i}.png" for i in range(lead[0])]
    return Batch(img, depth, files, depth > 0, index=torch.arange(lead[0]), intrinsics=intrinsics).to(device)


def by_hand(frames, step):
    ((name, value),) = step.items()
    height, width = frames.shape[-2:]
    if name == "flip":
        return frames.flip(-1 if value == "horizontal" else -2)
    if name == "center_crop":
        top, left = (height - value[0]) // 2, (width - value[1]) // 2
        return frames[..., top : top + value[0], left : left + value[1]]
    tall, wide = max(value["size"][0] - height, 0), max(value["size"][1] - width, 0)
    top, left = (tall // 2, wide // 2) if value["align"] == "center" else (0, 0)
    return functional.pad(frames, (left, wide - left, top, tall - top))


@given(st.data())
def test_a_merged_run_of_steps_equals_one_after_another(data):
    batch, steps = labelled(CPU), []
    expected = [batch.img, batch.depth, batch.valid]
    for _ in range(data.draw(st.integers(1, 5))):
        crops = st.tuples(*(st.integers(1, side) for side in expected[0].shape[-2:]))
        sizes = st.tuples(st.integers(1, 20), st.integers(1, 20))
        pads = st.fixed_dictionaries({"size": sizes, "align": st.sampled_from(["center", "top_left"])})
        kinds = {"center_crop": crops, "pad": pads, "flip": st.sampled_from(["horizontal", "vertical"])}
        steps.append(
            data.draw(st.one_of(st.fixed_dictionaries({name: each}) for name, each in kinds.items()))
        )
        expected = [by_hand(frames, steps[-1]) for frames in expected]
    batch = transform(steps, batch)
    for found, wanted in zip((batch.img, batch.depth, batch.valid), expected, strict=True):
        assert torch.equal(found, wanted) and found.is_contiguous()


def test_one_draw_serves_every_stream_and_frame_of_a_sample(device):
    batch = labelled(device, lead=(32, 3))
    batch.right, batch.mask = batch.img.clone(), batch.depth.int().to(torch.uint16)
    batch = transform(AUGMENT, batch).to(CPU)
    assert batch.img.shape == (32, 3, 3, 9, 12)
    assert torch.equal(batch.depth[:, :, 0], 1 + 1000.0 * batch.img[:, :, 1] + batch.img[:, :, 0])
    assert torch.equal(batch.right, batch.img) and torch.equal(batch.mask.float(), batch.depth)
    assert (batch.depth == batch.depth[:, :1]).all() and (batch.intrinsics == batch.intrinsics[:, :1]).all()
    assert set(batch.img[:, 0, 1, 0, 0].tolist()) == {0, 1, 2, 3}
    assert set(batch.img[:, 0, 0, 0].amin(-1).tolist()) == {0, 1, 2, 3, 4}
    assert 8 < (batch.img[:, 0, 0, 0, 0] > batch.img[:, 0, 0, 0, 1]).sum() < 24


def test_draws_depend_on_seed_epoch_and_position_alone(device):
    whole = transform(AUGMENT, labelled(device, (16,))).depth
    assert torch.equal(transform(AUGMENT, labelled(device, (2,)), positions=[9, 3]).depth, whole[[9, 3]])
    assert not torch.equal(transform(AUGMENT, labelled(device, (16,)), epoch=1).depth, whole)
    assert not torch.equal(transform(AUGMENT, labelled(device, (16,)), seed=1).depth, whole)


def test_draws_never_change_and_are_even_and_independent():
    assert (draw(7, 3, np.array([0, 10**12]), 2)[1, :2] * 1e6).astype(int).tolist() == [
        [188228, 879349],
        [416301, 444568],
    ]
    draws = draw(0, 0, np.arange(20000), 2).reshape(8, -1)
    np.testing.assert_allclose(draws.mean(1), 0.5, atol=0.01)
    np.testing.assert_allclose(np.corrcoef(draws), np.eye(8), atol=0.03)


@pytest.mark.parametrize("depth_size", [(16, 24), (50, 70), (240, 360)])
def test_a_stream_of_another_size_keeps_the_same_view(device, depth_size):
    batch, other = labelled(device, (16,), (120, 180)), labelled(device, (16,), depth_size)
    batch.depth, batch.valid = other.depth, other.valid
    batch = transform([{"random_crop": [60, 90]}, {"random_flip": 0.5}], batch).to(CPU)
    assert batch.depth.shape[2:] == (depth_size[0] // 2, depth_size[1] // 2)
    centres = functional.interpolate(batch.img[:, :2].float(), batch.depth.shape[2:], mode="bilinear") + 0.5
    taken = torch.cat([(batch.depth - 1) % 1000, (batch.depth - 1) // 1000], dim=1) + 0.5
    density = torch.tensor([depth_size[1] / 180, depth_size[0] / 120])[:, None, None]
    inner = (centres * density - taken)[..., 1:-1, 1:-1]
    assert inner.abs().max() <= 0.5001


@pytest.mark.parametrize(
    ("how", "size"),
    [
        ([5, 7], (5, 7)),
        (18, (18, 24)),
        ({"multiple": 7}, (14, 14)),
        ({"shorter": 30, "multiple": 14}, (28, 42)),
        ("img", (12, 16)),
    ],
)
def test_resize_filters_images_and_never_blends_depth(device, how, size):
    batch = labelled(device)
    batch.depth = labelled(device, size=(7, 11)).depth
    batch.depth[..., 2:4, 3:6] = 0
    batch.valid = batch.depth > 0
    img, depth = batch.img.cpu(), batch.depth.cpu()
    batch = transform([{"resize": how}], batch).to(CPU)
    rows, columns = ((2 * torch.arange(n) + 1) * old // (2 * n) for n, old in zip(size, (7, 11), strict=True))
    assert torch.equal(batch.depth, depth[:, :, rows[:, None], columns])
    assert torch.equal(batch.valid, batch.depth > 0)
    pillow = Image.fromarray(img[0].permute(1, 2, 0).numpy()).resize(size[::-1], Image.Resampling.BILINEAR)
    assert batch.img.dtype == torch.uint8 and batch.img.is_contiguous()
    np.testing.assert_allclose(batch.img[0].permute(1, 2, 0).int(), np.asarray(pillow), atol=1)


def test_pad_to_a_multiple(device):
    batch = transform([{"pad": {"multiple": 7}}], labelled(device))
    assert batch.img.shape[2:] == (14, 21)
    assert batch.valid[..., :12, :16].all() and batch.valid.sum() == 4 * 12 * 16


def test_flow_still_points_at_the_same_pixel(device):
    batch = labelled(device, lead=(8, 2))
    batch.flow = torch.tensor([2.0, -1.0], device=device)[:, None, None].repeat(8, 2, 1, 12, 16)
    batch.flow_valid = batch.valid.clone()
    steps = [*AUGMENT, {"resize": [18, 36]}, {"random_flip": {"axis": "vertical"}}, {"pad": [20, 40]}]
    batch = transform(steps, batch).to(CPU)
    assert torch.equal(batch.flow_valid, batch.valid) and not batch.flow[..., 18:, :].any()
    for depth, flow in zip(batch.depth.flatten(0, 2), batch.flow.flatten(0, 1), strict=True):
        dx, dy = flow[:, 9, 18].int()
        assert depth[9 + dy, 18 + dx] - depth[9, 18] == 2 - 1000
    assert len(batch.flow[:, 0, :, 9, 18].unique(dim=0)) > 2


def test_a_flip_mirrors_the_world_and_keeps_a_true_camera(device):
    def world_points(batch):
        y, x = torch.meshgrid(*(torch.arange(side) for side in batch.img.shape[2:]), indexing="ij")
        rays = batch.intrinsics[0].inverse() @ torch.stack([x, y, torch.ones_like(x)]).flatten(1).float()
        points = batch.pose[0, :3, :3] @ (rays * batch.depth[0].flatten() / 1000) + batch.pose[0, :3, 3:]
        return points[:, batch.depth[0].flatten().argsort()]

    before = labelled(CPU, (1,))
    before.pose = torch.linalg.matrix_exp(
        torch.tensor([[[0, -3, 2, 9], [3, 0, -1, 8], [-2, 1, 0, 7], [0] * 4]]) / 7
    )
    for axis, mirror in (("horizontal", [-1, 1, 1]), ("vertical", [1, -1, 1])):
        after = transform([{"flip": axis}], before.to(device)).to(CPU)
        torch.testing.assert_close(world_points(after), world_points(before) * torch.tensor(mirror)[:, None])
        assert (after.intrinsics[0].diagonal() > 0).all() and after.pose.det() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("dtype", [None, "bfloat16"])
@pytest.mark.parametrize("floats", [False, True])
def test_normalize_is_exact_and_leaves_depth_alone(device, dtype, floats):
    steps = [*AUGMENT, {"pad": [10, 13]}]
    plain, batch = transform(steps, labelled(CPU, (4, 2))), labelled(CPU, (4, 2))
    batch.img = batch.img / 255 if floats else batch.img
    how = {"mean": MEAN.flatten().tolist(), "std": STD.flatten().tolist(), "dtype": dtype}
    batch = transform([*steps, {"normalize": how}], batch.to(device)).to(CPU)
    assert torch.equal(batch.img, ((plain.img / 255 - MEAN) / STD).to(getattr(torch, dtype or "float32")))
    assert torch.equal(batch.depth, plain.depth)


def test_color_jitter_follows_its_draws(device):
    img = torch.rand(3, 3, 4, 5, generator=torch.Generator().manual_seed(0))
    img[..., 0, 0] = 0.3
    jitter = {"brightness": 0.4, "contrast": 0.3, "saturation": 1.5, "hue": 0.5}
    batch = transform([{"color_jitter": jitter}], Batch(img.clone(), extra={"right": img.clone()}).to(device))
    assert torch.equal(batch.img, batch.right)
    luma = np.array([0.299, 0.587, 0.114])
    for rgb, found, (b, c, s, h) in zip(img, batch.img.cpu(), draw(0, 0, np.arange(3), 1)[0].T, strict=True):
        rgb = (rgb.flatten(1).T.numpy() * (0.6 + 0.8 * b)).clip(0, 1)
        rgb = ((rgb - (rgb @ luma).mean()) * (0.7 + 0.6 * c) + (rgb @ luma).mean()).clip(0, 1)
        rgb = ((rgb - (rgb @ luma)[:, None]) * 2.5 * s + (rgb @ luma)[:, None]).clip(0, 1)
        hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in rgb]
        expected = [colorsys.hsv_to_rgb((hue + h - 0.5) % 1, *rest) for hue, *rest in hsv]
        np.testing.assert_allclose(found.flatten(1).T, expected, atol=1e-5)
    assert transform([{"color_jitter": jitter}], labelled(device)).img.dtype == torch.uint8


def test_a_callable_sees_the_steps_before_it_and_what_it_adds_follows_those_after(device):
    def in_place(batch):
        batch.seen = tuple(batch.img.shape[2:])

    steps = [AUGMENT[0], in_place, lambda batch: {"twice": batch.depth * 2}, AUGMENT[1], lambda batch: batch]
    batch = transform(steps, labelled(device))
    assert batch.seen == (9, 12) and torch.equal(batch.twice, batch.depth * 2)
    with pytest.raises(ConfigError, match="<lambda> returned a Tensor"):
        transform([lambda batch: batch.img], labelled(device))
    with pytest.raises(ConfigError, match="turned 4 samples into 1"):
        transform([lambda batch: {"img": batch.img[:1]}], labelled(device))


def test_mixed_sizes_work_once_a_transform_makes_them_equal(device):
    def parts():
        return labelled(device, (2,)), labelled(device, (1,), (20, 14), "b")

    batch = transform([*AUGMENT, lambda batch: {"together": len(batch.img)}], *parts())
    assert batch.file == ["a0.png", "a1.png", "b0.png"] and batch.together == 3
    alone = transform(AUGMENT, parts()[1], positions=[2])
    assert torch.equal(batch.depth[2:], alone.depth) and torch.equal(batch.intrinsics[2:], alone.intrinsics)
    with pytest.raises(DecodeError, match=r"(?s)16x12 for 'a0.png', 14x20 for 'b0.png'.*resize"):
        transform([], *parts())


def test_a_crop_larger_than_the_frame_names_the_file_and_the_remedy(device):
    with pytest.raises(ConfigError, match=r"(?s)random_crop is \[13, 13\].*a0.png.*\[12, 16\].*pad"):
        transform([{"random_crop": 13}], labelled(device))


@pytest.fixture(scope="module")
def host_kernels():
    return HostKernels(gather.KERNELS)


@pytest.mark.parametrize("size", [(5, 7), (16, 20), (1, 1)])
@pytest.mark.parametrize(
    ("stored", "tabled"),
    [(each, None) for each in (torch.bool, torch.bfloat16, torch.float32, torch.int64)]
    + [(torch.uint8, torch.float16), (torch.uint8, torch.float32)],
)
def test_the_kernel_torch_and_numpy_gather_alike(device, request, size, stored, tabled):
    random = torch.Generator().manual_seed(0)
    frames = torch.randint(2 if stored == torch.bool else 256, (3, 2, 3, 9, 11), generator=random).to(stored)
    maps = torch.cat(
        [torch.randint(-1, n, (3, m), generator=random) for n, m in zip((9, 11), size, strict=True)], 1
    ).int()
    table = tabled and torch.rand(3, 256, generator=random).to(tabled)
    expected = gather.gather(frames, maps, size[0], table)
    frames, maps, table = frames.to(device), maps.to(device), tabled and table.to(device)
    on_gpu = device.type == "cuda"
    kernels = load_kernels(gather.KERNELS, device) if on_gpu else request.getfixturevalue("host_kernels")
    first, second = (torch.ones_like(expected, device=device) for _ in range(2))
    assert torch.equal(gather.with_kernel(kernels, frames, maps, first, table).cpu(), expected)
    assert torch.equal(gather.with_torch(frames, maps, second, table).cpu(), expected)


@pytest.mark.gpu
def test_no_transform_waits_for_the_gpu():
    batch = labelled(torch.device("cuda:0"))
    batch.flow, batch.pose = batch.depth.repeat(1, 2, 1, 1), torch.eye(4).repeat(4, 1, 1).cuda()
    jitter = {"brightness": 0.1, "contrast": 0.1, "saturation": 0.1, "hue": 0.1}
    steps = [*AUGMENT, {"resize": 20}, {"color_jitter": jitter}, {"normalize": "imagenet"}, {"pad": 32}]
    torch.cuda.set_sync_debug_mode("error")
    try:
        batch = transform(steps, batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert batch.img.shape == (4, 3, 32, 32)


def test_a_resize_to_one_pixel_gives_the_mean(device):
    batch = labelled(device)
    mean = batch.img.float().mean((2, 3), keepdim=True)
    assert (transform([{"resize": [1, 1]}], batch).img - mean).abs().max() <= 1


def test_a_mean_for_bytes_is_refused():
    with pytest.raises(ValueError, match="divide mean and std by 255"):
        transform([{"normalize": {"mean": [123.7, 116.3, 103.5], "std": [58.4, 57.1, 57.4]}}], labelled(CPU))


@pytest.mark.parametrize("img", [None, np.zeros((4, 3, 12, 16))])
def test_a_callable_must_leave_img_a_tensor(img):
    with pytest.raises(ConfigError, match="left img as a"):
        transform([lambda batch: {"img": img}, {"center_crop": 4}], labelled(CPU))
