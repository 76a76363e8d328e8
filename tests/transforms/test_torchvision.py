import subprocess
import sys

import pytest
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from framepipe import ConfigError, Pipeline
from framepipe.config.schema import Config
from tests.transforms.test_chain import CPU, labelled, transform

BICUBIC, NEAREST = v2.InterpolationMode.BICUBIC, v2.InterpolationMode.NEAREST_EXACT


def steps(transforms):
    return Config(img={"path": "i"}, transforms=transforms).transforms


def without_camera(device, lead=(4,)):
    batch = labelled(device, lead, (24, 32))
    batch.intrinsics = None
    return batch


def name(transform):
    return type(transform).__name__


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (v2.Resize(9, BICUBIC), {"resize": {"shorter": 9, "filter": "bicubic"}}),
        (v2.Resize((9, 7), 2), {"resize": {"size": [9, 7], "filter": "bilinear"}}),
        (v2.RandomResizedCrop(8, (0.5, 1.2)), {"random_resized_crop": {"size": 8, "scale": [0.5, 1]}}),
        (v2.RandomCrop((5, 6)), {"random_crop": [5, 6]}),
        (v2.RandomVerticalFlip(0.2), {"random_flip": {"p": 0.2, "axis": "vertical"}}),
        (
            v2.ColorJitter(0.25, 1.5, hue=0.1),
            {"color_jitter": {"brightness": 0.25, "contrast": 1.5, "hue": 0.1}},
        ),
        (v2.Normalize([0.5], [0.25]), {"normalize": {"mean": 0.5, "std": 0.25}}),
    ],
    ids=name,
)
def test_those_with_an_equal_become_ours(theirs, ours):
    assert steps([theirs]) == steps([ours])


def test_a_compose_gives_torchvisions_image_and_the_camera_follows(device):
    geometry = v2.Compose([v2.Resize(24), v2.CenterCrop((20, 22)), v2.RandomHorizontalFlip(1)])
    to_floats = v2.ToDtype(torch.float32, scale=True)
    colour = [to_floats, v2.ColorJitter(), v2.Normalize([0.5, 0.4, 0.3], [1, 2, 3])]
    compose = v2.Compose([v2.ToImage(), geometry, *colour])
    found = transform(compose, labelled(device)).to(CPU)
    torch.testing.assert_close(found.img, compose(labelled(CPU).img).data, atol=1.01 / 255, rtol=0)
    ours = transform([{"resize": 24}, {"center_crop": [20, 22]}, {"flip": "horizontal"}], labelled(CPU))
    assert torch.equal(found.depth, ours.depth) and torch.equal(found.intrinsics, ours.intrinsics)


@pytest.mark.parametrize(
    "colour",
    [
        v2.ColorJitter(brightness=(1.0, 2.0)),
        v2.RandomChoice([v2.RandomErasing(1), v2.GaussianBlur(3), v2.Identity()]),
        v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.GaussianNoise()]),
    ],
    ids=name,
)
def test_colour_has_a_seeded_draw_for_each_sample_and_leaves_the_rest(device, colour):
    def generators():
        return [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if device.type == "cuda" else [])]

    batch, before, states = labelled(device, (12,)), labelled(device, (12,)), generators()
    batch.right = batch.img.clone()
    batch = transform([colour], batch)
    assert all(map(torch.equal, generators(), states))
    assert type(batch.img) is torch.Tensor and len(batch.img.cpu().unique(dim=0)) > 3
    assert torch.equal(batch.img, batch.right) and torch.equal(batch.depth, before.depth)
    assert torch.equal(batch.intrinsics, before.intrinsics)
    assert torch.equal(transform([colour], labelled(device, (2,)), positions=[9, 3]).img, batch.img[[9, 3]])
    assert not torch.equal(transform([colour], before, epoch=1).img, batch.img)


def test_values_that_only_torchvision_takes_are_left_to_it(device):
    compose = v2.Compose([v2.ToDtype(torch.float32), v2.Normalize([120] * 3, [60] * 3)])
    torch.testing.assert_close(transform(compose, labelled(device)).img, (labelled(device).img - 120.0) / 60)


@pytest.mark.parametrize(
    "moving",
    [
        v2.RandomRotation(40, v2.InterpolationMode.BILINEAR, expand=True, fill=(9, 200, 255)),
        v2.RandomAffine(20, translate=(0.2, 0.2), shear=10),
        v2.RandomPerspective(p=0.7),
        v2.ElasticTransform(alpha=30.0, sigma=2.0),
        v2.ScaleJitter((24, 32), (0.6, 2)),
        v2.RandomCrop(20, padding=6, fill=128),
        v2.RandomApply([v2.Resize((30, 17), NEAREST), v2.RandomHorizontalFlip()], p=0.7),
    ],
    ids=name,
)
def test_others_that_move_pixels_move_every_stream_alike(device, moving):
    batch = without_camera(device, (6, 2))
    batch.img, batch.mask = batch.img.float(), batch.depth.int().to(torch.uint16)
    batch.labels = {"number": torch.arange(6)}
    batch = transform([moving, {"pad": 70}, {"center_crop": 70}], batch).to(CPU)
    assert batch.file == [f"a{i}.png" for i in range(6)] and batch.labels["number"].tolist() == [*range(6)]
    assert torch.equal(batch.valid, batch.depth > 0) and torch.equal(batch.mask.float(), batch.depth)
    assert torch.equal(batch.depth, batch.depth.round()) and torch.equal(batch.depth[:, 0], batch.depth[:, 1])
    source = torch.cat([(batch.depth - 1) % 1000, (batch.depth - 1) // 1000], dim=2)
    assert ((source - batch.img[:, :, :2]) * batch.valid).abs().max() <= 0.501
    assert batch.valid.sum((2, 3, 4)).min() > 150 and len(batch.depth.unique(dim=0)) > 1


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_floats_move_as_wide_ones_do(device, dtype):
    wide, narrow = without_camera(device), without_camera(device)
    narrow.img = (narrow.img / 255).to(dtype)
    wide.img = narrow.img.float()
    turn = [v2.RandomRotation(30)]
    assert torch.equal(transform(turn, narrow).img, transform(turn, wide).img.to(dtype))


def test_moving_is_refused_where_something_could_not_follow():
    turn = v2.RandomRotation(10)
    with pytest.raises(ConfigError, match=r"(?s)RandomRotation.*intrinsics cannot.*'intrinsics': None"):
        transform([turn], labelled(CPU))
    assert transform([lambda batch: {"intrinsics": None}, turn], labelled(CPU)).img.shape == (4, 3, 12, 16)
    batch = without_camera(CPU)
    batch.flow = batch.depth.repeat(1, 2, 1, 1)
    with pytest.raises(ConfigError, match="flow cannot follow"):
        transform([turn], batch)
    batch.flow, batch.depth = None, labelled(CPU).depth
    with pytest.raises(ConfigError, match=r"(?s)depth is \[12, 16\].*resize"):
        transform([turn], batch)
    with pytest.raises(ConfigError, match=r"GaussianBlur failed on torch.uint8 frames of \[3, 12, 16\]"):
        transform([v2.GaussianBlur(99)], labelled(CPU))


def test_a_change_of_channels_is_named_where_it_gets_in_the_way():
    with pytest.raises(ConfigError, match="needs 3 channels, but img has 1"):
        transform([v2.Grayscale(), v2.ColorJitter(contrast=0.2)], labelled(CPU))
    with pytest.raises(ConfigError, match=r"left img as \[[13], 12, 16\].*but as \[[13], 12, 16\]"):
        transform([v2.RandomApply([v2.Grayscale()])], labelled(CPU, (32,)))


class Darker(v2.Transform):
    def transform(self, frames, params):
        return frames // 2


@pytest.mark.parametrize(
    ("refused", "message"),
    [
        (v2.RandAugment(), "depth could not follow"),
        (v2.MixUp(num_classes=2), "MixUp would do"),
        (v2.ToDtype(torch.uint16, scale=True), "whole range of uint16.*a float type"),
        (v2.ConvertImageDtype(torch.int32), "whole range of int32"),
        (Darker(), "Darker would do"),
        (v1.Compose([v1.Resize(4)]), "take it from torchvision.transforms.v2"),
        (v2.RandomOrder([v2.Pad(1), v2.RandomInvert()]), "both changes colour and moves pixels"),
        (v2.RandomApply([v2.RandomInvert(), abs]), "is not known"),
    ],
)
def test_the_rest_is_refused_and_never_ignored(refused, message):
    with pytest.raises(ValueError, match=message):
        steps([refused])


def test_a_sequential_is_a_compose():
    held = [v2.RandomHorizontalFlip(), v2.RandomRotation(20)]
    assert steps([torch.nn.Sequential(*held)]) == steps(torch.nn.Sequential(*held)) == steps(held)


def test_callables_in_a_compose_get_a_batch():
    def mark(batch):
        batch.seen = batch.img.shape[2:]
        return batch

    for compose in (v2.Compose([mark]), v2.Lambda(mark), v1.Lambda(mark), v2.RandomApply([mark], p=1)):
        assert steps([compose]) == (compose,) and transform([compose], labelled(CPU)).seen == (12, 16)
    assert transform(v2.Compose([v2.CenterCrop(4), mark]), labelled(CPU)).seen == (4, 4)


def test_a_pipeline_resumes_into_the_same_draws(sample_media, device):
    transforms = v2.Compose([v2.RandomResizedCrop(32), v2.RandomRotation(30), v2.RandomPhotometricDistort()])
    keys = {"root": sample_media, "img": "rgb", "depth": "depth", "stop": 8, "batch_size": 4}
    keys |= {"shuffle": True, "device": str(device), "transforms": transforms}
    with Pipeline(**keys) as pipe, Pipeline(**keys) as resumed:
        (_, state), (second, _) = ((batch, pipe.state_dict()) for batch in pipe)
        resumed.load_state_dict(state)
        (again,) = resumed
    assert torch.equal(again.img, second.img) and torch.equal(again.valid, second.valid)


def test_torchvision_is_imported_only_when_used(sample_media):
    code = (
        "import sys; from framepipe import Pipeline\n"
        "Pipeline(root=sys.argv[1], img='rgb', device='cpu', transforms=[lambda b: b]).fetch([0])\n"
        "assert 'torchvision' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, sample_media], check=True)
