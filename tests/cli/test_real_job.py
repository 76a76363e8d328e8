"""The main job on real files, from one YAML file: in Python, and on the command line."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

from framepipe import Pipeline

VIDEOS = {"img": "example1_input_video.mp4", "depth": "example1_depth.mp4"}


@pytest.mark.parametrize(
    ("folder", "keys", "gpu_decoder"),
    [("tum_fr1_rpy", {"preset": "tum"}, "cuda_png"), ("video_rgb_plus_depth", VIDEOS, "nvdec")],
    ids=["folders", "videos"],
)
def test_yaml_and_the_command_give_what_python_gives_on_the_cpu(
    framepipe, data, device, tmp_path, folder, keys, gpu_decoder
):
    keys = {**keys, "root": str(data / folder), "stop": 8, "batch_size": 2}
    wanted = Pipeline(**keys, device="cpu").fetch(range(8))
    output = {"img": "out/{index}.png", "depth": "out/{index}.npy"}
    (tmp_path / "job.yaml").write_text(json.dumps({**keys, "device": str(device), "output": output}))

    with Pipeline.from_yaml("job.yaml") as pipe:
        imgs, depths, files = zip(*pipe, strict=True)
        assert (gpu_decoder in pipe.stats()["frames"]["img"]) == (device.type == "cuda")
    assert {each.device for each in imgs + depths} == {device}
    assert torch.equal(torch.cat(imgs).cpu(), wanted.img)
    assert torch.equal(torch.cat(depths).cpu(), wanted.depth)
    assert [file for batch in files for file in batch] == wanted.file

    assert framepipe("run", "job.yaml").status == 0
    for index, (img, depth) in enumerate(zip(wanted.img, wanted.depth, strict=True)):
        np.testing.assert_array_equal(Image.open(f"out/{index}.png"), img.permute(1, 2, 0))
        np.testing.assert_array_equal(np.load(f"out/{index}.npy"), depth[0])
