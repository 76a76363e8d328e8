import json
import shutil
import warnings

import pytest
import torch
from PIL import Image

from benchmarks.contenders.depth_model import save_seeded_model
from framepipe import Batch, ConfigError, Pipeline, extras
from framepipe.process import EstimateDepth, Stereo
from framepipe.process.chain import Chain
from framepipe.run import run

transformers = pytest.importorskip("transformers")


def frames(sample_media, **keys):
    return Pipeline(img=sample_media / "rgb", **{"device": "cpu", **keys}).fetch([0, 9])


def by_transformers(folder, files, **keys):
    """As its manual says, a file at a time."""
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    model = transformers.AutoModelForDepthEstimation.from_pretrained(folder)
    with torch.no_grad():
        outputs = [model(**processor(images=Image.open(file), return_tensors="pt")) for file in files]
    return torch.stack(
        [processor.post_process_depth_estimation(each, **keys)[0]["predicted_depth"] for each in outputs]
    )


@pytest.fixture
def changed(depth_model, tmp_path):
    def copy(**keys):
        config = shutil.copytree(depth_model, tmp_path / "changed") / "config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | keys))
        return str(config.parent)

    return copy


def test_depth_is_what_transformers_gives(depth_model, sample_media, device):
    batch = frames(sample_media, device=device)
    estimate = EstimateDepth(model=str(depth_model), device=device)
    result, wanted = estimate(batch), by_transformers(depth_model, batch.file)
    assert estimate.network.dtype == (torch.float16 if device.type == "cuda" else torch.float32)
    assert (result["depth"].device, result["depth"].dtype) == (device, torch.float32)
    assert result["valid"].all() and result["depth_kinds"] == {"depth": "relative"}
    spread = wanted.max() - wanted.min()
    assert spread > 0.1
    assert (result["depth"][:, 0].cpu() - wanted).abs().max() < spread * (0.05 if batch.img.is_cuda else 1e-4)


def test_a_frames_depth_does_not_depend_on_the_sizes_before_it(depth_model, sample_media):
    wide, estimate = frames(sample_media), EstimateDepth(model=str(depth_model), device="cpu")
    for batch in (wide, wide, Batch(wide.img.mT), wide):
        fresh = EstimateDepth(model=str(depth_model), device="cpu")
        assert torch.equal(estimate(batch)["depth"], fresh(batch)["depth"])


def test_weights_that_are_loaded_later_all_count(depth_model, sample_media):
    batch = frames(sample_media)
    used, unused = (EstimateDepth(model=str(depth_model), device="cpu") for _ in range(2))
    before = used(batch)["depth"]
    weights = {
        name: each + torch.linspace(-1, 1, each.shape[-1]) if "position" in name else each
        for name, each in used.network.state_dict().items()
    }
    for estimate in (used, unused):
        estimate.network.load_state_dict(weights)
    assert not torch.equal(unused(batch)["depth"], before)
    assert torch.equal(used(batch)["depth"], unused(batch)["depth"])


def test_floats_and_windows_give_the_same_depth(depth_model, sample_media):
    estimate = EstimateDepth(model=str(depth_model), device="cpu")
    img = {"path": sample_media / "rgb", "dtype": "float16"}
    windows = Pipeline(img=img, window=2, device="cpu").fetch([0, 9])
    torch.testing.assert_close(estimate(windows)["depth"][:, 0], estimate(frames(sample_media))["depth"])


def test_a_models_padding_is_cut_off(tmp_path, sample_media):
    backbone = transformers.BeitConfig(
        hidden_size=8,
        num_hidden_layers=4,
        num_attention_heads=2,
        intermediate_size=8,
        image_size=64,
        out_indices=[1, 2, 3, 4],
        use_relative_position_bias=True,
        reshape_hidden_states=False,
    )
    sizes = {"neck_hidden_sizes": [8] * 4, "fusion_hidden_size": 8, "bottleneck_features": 8}
    config = transformers.ZoeDepthConfig(backbone_config=backbone, **sizes)
    transformers.ZoeDepthForDepthEstimation(config).save_pretrained(tmp_path)
    transformers.ZoeDepthImageProcessor(size={"height": 64, "width": 64}).save_pretrained(tmp_path)
    batch = frames(sample_media)
    result = EstimateDepth(model=str(tmp_path), device="cpu")(batch)
    wanted = by_transformers(tmp_path, batch.file, source_sizes=[batch.img.shape[-2:]])
    torch.testing.assert_close(result["depth"][:, 0], wanted)
    assert result["depth_kinds"] == {"depth": "distance"}


@pytest.mark.parametrize("kind", ["relative", "metric"])
def test_stereo_goes_by_the_model_and_not_by_the_stream_it_replaces(kind, tmp_path, sample_media):
    save_seeded_model(tmp_path, size=70, tiny=True, depth_estimation_type=kind)
    keys = {"img": sample_media / "rgb", "depth": {"path": sample_media / "depth", "units_per_meter": 1000}}
    steps = [{"estimate_depth": {"model": tmp_path}}, {"stereo": {}}]
    pipe = Pipeline(**keys, process=steps, device="cpu")
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        batch = Chain(pipe.config, pipe.device)(pipe.fetch([0]))
    assert torch.equal(batch.stereo, Stereo(relative=kind == "relative", range="shot")(batch)["stereo"])
    assert not torch.equal(batch.stereo, Stereo(relative=kind != "relative", range="shot")(batch)["stereo"])


def test_a_folder_is_relative_to_the_yaml_file(depth_model, sample_media, tmp_path):
    shutil.copytree(depth_model, tmp_path / "net")
    (tmp_path / "p.yaml").write_text("process: [estimate_depth: {model: net}]\noutput: {depth: d.npy}")
    report = run(Pipeline.from_yaml(tmp_path / "p.yaml", img=sample_media / "rgb", stop=2, device="cpu"))
    assert report.shapes["depth"].startswith("float32[1, 1, 70,")


@pytest.mark.parametrize(
    ("keys", "told"),
    [
        ({"architectures": ["DPTForSemanticSegmentation"]}, "DPTForSemanticSegmentation, which gives no"),
        ({"model_type": "bert", "architectures": None}, "is a bert, which gives no depth"),
        ({"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}, "needs code of its own"),
        ({"fusion_hidden_size": 4}, "cannot be loaded"),
    ],
)
def test_another_kind_of_model_is_refused(changed, keys, told):
    folder = changed(**keys)
    with open(f"{folder}/mine.py", "w") as code:
        code.write("raise SystemExit('ran')")
    with pytest.raises(ConfigError, match=told):
        EstimateDepth(model=folder, device="cpu")


def test_a_model_without_a_trained_head_is_refused(changed):
    from safetensors.torch import load_file, save_file

    weights = f"{changed()}/model.safetensors"
    kept = {key: value.clone() for key, value in load_file(weights).items() if "head." not in key}
    save_file(kept, weights, {"format": "pt"})
    with pytest.raises(ConfigError, match="no weights for head"):
        EstimateDepth(model=weights.rpartition("/")[0], device="cpu")


def test_a_failed_download_or_missing_extra_stops_a_run_before_it_writes(sample_media, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    steps = [{"estimate_depth": {"model": "nobody/nothing"}}]
    pipe = Pipeline(img=sample_media / "rgb", process=steps, output={"depth": tmp_path / "d.npy"})
    with pytest.raises(ConfigError, match="'nobody/nothing' is no folder here, and could not be downloaded"):
        run(pipe)
    monkeypatch.setitem(extras.EXTRAS, "models", ("depth models", ("not_installed",)))
    with pytest.raises(ConfigError, match=r"framepipe\[models\]"):
        run(pipe)
    assert not list(tmp_path.iterdir())
