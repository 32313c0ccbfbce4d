import pytest
import torch
import torchvision
from torch.nn.functional import interpolate

from pas_store import PasError
from pas_store.images.framing import Framing
from pas_train import load_model
from pas_train.models.backbones import BACKBONES
from pas_train.models.encoder import Encoder


def test_resnet18_matches_torchvision_with_paper_changes():
    expected, actual = torchvision.models.resnet18(), Encoder("resnet18", Framing(32, 32))
    expected.conv1 = torch.nn.Conv2d(3, 64, 3, padding=1, bias=False)
    expected.maxpool = expected.fc = expected.avgpool = torch.nn.Identity()
    actual.load_state_dict(
        dict(zip(actual.state_dict(), expected.state_dict().values(), strict=True))
    )
    images = torch.rand(2, 3, 32, 32)
    maps = actual.backbone(images)
    assert maps.shape == (2, 512, 4, 4)
    torch.testing.assert_close(maps.relu().flatten(1), expected(images), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("backbone", BACKBONES)
def test_features_are_signed(backbone):
    encoder = Encoder(backbone, Framing(16, 16, 1))
    features = encoder(torch.randint(256, (4, 16, 16, 1), dtype=torch.uint8))
    assert features.shape == (4, encoder.width)
    assert features.min() < 0


# The counts of the published networks, whose convolutions have no bias before batch norm.
@pytest.mark.parametrize(
    ("backbone", "parameter_count", "shape"),
    [("conv4", 112_832, (64, 5, 5)), ("resnet12", 12_424_320, (640, 5, 5))],
)
def test_standard_backbone_has_published_size_at_84px(backbone, parameter_count, shape):
    network = BACKBONES[backbone](3)
    assert sum(parameter.numel() for parameter in network.parameters()) == parameter_count
    assert network(torch.rand(1, 3, 84, 84)).shape[1:] == shape


@pytest.mark.parametrize("backbone", BACKBONES)
def test_backbone_trains_and_loads(backbone, fit):
    stored = fit("baseline", backbone=backbone, image_size=16, epochs=1)
    assert load_model(stored.model_path).compute_digest() == stored.model_digest


def test_image_size_below_backbone_minimum_is_rejected(fit):
    with pytest.raises(PasError, match="--image-size 8 is too small for conv4"):
        fit("baseline", backbone="conv4")


def test_custom_backbone_may_use_view_and_lazy_modules(fit):
    class Flattening(torch.nn.Module):
        def __init__(self, width=32):
            super().__init__()
            self.convolution, self.linear = torch.nn.Conv2d(3, 4, 3), torch.nn.LazyLinear(width)

        def forward(self, images):
            return self.linear(self.convolution(images).view(len(images), -1))

    stored = fit("baseline", backbone=Flattening)
    assert stored.width == load_model(stored.model_path, Flattening).width == 32


def test_accurate_model_averages_both_orientations_at_two_scales(fit):
    stored = fit("baseline", recipe="accurate", epochs=1, image_size=8, flip=True)
    model, images = load_model(stored.model_path), torch.randint(256, (2, 8, 8, 3))
    planes = images.permute(0, 3, 1, 2) / 255
    views = [planes, interpolate(planes, 10, mode="bilinear")]
    features = [model.backbone(x).mean((2, 3)) for view in views for x in (view, view.flip(3))]
    torch.testing.assert_close(model(images), sum(features) / 4)
    assert stored.width == 384


def test_flattened_maps_ignore_view_scales():
    model = Encoder("conv4", Framing.create_square(16), output="maps", view_scales=[1, 2]).eval()
    assert model(torch.zeros(1, 16, 16, 3)).shape == (1, model.width)
