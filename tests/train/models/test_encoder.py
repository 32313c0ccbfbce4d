import torch

from pas_store.images.framing import Framing
from pas_train.models.encoder import Encoder


def test_encoder_crops_centre_and_uses_channels_last():
    encoder, images = (
        Encoder("conv5", Framing(16, 20)).eval(),
        torch.randint(256, (2, 20, 20, 3), dtype=torch.uint8),
    )
    layouts = []
    encoder.backbone.register_forward_hook(lambda *call: layouts.append(call[2].stride(1)))
    assert torch.equal(encoder(images), encoder(images[:, 2:18, 2:18]))
    assert layouts == [1, 1]


def test_fine_tuning_freezes_every_kind_of_batch_norm():
    encoder = Encoder("timm/levit_128s", Framing.create_square(64), arguments={"img_size": 64})
    encoder.freezes_statistics = True
    layers = [m for m in encoder.train().modules() if hasattr(m, "running_mean")]
    assert {(type(m).__name__, m.training) for m in layers} == {
        ("BatchNorm1d", False),
        ("BatchNorm2d", False),
    }
