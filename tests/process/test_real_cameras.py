"""Points and normals through lenses, from a second camera, after flips, and merged."""

import tracemalloc

import numpy as np
import pytest
import torch

from framepipe import Batch, OutputError, Pipeline
from framepipe.process import Normals, Points
from framepipe.run import run
from framepipe.write import Writer
from framepipe.write.voxels import VERTEX, Voxels
from tests.run.scene import scene
from tests.transforms import rigs
from tests.transforms.rigs import DEPTH_CAMERA, DEPTH_K, DEPTH_SIZE, LENSES, SIZE, TO_IMG, K, terms

NORMAL = np.array([0.36, -0.48, 0.8])


def plane(rays):
    return np.tile(0.6 / (rays @ NORMAL), (2, 1, 1)).astype(np.float32)


def last(values):
    return values[-1].movedim(0, -1).cpu().numpy()


def read_ply(path):
    return np.frombuffer(path.read_bytes().partition(b"end_header\n")[2], VERTEX)


@pytest.mark.parametrize("lens", ["barrel", "fisheye"])
def test_points_and_normals_see_through_the_lens(tmp_path, device, lens):
    rays = rigs.rays(SIZE, K, terms(LENSES[lens]), lens == "fisheye")
    camera = {"intrinsics": K, "distortion": LENSES[lens]}
    batch = rigs.fetch(tmp_path, device, rigs.picture(), plane(rays), camera=camera).to(device)
    np.testing.assert_allclose(last(Points()(batch)["points"]), rays * plane(rays)[0, ..., None], atol=2e-5)
    assert abs(last(Normals()(batch)["normals"]) + NORMAL).max() < 2e-3


def test_unregistered_depth_is_placed_and_coloured_by_both_cameras(tmp_path, device):
    rays, img = rigs.rays(DEPTH_SIZE, DEPTH_K, terms(LENSES["rational"])), rigs.picture()
    camera = {"intrinsics": K, "distortion": LENSES["pincushion"], "depth": DEPTH_CAMERA}
    batch = rigs.fetch(tmp_path, device, img, plane(rays), camera=camera).to(device)
    fields, expected = Points()(batch), rigs.transformed(rays * plane(rays)[0, ..., None], TO_IMG)
    np.testing.assert_allclose(last(fields["points"]), expected, atol=5e-5)
    assert abs(last(Normals()(batch)["normals"]) + TO_IMG[:3, :3] @ NORMAL).max() < 2e-3
    column, row = np.rint(rigs.project(expected, K, terms(LENSES["pincushion"]))).astype(int).T
    inside = (column >= 0) & (column < SIZE[1]) & (row >= 0) & (row < SIZE[0])
    colours = img[1][row * inside, column * inside] * inside[:, None]
    assert 0.2 < inside.mean() < 0.9
    assert (last(fields["points_color"]).reshape(-1, 3) == colours).all(1).mean() > 0.998


@pytest.mark.parametrize("flip", [{"random_flip": 0.5}, {"flip": "vertical"}], ids=str)
def test_results_follow_a_later_flip(device, flip):
    def fetch(*transforms):
        return scene(device=str(device), transforms=transforms).fetch(range(4))

    def nothing(batch):
        """Keeps the flip's place in the list, and so its draws."""

    for processor, name, within in (
        (Points(), "points", 1e-5),
        (Normals(space="world"), "normals", 1e-3),
        (Normals(picture=True), "normals", 1),
    ):
        before, after = fetch(processor, flip), fetch(nothing, flip, processor)
        assert (before[name].float() - after[name].float()).abs().max() <= within
        assert not torch.equal(before.img, fetch().img)


def test_a_voxel_keeps_the_mean_of_its_points_however_they_come(tmp_path):
    random = np.random.default_rng(0)
    xyz = torch.tensor(random.uniform(-1, 1, (6, 3, 9, 9)), dtype=torch.float32)
    rgb = torch.tensor(random.integers(0, 256, (6, 3, 9, 9)), dtype=torch.uint8)
    for name, groups in (("whole", [range(6)]), ("parts", [[5], [3, 4], [0, 1, 2]])):
        with Writer({"points": tmp_path / f"{name}.ply"}) as writer:
            for rows in map(list, groups):
                size = torch.full((len(rows),), 0.5)
                writer.write(Batch(rgb[rows]), points=xyz[rows], points_color=rgb[rows], points_voxel=size)
    assert (tmp_path / "whole.ply").read_bytes() == (tmp_path / "parts.ply").read_bytes()
    xyz, rgb = (each.movedim(1, -1).reshape(-1, 3).numpy() for each in (xyz, rgb))
    cubes, merged = np.floor(xyz / 0.5), read_ply(tmp_path / "whole.ply")
    assert len(merged) == len(np.unique(cubes, axis=0))
    for vertex in merged:
        own = (cubes == np.floor(vertex["xyz"] / 0.5)).all(1)
        np.testing.assert_allclose(vertex["xyz"], xyz[own].mean(0), atol=1e-5)
        np.testing.assert_allclose(vertex["rgb"], rgb[own].mean(0), atol=0.5)


def test_a_run_merges_across_segments_and_within_a_frame(tmp_path):
    def clouds(folder, **keys):
        output = {"points": {"path": str(folder / "all.ply"), **keys}}
        output["each"] = {"path": str(folder / "{name}.ply"), "field": "points"}
        run(scene(step=4, process=[{"points": {"voxel": 0.05, "step": 2}}], output=output))
        return read_ply(folder / "all.ply"), read_ply(folder / "000000.ply")

    whole, one = clouds(tmp_path / "a")
    assert clouds(tmp_path / "b", segment_frames=2)[0].tobytes() == whole.tobytes()
    assert 1000 < len(one) < len(whole) < 4 * len(one)
    assert len(np.unique(np.floor(whole["xyz"] / 0.05), axis=0)) > 0.99 * len(whole)


def test_memory_does_not_grow_with_the_frames():
    vertices = np.zeros(2000, VERTEX)
    vertices["xyz"] = np.random.default_rng(0).uniform(0, 1, (2000, 3))

    def peak(frames):
        voxels = Voxels(0.01)
        tracemalloc.start()
        for _ in range(frames):
            voxels.add_vertices(vertices)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(100) < 1.2 * peak(10)
    vertices["xyz"][0] = 1e10
    with pytest.raises(OutputError, match=r"(?s)1e\+10 from the origin.*far"):
        Voxels(0.01).add_vertices(vertices)


def test_tum_at_five_millimetres(data, tmp_path):
    processor = Points(voxel=0.005)
    pipe = Pipeline(preset="tum", root=data / "tum_fr1_rpy", device="cpu")
    with pipe, Writer({"points": tmp_path / "cloud.ply"}) as writer:
        for batch in pipe:
            writer.write(batch, **processor(batch))
    assert 400_000 < len(read_ply(tmp_path / "cloud.ply")) < 600_000
