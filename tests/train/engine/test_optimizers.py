from dataclasses import replace

import pytest
import torch
from torch import nn

from pas_store import PasError
from pas_train import RECIPES
from pas_train.engine.muon import orthogonalize_matrices
from pas_train.engine.optimizers import build_optimizer
from synthetic_images import TINY_RECIPE


def compute_expected_update(matrix):
    """The iteration's polynomial, applied to the singular values themselves."""
    left, values, right = torch.linalg.svd(matrix.double(), full_matrices=False)
    values = values / values.norm()
    for _ in range(3):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    return (left * values @ right).float()


def test_orthogonalization_matches_singular_value_decomposition():
    torch.manual_seed(0)
    shapes = [(32, 27), (16, 144), (27, 64), (16, 16), (1, 9)]
    matrices = [1e-3 * torch.randn(shape) * torch.rand(shape[1]) ** 4 for shape in shapes]
    for matrix, actual in zip(matrices, orthogonalize_matrices(matrices), strict=True):
        torch.testing.assert_close(actual, compute_expected_update(matrix), atol=1e-3, rtol=0)
    assert not orthogonalize_matrices([torch.zeros(4, 9)])[0].any()


@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
def test_filters_take_nesterov_steps_at_fixed_norm_and_the_rest_take_sgd(layout):
    torch.manual_seed(0)
    layer, head = nn.Conv2d(3, 4, 3).to(memory_format=layout), nn.Linear(2, 2)
    recipe = replace(TINY_RECIPE, optimiser="muon", momentum=0, weight_decay=0, filter_rate=2)
    optimizer, velocity = build_optimizer(layer, head, recipe), 0
    for group in optimizer.param_groups:
        group["lr"] = 0.1 * group["rate_factor"]
    for _ in range(2):
        weight, bias = layer.weight.detach().clone(), layer.bias.detach().clone()
        layer(torch.randn(5, 3, 6, 6)).square().mean().backward()
        gradient, bias_gradient = layer.weight.grad.flatten(1).clone(), layer.bias.grad.clone()
        optimizer.step()
        optimizer.zero_grad()
        velocity = 0.6 * velocity + gradient
        update = compute_expected_update(gradient + 0.6 * velocity).view(4, 3, 3, 3)
        expected = 2 * weight / weight.norm() - 0.2 * update
        torch.testing.assert_close(layer.weight.detach(), expected, atol=1e-4, rtol=0)
        torch.testing.assert_close(layer.bias.detach(), bias - 0.1 * bias_gradient)


def test_relative_rate_follows_the_scale_of_the_backbone():
    backbone = nn.Sequential(*(nn.Linear(2, 2) for _ in range(3)))
    for layer, value in zip(backbone, (0.01, -0.25, 9), strict=True):
        nn.init.constant_(layer.weight, value)
    groups = build_optimizer(backbone, nn.Linear(2, 2), RECIPES["finetune"]).param_groups
    assert [group["rate_factor"] for group in groups] == pytest.approx([0.2 * 0.25, 1])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "muon rescales the filters"),
        ({"optimiser": "sgd"}, "image_scales must"),
        ({"optimiser": "sgd", "image_scales": [1]}, "view_scales must"),
    ],
)
def test_accurate_recipe_is_rejected_for_pretrained_backbone(settings, message, fit):
    with pytest.raises(PasError, match=message):
        fit(recipe="accurate", backbone="timm/resnet18.a1_in1k", set=settings)
