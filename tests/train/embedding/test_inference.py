import numpy as np
import pytest
import torch

from pas_store.images.framing import Framing
from pas_train.embedding import inference
from pas_train.embedding.inference import Inference
from pas_train.models.encoder import Encoder

PIXELS = np.random.default_rng(0).integers(0, 256, (70, 16, 16, 3), np.uint8)
ROWS, CPU = np.arange(len(PIXELS)), torch.device("cpu")


def create_encoder(backbone="conv5"):
    torch.manual_seed(0)
    return Encoder(backbone, Framing(16, 16)).eval()


@pytest.mark.parametrize("thread_count", [1, 3])
def test_features_match_the_model_and_torch_settings_are_restored(thread_count, monkeypatch):
    monkeypatch.setattr(inference, "_PIXELS_PER_BATCH", {"cpu": 0})
    encoder, original_count = create_encoder("resnet12"), torch.get_num_threads()
    convolutions, precisions = torch.backends.cudnn.conv, []
    original_precision, expected = convolutions.fp32_precision, encoder(torch.tensor(PIXELS))

    def read_inputs(rows):
        precisions.append(convolutions.fp32_precision)
        return PIXELS[rows]

    torch.set_num_threads(thread_count)
    try:
        actual = Inference(encoder, read_inputs, CPU).compute_features(ROWS)
        assert torch.get_num_threads() == thread_count
    finally:
        torch.set_num_threads(original_count)
    np.testing.assert_allclose(actual, expected.detach(), atol=1e-5)
    assert (set(precisions), convolutions.fp32_precision) == ({"ieee"}, original_precision)


def test_bf16_is_selected_only_if_it_is_fast_and_accurate(monkeypatch):
    runner = Inference(encoder := create_encoder(), PIXELS.__getitem__, CPU)
    for has_instructions in (False, True):
        monkeypatch.setattr(inference, "has_bf16_instructions", lambda _, x=has_instructions: x)
        assert runner.select_bf16(ROWS, None) == has_instructions
    assert not runner.select_bf16(ROWS, False)
    assert not runner.select_bf16(ROWS[:5], None)
    # With the large mean subtracted, little is left but the rounding error.
    mean = encoder.backbone(torch.tensor(PIXELS).permute(0, 3, 1, 2) / 255).mean(0).detach()
    encoder.backbone.register_forward_hook(lambda module, inputs, maps: maps - mean)
    assert not runner.select_bf16(ROWS, True)
