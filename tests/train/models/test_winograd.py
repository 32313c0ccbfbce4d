import pytest
import torch
from torch import nn

from pas_train.models.winograd import convert_convolutions, use_training_convolutions


@pytest.mark.parametrize("shape", [(4, 7, 7), (2, 14, 9), (1, 16, 21), (1, 2, 3)])
@pytest.mark.parametrize("options", [{}, {"bias": False}, {"stride": 2}, {"groups": 2}])
@torch.no_grad()
def test_winograd_convolution_matches_direct_convolution(shape, options):
    torch.manual_seed(0)
    layer, maps = (
        nn.Conv2d(128, 130, 3, padding=1, **options),
        torch.randn(shape[0], 128, *shape[1:]),
    )
    converted = convert_convolutions(layer)
    assert hasattr(converted, "filters") == (options.keys() <= {"bias"})
    assert type(layer) is nn.Conv2d
    torch.testing.assert_close(converted(maps), layer(maps), rtol=0, atol=1e-4)


@pytest.mark.parametrize("side", [3, 4, 7, 8])
def test_training_convolution_has_gradients_of_direct_convolution(side):
    torch.manual_seed(0)
    layer, maps = nn.Conv2d(64, 66, 3, padding=1), torch.randn(32, 64, side, side).requires_grad_()

    def compute_results():
        output = layer(maps)
        return output, *torch.autograd.grad(output.sin().sum(), [maps, *layer.parameters()])

    with use_training_convolutions(layer):
        actual = compute_results()
    assert type(layer) is nn.Conv2d
    expected = compute_results()
    assert not actual[0].equal(expected[0])
    torch.testing.assert_close(actual, expected, atol=5e-3, rtol=1e-4)
