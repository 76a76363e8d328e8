import cv2
import numpy as np
import pytest
import torch

from framepipe import ConfigError
from framepipe.convert import walk
from framepipe.device.nvrtc import compile_kernels
from framepipe.transforms import register, undistort
from framepipe.transforms.lens import Cameras, Lens
from tests.host_cuda import HostKernels
from tests.transforms.rigs import (
    DEPTH_CAMERA,
    DEPTH_K,
    DEPTH_SIZE,
    LENSES,
    SIZE,
    TO_IMG,
    K,
    fetch,
    picture,
    pipeline,
    project,
    rays,
    terms,
    transformed,
)

RIG = {"intrinsics": K, "distortion": LENSES["pincushion"], "depth": DEPTH_CAMERA}
DEPTH_RAYS = rays(DEPTH_SIZE, DEPTH_K, terms(LENSES["rational"]))


def maps(lens, matrix=K, size=SIZE):
    make = (cv2.fisheye if "model" in lens else cv2).initUndistortRectifyMap
    return make(matrix, terms(lens), np.eye(3), matrix, size[::-1], cv2.CV_32FC1)


def numbered(size):
    return np.tile(np.arange(1, size[0] * size[1] + 1, dtype=np.float32).reshape(size), (2, 1, 1))


def slope(normal=(0.5, -0.3, 1)):
    """Depth of the plane normal . point = 0.6, and that plane's normal and offset from the image."""
    turned = TO_IMG[:3, :3] @ normal
    depth = np.tile(0.6 / (DEPTH_RAYS @ normal), (2, 1, 1)).astype(np.float32)
    return depth, turned, 0.6 + turned @ TO_IMG[:3, 3]


@pytest.mark.parametrize("lens", LENSES.values(), ids=LENSES)
def test_undistort_agrees_with_opencv_for_streams_of_any_size(tmp_path, device, lens):
    img, small = picture(), (60, 50)
    batch = fetch(
        *(tmp_path, device, img, numbered(SIZE), {"labels": ("mask", numbered(small).astype(np.int32))}),
        camera={"intrinsics": K, "distortion": lens},
        transforms=["undistort"],
    )
    assert batch.distortion is None and batch.is_fisheye is None
    np.testing.assert_allclose(batch.intrinsics[1], K, atol=1e-4)
    scale = np.diag([small[1] / SIZE[1], small[0] / SIZE[0], 1])
    scale[:2, 2] = (scale.diagonal()[:2] - 1) / 2
    for values, valid, matrix in (
        (batch.labels, batch.labels_valid, scale @ K),
        (batch.depth, batch.valid, K),
    ):
        (height, width), valid = values.shape[-2:], valid[1, 0].numpy()
        u, v = maps(lens, matrix, (height, width))
        inside = np.minimum.reduce([u + 0.5, width - 0.5 - u, v + 0.5, height - 0.5 - v])
        assert valid[inside > 1e-3].all() and not valid[inside < -1e-3].any()
        assert not values[1, 0].numpy()[~valid].any()
        row, column = np.divmod(values[1, 0].numpy() - 1, width)
        assert np.maximum(abs(row - v), abs(column - u))[valid].max() < 0.501 and not (column % 1).any()
    assert torch.equal(batch.img_valid, batch.valid)
    expected = cv2.remap(img[1], u, v, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) * valid[..., None]
    assert abs(batch.img[1].permute(1, 2, 0).numpy().astype(int) - expected).max() <= 2


@pytest.mark.parametrize("lens", LENSES.values(), ids=LENSES)
def test_unproject_undoes_opencvs_projection(lens):
    cameras = Cameras(torch.tensor(K), torch.tensor(np.resize(terms(lens), 8)), torch.tensor("model" in lens))
    points = np.c_[np.random.default_rng(0).uniform(-0.7, 0.7, (500, 2)), np.ones(500)]
    pixels = torch.tensor(project(points, K, terms(lens), "model" in lens)).float()
    np.testing.assert_allclose(
        torch.stack(cameras.lenses()[0].unproject(*pixels.T), 1), points[:, :2], atol=2e-5
    )


def test_a_ray_beyond_the_turn_of_the_polynomial_has_no_pixel():
    lens = Lens(100, 0, 0, 100, 0, (-0.3, 0, 0, 0, 0, 0, 0, 0), False)
    assert lens.project(torch.tensor([1.0, 1.7, 1.9]), torch.zeros(3))[0].isnan().tolist() == [
        False,
        True,
        True,
    ]
    assert lens.unproject(torch.tensor([69.0, 72.0]), torch.zeros(2))[0].isnan().tolist() == [False, True]


@pytest.mark.parametrize("lens", ["barrel", "fisheye"])
@pytest.mark.parametrize("window", [None, 2])
def test_both_cameras_follow_resize_crop_and_flip(tmp_path, device, lens, window):
    camera, lens = {**RIG, "distortion": LENSES[lens]}, LENSES[lens]
    steps = [{"resize": [240, 322]}, {"center_crop": [200, 300]}, {"flip": "horizontal"}]
    batch = fetch(
        tmp_path, device, picture(), slope()[0], camera=camera, transforms=steps, window=window, samples=[0]
    )
    first = (0, 1) if window else 0
    points = DEPTH_RAYS[::7, ::7].reshape(-1, 3)
    moved = transformed(points * [-1, 1, 1], batch.depth_to_img[first].numpy())
    found = project(moved, batch.intrinsics[first], batch.distortion[first].numpy(), "model" in lens)
    before = project(transformed(points, TO_IMG), K, terms(lens), "model" in lens)
    np.testing.assert_allclose(found, ((before + 0.5) * 2 - 0.5 - [11, 20]) * [-1, 1] + [299, 0], atol=1e-3)
    found = project(points * [-1, 1, 1], batch.depth_intrinsics[first], batch.depth_distortion[first].numpy())
    before = (project(points, DEPTH_K, terms(LENSES["rational"])) + 0.5) * [322 / 70, 240 / 50] - 0.5
    np.testing.assert_allclose(found, (before - [11, 20]) * [-1, 1] + [299, 0], atol=1e-3)


def test_flow_vectors_are_straightened(tmp_path, device):
    lens, motion = LENSES["barrel"], np.array([0.05, -0.03, 0])
    ends = project(rays(SIZE, K, terms(lens)) + motion, K, terms(lens)).reshape(*SIZE, 2)
    flow = np.stack([ends - np.mgrid[: SIZE[0], : SIZE[1]][::-1].transpose(1, 2, 0)] * 2).astype(np.float32)
    camera = {"intrinsics": K, "distortion": lens}
    batch = fetch(
        tmp_path, device, picture(), None, {"flow": ("flow", flow)}, camera=camera, transforms=["undistort"]
    )
    assert batch.flow_valid.all()
    assert abs(batch.flow.permute(0, 2, 3, 1).numpy() - K[:2] @ motion).max() < 0.05


@pytest.mark.parametrize(
    "steps", [["register"], ["undistort", "register"], ["register", "undistort"]], ids=str
)
def test_register_enlarges_a_slope_without_cracks_and_makes_nothing_up(tmp_path, device, steps):
    depth, normal, offset = slope()
    camera = {**RIG, "depth": {**DEPTH_CAMERA, "streams": ["source"]}}
    extra = {"source": ("mask", numbered(DEPTH_SIZE).astype(np.int32))}
    batch = fetch(tmp_path, device, picture(), depth, extra, camera=camera, transforms=steps)
    assert batch.depth_intrinsics is None and batch.depth_to_img is None and batch.depth_distortion is None
    seen = rays(SIZE, K, None if "undistort" in steps else terms(LENSES["pincushion"]))
    on_plane = transformed(seen * (offset / (seen @ normal))[..., None], np.linalg.inv(TO_IMG))
    u, v = project(on_plane, DEPTH_K, terms(LENSES["rational"])).T.reshape(2, *SIZE)
    inside = np.minimum.reduce([u + 0.5, DEPTH_SIZE[1] - 0.5 - u, v + 0.5, DEPTH_SIZE[0] - 0.5 - v])
    filled = batch.img_valid[1, 0].numpy() if "undistort" in steps else np.ones(SIZE, bool)
    valid, slack = batch.valid[1, 0].numpy(), 0.25 if steps[-1] == "undistort" else 0.05
    assert valid.mean() > 0.8 and valid[filled & (inside > slack)].all()
    assert not valid[~filled | (inside < -slack)].any() and not batch.depth[~batch.valid].any()
    assert torch.equal(batch.source_valid, batch.valid)
    row, column = np.divmod(batch.source[1, 0].numpy()[valid] - 1, DEPTH_SIZE[1])
    assert np.maximum(abs(row - v[valid]), abs(column - u[valid])).max() < 0.5 + slack
    measured = transformed(DEPTH_RAYS * depth[1, ..., None], TO_IMG)[row, column, 2]
    np.testing.assert_allclose(batch.depth[1, 0].numpy()[valid], measured, atol=1e-4)


def test_the_nearest_surface_wins_and_its_shadow_stays_empty(tmp_path, device):
    depth = np.full((2, 8, 40), 2, np.float32)
    depth[:, :, 10:20] = 0.5
    matrix, to_img = [[100, 0, 19.5], [0, 100, 3.5], [0, 0, 1]], np.eye(4)
    to_img[0, 3] = 0.02
    camera = {"intrinsics": matrix, "depth": {"intrinsics": matrix, "to_img": to_img}}
    batch = fetch(tmp_path, device, picture((8, 40)), depth, camera=camera, transforms=["register"])
    assert (batch.depth == torch.tensor([0] + [2] * 10 + [0] * 3 + [0.5] * 10 + [2] * 16)).all()


def test_without_register_depth_is_undistorted_by_its_own_lens(tmp_path, device):
    batch = fetch(tmp_path, device, picture(), numbered(DEPTH_SIZE), camera=RIG, transforms=["undistort"])
    u, v = maps(LENSES["rational"], DEPTH_K, DEPTH_SIZE)
    row, column = np.divmod(batch.depth[0, 0].numpy() - 1, DEPTH_SIZE[1])
    assert np.maximum(abs(row - v), abs(column - u)).max() < 0.501
    assert batch.depth_distortion is None and batch.depth_intrinsics is not None


def rough_scene(folder, device, lens):
    """More tensors than one launch takes, in windows, with a camera for each sample and holes in depth."""
    random = np.random.default_rng(1)
    depth = np.tile(slope()[0], (2, 1, 1)) * random.choice([0, 0.5, 1, 1, 1, 1.01], (4, *DEPTH_SIZE))
    labels = np.tile(numbered(SIZE), (2, 1, 1))
    extra = {"labels": ("mask", labels.astype(np.uint16)), "right": ("image", picture(frames=4))}

    def more(batch):
        return {
            "wide": batch.labels.to(torch.int64),
            "right": batch.right.half(),
            "real": batch.labels.float(),
        }

    steps = [{"random_crop": [101, 150]}, {"random_flip": 0.5}, more, "undistort", "register"]
    keys = {"camera": {**RIG, "distortion": LENSES[lens]}, "window": 3, "transforms": steps}
    return fetch(folder, device, picture(frames=4), depth.astype(np.float32), extra, **keys).pixel_fields()


def assert_agree(found, expected):
    """But for the rare pixel whose centre lies on a border, to within rounding."""
    assert found.keys() == expected.keys() and 0.3 < expected["valid"].float().mean() < 0.9
    for name, values in expected.items():
        assert (found[name].dtype, found[name].shape) == (values.dtype, values.shape)
        within = {"img": 1, "right": 0.26, "depth": 1e-5}.get(name, 0)
        assert ((found[name].double() - values.double()).abs() > within).float().mean() < 5e-4, name


@pytest.mark.parametrize("lens", ["pincushion", "fisheye"])
def test_the_kernels_agree_with_torch_on_the_host(tmp_path, monkeypatch, lens):
    expected, launched = rough_scene(tmp_path, "cpu", lens), set()

    def on_host(path, device):
        if path in (undistort.KERNELS, register.KERNELS):
            launched.add(path)
            return HostKernels(path)
        return None

    monkeypatch.setattr(walk, "kernels_if_possible", on_host)
    assert_agree(rough_scene(tmp_path, "cpu", lens), expected)
    assert len(launched) == 2


@pytest.mark.gpu
@pytest.mark.parametrize("lens", ["pincushion", "fisheye"])
def test_the_gpu_agrees_with_the_cpu(tmp_path, monkeypatch, lens):
    expected = rough_scene(tmp_path, "cpu", lens)
    assert all(
        walk.kernels_if_possible(each.KERNELS, torch.device("cuda:0")) for each in (undistort, register)
    )
    assert_agree(rough_scene(tmp_path, "cuda:0", lens), expected)
    monkeypatch.setattr(walk, "kernels_if_possible", lambda path, device: None)
    assert_agree(rough_scene(tmp_path, "cuda:0", lens), expected)


@pytest.mark.nvrtc
def test_the_kernels_compile():
    assert b"undistort" in compile_kernels(undistort.KERNELS, 90)
    assert b"read_off" in compile_kernels(register.KERNELS, 75)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"transforms": ["undistort"]}, "undistort needs the camera's intrinsics"),
        ({"transforms": [{"undistort": None}]}, "undistort takes no value"),
        ({"transforms": ["register"], "camera": {"intrinsics": K}}, "(?s)camera of its own.*resize: img"),
        (
            {"camera": RIG, "transforms": [lambda batch: {"depth": batch.depth[..., ::2], "valid": None}]},
            "left depth_intrinsics as it was",
        ),
        ({"camera": {"distortion": {"k1": 0.1}}}, "needs intrinsics too"),
        ({"camera": {**RIG, "distortion": [0.1] * 14}}, "has 14 numbers"),
        ({"camera": {**RIG, "distortion": {"model": "fisheye", "p1": 0.1}}}, "only k1, k2, k3 and k4"),
        ({"camera": {**RIG, "depth": {"intrinsics": K}}}, "both intrinsics and to_img"),
        ({"camera": {**RIG, "depth": {**DEPTH_CAMERA, "to_img": TO_IMG.T}}}, "row by row"),
        (
            {"camera": {**RIG, "depth": {**DEPTH_CAMERA, "to_img": TO_IMG[:3] * [1, 1, 1, 1e3]}}},
            "millimetres",
        ),
        ({"camera": {**RIG, "depth": {**DEPTH_CAMERA, "streams": ["ir"]}}}, "'ir' among depth.streams"),
        (
            {"camera": RIG, "transforms": [lambda batch: {"distortion": torch.zeros(5)}, "undistort"]},
            r"distortion should be a tensor of \[2, 8\]",
        ),
    ],
)
def test_mistakes_are_named(tmp_path, keys, message):
    with pytest.raises(ConfigError, match=message):
        fetch(tmp_path, "cpu", picture(), slope()[0], **keys)


@pytest.mark.parametrize("seed", range(12))
def test_the_kernels_agree_with_torch_for_any_camera(seed):
    """Wild lenses, cameras that face apart or stand within the scene, odd sizes, and values that are none."""
    random = np.random.default_rng(seed)
    size, depth_size = (tuple(random.integers(1, 70, 2).tolist()) for _ in range(2))

    def cameras(height, width, may_be_fisheye):
        matrices = [
            [[width * f, f - 1, width / 2], [0, height * f, height / 2], [0, 0, 1]]
            for f in random.uniform(0.5, 2, 3)
        ]
        distortion = torch.tensor(random.normal(0, 0.1, (3, 8))).float()
        distortion[2, 0] = [0, torch.nan, torch.inf][seed % 3]
        return Cameras(
            torch.tensor(matrices).float(), distortion, torch.tensor([False, may_be_fisheye, False])
        )

    to_img = np.tile(np.eye(4), (3, 1, 1))
    for matrix, spread in zip(to_img, (0.05, 0.2, 1), strict=True):
        matrix[:3, :3], matrix[:3, 3] = (
            cv2.Rodrigues(random.normal(0, spread, 3))[0],
            random.normal(0, spread, 3),
        )
    rig = register.Rig(cameras(*depth_size, False), torch.tensor(to_img).float(), cameras(*size, True))
    values = [1, 1, 1.01, 1.04, 2, 0, -1, np.nan, np.inf]
    depth = torch.tensor(random.choice(values, (3, 1, *depth_size))).float()
    found = register.with_kernel(HostKernels(register.KERNELS), depth, None, None, rig, size)
    expected = register.with_torch(depth, None, None, rig, size)
    assert (
        found.depth.isfinite().all() and ((found.depth - expected.depth).abs() > 1e-4).float().mean() < 2e-3
    )
    tensors = {"img": torch.tensor(random.integers(0, 256, (3, 3, *size), np.uint8))}
    found = undistort.with_kernel(HostKernels(undistort.KERNELS), tensors, ["img"], True, rig.img, size)
    expected = undistort.with_torch(tensors, ["img"], True, rig.img, size)
    assert ((found["img"].int() - expected["img"]).abs() > 1).float().mean() < 2e-3


def test_cameras_that_are_kept_on_the_device_cannot_be_spoilt(tmp_path, device):
    def spoil(batch):
        batch.depth_to_img[:, 0, 3] += 0.01

    frames = picture(frames=9)[[0] * 9], slope()[0][[0] * 9]
    for steps in (["undistort", "register"], ["undistort", spoil, "register"]):
        with pipeline(tmp_path, device, *frames, camera=RIG, transforms=steps, batch_size=2) as pipe:
            depths = []
            for batch in pipe:
                depths += batch.depth
                batch.intrinsics.zero_()
        assert depths[0].any() and all(torch.equal(each, depths[0]) for each in depths)


@pytest.mark.parametrize("steps", [["undistort"], ["register"], ["undistort", "register"]])
@pytest.mark.parametrize("lens", [None, LENSES["barrel"]])
def test_earlier_padding_stays_invalid(tmp_path, device, steps, lens):
    before = [{"center_crop": [60, 80]}, {"random_flip": 0.5}, {"pad": {"size": SIZE, "align": "center"}}]
    batch = fetch(
        *(tmp_path, device, np.full((2, *SIZE, 3), 200, np.uint8), slope()[0]),
        camera=RIG | {"distortion": lens},
        transforms=before + steps,
    )
    lit = batch.img[:, :1]
    assert batch.img_valid[lit == 200].all() and not batch.img_valid[lit == 0].any()
    assert "register" not in steps or (batch.valid.any() and not batch.valid[lit == 0].any())


def test_a_callable_must_bring_img_valid_along(tmp_path):
    def corner(batch):
        return {"img": batch.img[..., :40, :50]}

    with pytest.raises(ConfigError, match="left img_valid as it was"):
        fetch(tmp_path, "cpu", picture(), camera={"intrinsics": K}, transforms=["undistort", corner])


@pytest.mark.parametrize("steps", [["undistort"], ["undistort", "register"]])
def test_what_has_the_size_of_depth_alone_moves_with_it(tmp_path, device, steps):
    marks = numbered(DEPTH_SIZE)
    batch = fetch(
        *(tmp_path, device, picture(), slope()[0], {"named": ("depth", marks), "unnamed": ("depth", marks)}),
        camera=RIG | {"depth": DEPTH_CAMERA | {"streams": ["named"]}},
        transforms=[lambda batch: {"added": batch.named.clone()}, *steps],
    )
    assert torch.equal(batch.added, batch.named) and torch.equal(batch.unnamed, batch.named)
    assert torch.equal(batch.unnamed_valid, batch.named_valid)


def test_a_stream_of_the_images_shape_stays_with_the_image(tmp_path):
    marks = numbered(DEPTH_SIZE)
    arguments = tmp_path, "cpu", picture((100, 140)), slope()[0], {"marks": ("depth", marks)}
    batch = fetch(*arguments, camera=RIG, transforms=["register"])
    np.testing.assert_array_equal(batch.marks[:, 0], marks)
