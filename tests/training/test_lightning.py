import pytest
import torch

from framepipe import Pipeline, prefetch, resident
from tests.training.samples import RANDOM, samples

lightning = pytest.importorskip("lightning.pytorch")
environments = pytest.importorskip("lightning.pytorch.plugins.environments")
pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


class DepthModel(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Conv2d(3, 1, 1)
        self.seen, self.validated, self.dtypes = [], [], set()

    def training_step(self, batch, number):
        img, depth, _ = batch
        self.seen.append((self.current_epoch, samples(batch)))
        predicted = self.net(img / 255)
        self.dtypes.add((predicted.dtype, predicted.device))
        return (predicted - depth / 1000).abs().mean()

    def validation_step(self, batch, number):
        self.validated += batch.index.tolist()
        self.log("depth", batch.depth.mean())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


@pytest.fixture
def keys(shot, device):
    return {**shot, "batch_size": 8, "shuffle": True, "transforms": RANDOM, "device": device}


def trainer(device, saver=None, **options):
    return lightning.Trainer(
        accelerator=device.type,
        devices=1,
        max_epochs=3,
        callbacks=saver,
        enable_checkpointing=saver is not None,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        # Looking for a cluster would start MPI, where that is installed.
        plugins=environments.LightningEnvironment(),
        **options,
    )


def fit(keys, *, checkpoint=None, validation=None, **options):
    model = DepthModel()
    trainer(keys["device"], **options).fit(model, Pipeline(**keys), validation, ckpt_path=checkpoint)
    return model


def plain_loop(keys):
    pipe = Pipeline(**keys)
    return [(epoch, samples(batch)) for epoch in range(3) for batch in pipe]


def test_a_trainer_runs_a_pipeline_in_bf16(keys, shot, device):
    validation = Pipeline(**shot, batch_size=4, device=device)
    model = fit(keys, validation=validation, precision="bf16-mixed", num_sanity_val_steps=2)
    assert model.dtypes == {(torch.bfloat16, device)}
    assert model.seen == plain_loop(keys)
    assert model.validated == [*range(8), *range(23), *range(23), *range(23)]


@pytest.mark.parametrize("when", [{"every_n_train_steps": 1}, {"every_n_epochs": 1}])
def test_every_checkpoint_resumes_in_the_same_order(keys, when, tmp_path):
    whole = fit(
        keys, saver=lightning.callbacks.ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **when)
    ).seen
    assert whole == plain_loop(keys)
    for step in range(1, 8) if "every_n_train_steps" in when else (3, 6):
        assert fit(keys, checkpoint=tmp_path / f"step={step}.ckpt").seen == whole[step:], step


@pytest.mark.parametrize("wrap", [lambda data, device: data, prefetch])
def test_a_trainer_runs_resident_and_prefetch(wrap, device):
    class Counter(DepthModel):
        def training_step(self, batch, number):
            self.seen += batch[0].tolist()

        def validation_step(self, batch, number):
            self.validated += batch[0].tolist()

    train, reference = (
        resident(torch.arange(7), batch_size=3, shuffle=True, device=device) for _ in range(2)
    )
    model, validation = Counter(), resident(torch.arange(2), device=device)
    trainer(device, num_sanity_val_steps=0).fit(model, wrap(train, device), wrap(validation, device))
    assert model.seen == [number for _ in range(3) for (batch,) in reference for number in batch.tolist()]
    assert model.validated == [0, 1] * 3
