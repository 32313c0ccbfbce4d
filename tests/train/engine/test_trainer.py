from dataclasses import replace
from pathlib import Path

import pytest
import torch

from pas_store import PasError
from pas_train import Source, Teacher
from pas_train.data.split import draw_split
from pas_train.data.transforms import ResizedCrop, Shift
from pas_train.embedding.inference import Inference
from pas_train.embedding.storing import TargetStore
from pas_train.engine import trainer as trainer_module
from pas_train.engine.optimizers import OPTIMIZERS
from pas_train.pipeline.inputs import build_scratch_inputs
from pas_train.pipeline.job import FitContext, JobRunner
from pas_train.pipeline.plan import Plan
from pas_train.pipeline.resolve import FitOptions, resolve_config
from pas_train.runtime.distributed import DistributedContext
from pas_train.runtime.progress import Progress
from synthetic_images import TINY_RECIPE, create_images

GPU_MARKS = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU"),
]


SHIFT, CROP = Shift(16, flip=True), ResizedCrop(12)


# torch.compile warns about its own internals.
pytestmark = pytest.mark.filterwarnings("ignore")


def test_nan_loss_stores_nothing(fit):
    with pytest.raises(PasError, match="loss became nan"):
        fit(recipe=replace(TINY_RECIPE, learning_rate=1e30))
    assert not Path("store.zarr").exists()


def train_two_epochs(device, augmentation, method="pas", recipe=TINY_RECIPE, **options):
    """The loss of each epoch, and the queries' features."""
    split = draw_split(replace(create_images(size=16), augmentation=augmentation), 0)
    recipe = replace(recipe, learning_rate=0.003)
    distributed = DistributedContext(torch.device(device))
    config = resolve_config(FitOptions(method, recipe, **options), Source("."))
    target = TargetStore("unused.zarr", distributed, Progress(quiet=True))
    (plan := Plan(config)).add_methods(config.methods)
    context = FitContext(config, build_scratch_inputs(split, config.backbone), target)
    logits = torch.randn(len(context.data.order), 6, generator=torch.Generator().manual_seed(0))
    trainer = JobRunner(context, plan.jobs[-1]).build_trainer(Teacher(logits))
    for _ in range(2):
        trainer.run_epoch(lambda image_count: None)
        trainer.load_state(trainer.get_state())
    pixels, rows = split.images.decoded.pixels, split.rows["query"]
    features = Inference(
        trainer.model.encoder, pixels.__getitem__, distributed.device
    ).compute_features(rows)
    return [epoch["loss"] for epoch in trainer.log], torch.from_numpy(features)


@pytest.mark.parametrize(
    ("device", "augmentation", "bf16", "compile"),
    [
        ("cpu", CROP, True, False),
        pytest.param("cpu", SHIFT, False, True, marks=pytest.mark.slow),
        pytest.param("cuda", SHIFT, False, False, marks=GPU_MARKS),
        pytest.param("cuda", SHIFT, True, True, marks=GPU_MARKS),
        pytest.param("cuda", CROP, True, True, marks=GPU_MARKS),
    ],
)
def test_bf16_and_compile_match_eager_float32(device, augmentation, bf16, compile):
    expected_losses, expected = train_two_epochs("cpu", augmentation)
    losses, features = train_two_epochs(device, augmentation, bf16=bf16, compile=compile)
    assert losses == pytest.approx(expected_losses, rel=0.05 if bf16 else 0.01)
    assert torch.cosine_similarity(features, expected).min() > 0.98
    assert not bf16 or losses != expected_losses


@pytest.mark.parametrize("optimiser", OPTIMIZERS)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=GPU_MARKS)])
def test_replayed_steps_follow_the_schedule(device, optimiser, monkeypatch):
    """A CPU has no graphs, but takes the same tensors as learning rates."""
    recipe = replace(TINY_RECIPE, optimiser=optimiser, fine_batch=4, colour_jitter=0.2)
    if device == "cpu":
        monkeypatch.setattr(trainer_module, "GraphedStep", lambda step: step)
    losses = []
    for replays_steps in (False, True):
        monkeypatch.setattr(trainer_module.TrainerConfig, "replays_steps", replays_steps)
        losses.append(train_two_epochs(device, SHIFT, "baseline", recipe, bf16=False)[0])
    assert losses[1] == pytest.approx(losses[0], rel=0.02)


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=GPU_MARKS)])
def test_svm_trains_compiled(device):
    expected, _ = train_two_epochs("cpu", SHIFT, "metaoptnet")
    losses, _ = train_two_epochs(device, SHIFT, "metaoptnet", bf16=False, compile=True)
    assert losses[0] == pytest.approx(expected[0], rel=0.05)
