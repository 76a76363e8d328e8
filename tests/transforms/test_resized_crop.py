import numpy as np
import pytest
import torch
from PIL import Image

from framepipe import Batch, ConfigError, Pipeline
from framepipe.config.transforms import RandomResizedCrop
from framepipe.device.kernels import load_kernels
from framepipe.device.nvrtc import compile_kernels
from framepipe.transforms import resample
from framepipe.transforms.chain import draw
from framepipe.transforms.resized_crop import draw_boxes
from tests.host_cuda import HostKernels
from tests.transforms.test_chain import CPU, labelled, transform

BOXES = torch.tensor([[0, 0, 30, 41], [3, 5, 20, 33], [29, 40, 1, 1], [11, 2, 4, 39]], dtype=torch.int32).T
SIZES = [[24, 32], [16, 32], [32, 32]]


def boxes_of(size, **keys):
    boxes = np.empty((4, 4000), np.int32)
    draw_boxes(RandomResizedCrop(size=8, **keys), size, draw(0, 0, np.arange(4000), 1)[0], boxes)
    assert boxes.min() >= 0 and boxes[2:].min() >= 1 and (size >= (boxes[:2] + boxes[2:]).T).all()
    return boxes


@pytest.fixture
def kernels(device):
    return load_kernels(resample.KERNELS, device) if device.type == "cuda" else HostKernels(resample.KERNELS)


@pytest.mark.parametrize(
    ("method", "dtype", "within"),
    [("nearest", each, 0) for each in (torch.bool, torch.uint16, torch.float32, torch.int64)]
    + [(each, torch.uint8, 1) for each in ("bilinear", "bicubic")]
    + [("bilinear", torch.float32, 5e-3), ("bicubic", torch.float32, 5e-3), ("bicubic", torch.float16, 0.25)],
)
def test_the_kernel_and_torch_resample_alike(device, kernels, method, dtype, within):
    random = torch.Generator().manual_seed(0)
    for source, size in [((30, 41), (17, 19)), ((30, 41), (35, 4)), ((13, 50), (9, 12))]:
        frames = torch.randint(2 if dtype == torch.bool else 256, (4, 2, 3, *source), generator=random)
        frames, boxes = frames.to(dtype), resample.Boxes(BOXES.contiguous(), (30, 41))
        expected = resample.with_torch(frames, boxes, size, method)
        boxes = boxes._replace(table=boxes.table.to(device))
        found = resample.with_kernel(kernels, frames.to(device), boxes, size, method).cpu()
        assert found.dtype == dtype and found.shape == (4, 2, 3, *size)
        assert (found.double() - expected.double()).abs().max() <= within


@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
def test_images_are_filtered_as_by_pillow(device, method):
    img = torch.randint(2, (1, 3, 30, 40), generator=torch.Generator().manual_seed(0)).byte() * 255
    whole, pillow = Image.fromarray(img[0].permute(1, 2, 0).numpy()), Image.Resampling[method.upper()]
    for step, expected in [
        ({"resize": {"shorter": 45, "filter": method}}, whole.resize((60, 45), pillow)),
        (
            {"fit": {"sizes": [[21, 21]], "filter": method}},
            whole.crop((5, 0, 35, 30)).resize((21, 21), pillow),
        ),
    ]:
        found = transform([step], Batch(img).to(device)).img[0].cpu()
        np.testing.assert_allclose(found.permute(1, 2, 0).int(), np.asarray(expected), atol=1)


def test_boxes_cover_their_scales_ratios_and_places():
    top, left, height, width = boxes_of((480, 640), scale=(0.2, 0.5), ratio=(0.8, 1.25))
    quantiles = np.linspace(0, 1, 5)
    areas, shapes = height * width / (480 * 640), np.log(width / height) / np.log(1.25)
    np.testing.assert_allclose(np.quantile(areas, quantiles), np.linspace(0.2, 0.5, 5), atol=0.01)
    np.testing.assert_allclose(np.quantile(shapes, quantiles), np.linspace(-1, 1, 5), atol=0.05)
    for place in (top / (480 - height), left / (640 - width)):
        np.testing.assert_allclose(np.quantile(place, quantiles), quantiles, atol=0.03)


def test_boxes_stay_within_any_picture():
    assert (boxes_of((480, 640), scale=(0.9, 1))[2:].prod(0) > 0.897 * 480 * 640).all()
    assert (boxes_of((90, 900), scale=(0.9, 1))[2:].T == (90, 120)).all()
    assert (boxes_of((900, 90), scale=1)[2:].T == (120, 90)).all()
    for size in [(1, 1), (1, 500), (3, 2)]:
        boxes_of(size, scale=(1e-9, 1), ratio=(1e-6, 1e6))


def test_each_sample_has_its_own_crop_and_its_frames_share_it(device):
    steps = [{"random_resized_crop": [10, 14]}]
    batch = transform(steps, labelled(device, (16, 2), (40, 50))).to(CPU)
    assert len(batch.depth.unique(dim=0)) == 16 and torch.equal(batch.depth[:, 0], batch.depth[:, 1])
    alone = transform(steps, labelled(device, (1, 2), (40, 50)), positions=[9]).to(CPU)
    assert torch.equal(alone.img[0], batch.img[9]) and torch.equal(alone.intrinsics[0], batch.intrinsics[9])


def test_streams_of_another_size_keep_the_view_and_depths_own_camera_follows(device):
    batch, small = labelled(device, (8,), (60, 80)), labelled(device, (8,), (24, 50))
    batch.img, batch.right = batch.img.float(), small.img.float()
    batch.depth, batch.valid, batch.depth_intrinsics = small.depth, small.valid, small.intrinsics
    batch = transform([{"random_resized_crop": {"size": [9, 11], "scale": [0.3, 1]}}], batch).to(CPU)
    taken = torch.cat([(batch.depth - 1) % 1000, (batch.depth - 1) // 1000], dim=1)
    y, x = torch.meshgrid(torch.arange(9.0), torch.arange(11.0), indexing="ij")
    pixels, first = torch.stack([x, y, torch.ones(9, 11)]).flatten(1), small.intrinsics.cpu()
    by_depth, by_img = (
        (first @ each.inverse() @ pixels)[:, :2].view_as(taken)
        for each in (batch.depth_intrinsics, batch.intrinsics)
    )
    density = torch.tensor([50 / 80, 24 / 60])[:, None, None]
    torch.testing.assert_close((by_img + 0.5) * density - 0.5, by_depth, atol=1e-3, rtol=0)
    assert (by_depth - taken).abs().max() <= 0.501
    assert (by_depth - batch.right[:, :2])[..., 1:-1, 1:-1].abs().max() <= 0.6


def test_fit_centres_each_samples_principal_point(device):
    batch = labelled(CPU, (4,), (60, 80))
    batch.intrinsics[:, :2, 2] = torch.tensor([[30.2, 33.1], [44, 20], [-9, 20], [float("nan"), 0]])
    steps = [{"fit": {"sizes": [[20, 30]], "center": "principal_point"}}]
    other = labelled(device, (1,), (90, 40))
    batch = transform(steps, batch.to(device), other).to(CPU)
    centred = batch.intrinsics[[0, 1, 4]]
    zoom = centred[:, [0, 1], [0, 1]] / torch.tensor([20, 21])
    assert ((centred[:, :2, 2] - torch.tensor([14.5, 9.5])).abs() <= zoom / 2 + 1e-4).all()
    np.testing.assert_allclose(30 / zoom[:2, 0], [61, 62], atol=1e-3)
    middle = transform([{"fit": [20, 30]}], labelled(CPU, (2,), (60, 80)))
    assert torch.equal(batch.depth[2:4], middle.depth)
    with pytest.raises(ConfigError, match=r"(?s)'a.png' has no intrinsics.*camera.intrinsics"):
        transform(steps, Batch(other.img, file=["a.png"]))


def test_fit_draws_a_size_for_each_batch_that_ranks_and_resumed_runs_share(tmp_path):
    np.save(tmp_path / "img.npy", np.zeros((94, 20, 30, 3), np.uint8))
    keys = {"root": tmp_path, "img": "img.npy", "batch_size": 2, "shuffle": True, "device": "cpu"}
    keys["transforms"] = [{"fit": SIZES}]

    def sizes(pipe):
        with pipe:
            return [list(batch.img.shape[2:]) for batch in pipe]

    first, second = (sizes(Pipeline(**keys, shard={"rank": rank, "world_size": 2})) for rank in range(2))
    assert first == second and all(size in first for size in SIZES)
    with Pipeline(**keys) as pipe:
        seen = [(list(batch.img.shape[2:]), pipe.state_dict()) for batch in pipe]
        assert sizes(pipe) != [size for size, _ in seen]
    resumed = Pipeline(**keys)
    resumed.load_state_dict(seen[6][1])
    assert sizes(resumed) == [size for size, _ in seen[7:]]


def test_ranks_share_fits_size_when_the_count_of_views_is_drawn_too(tmp_path):
    np.save(tmp_path / "img.npy", np.zeros((61, 20, 30, 3), np.uint8))
    keys = {"root": tmp_path, "img": "img.npy", "shuffle": True, "transforms": [{"fit": SIZES}]}
    keys |= {"views": {"count": [2, 4], "frames_per_batch": 8}, "device": "cpu"}
    shapes = []
    for rank in range(3):
        with Pipeline(**keys, shard={"rank": rank, "world_size": 3}) as pipe:
            shapes.append([batch.img.shape for batch in pipe])
    assert shapes[0] == shapes[1] == shapes[2] and len({shape[3:] for shape in shapes[0]}) > 1


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"random_resized_crop": {"size": 8, "scale": [1, 0.5]}}, "smaller number first"),
        ({"random_resized_crop": {"size": 8, "scale": [0.5, 2]}}, "less than or equal to 1"),
        ({"fit": []}, "at least 1"),
        ({"resize": {"shorter": 8, "filter": "lanczos"}}, "'bilinear' or 'bicubic'"),
    ],
)
def test_bad_values_are_refused(step, message):
    with pytest.raises(ValueError, match=message):
        transform([step], labelled(CPU))


@pytest.mark.gpu
def test_no_resized_crop_waits_for_the_gpu():
    batch = labelled(torch.device("cuda:0"))
    batch.flow = batch.depth.repeat(1, 2, 1, 1)
    fit = {"sizes": [[8, 10]], "center": "principal_point"}
    steps = [{"random_resized_crop": 14}, {"resize": {"shorter": 20, "filter": "bicubic"}}, {"fit": fit}]
    torch.cuda.set_sync_debug_mode("error")
    try:
        batch = transform(steps, batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert batch.img.shape == (4, 3, 8, 10)


@pytest.mark.nvrtc
def test_the_kernels_compile():
    assert b"bicubic_1" in compile_kernels(resample.KERNELS, 75)
