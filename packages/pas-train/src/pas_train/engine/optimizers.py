"""The registry of optimizers, by the name that a recipe's `optimiser` has."""

from collections.abc import Callable
from statistics import median
from typing import Any

from torch import nn
from torch.optim import SGD, AdamW, Optimizer

from pas_train.config.recipe import OptimizerName, Recipe
from pas_train.engine.muon import Muon

type ParameterGroups = list[dict[str, Any]]
"""The backbone's and the head's. A group's `rate_factor` multiplies the scheduled learning rate."""


def _build_sgd(groups: ParameterGroups, recipe: Recipe) -> Optimizer:
    momentum, nesterov = recipe.momentum, bool(recipe.episodic and recipe.momentum)
    decay = recipe.weight_decay
    return SGD(groups, momentum=momentum, nesterov=nesterov, weight_decay=decay, fused=True)


def _build_adamw(groups: ParameterGroups, recipe: Recipe) -> Optimizer:
    betas = recipe.momentum, 0.999
    return AdamW(groups, betas=betas, weight_decay=recipe.weight_decay, fused=True)


def _build_muon(groups: ParameterGroups, recipe: Recipe) -> Optimizer:
    backbone, head = groups
    filters = {
        "params": [p for p in backbone["params"] if p.ndim == 4],
        "rate_factor": backbone["rate_factor"] * recipe.filter_rate,
        "momentum": 0,
        "weight_decay": 0,
    }
    others = backbone | {"params": [p for p in backbone["params"] if p.ndim != 4]}
    decay = recipe.weight_decay
    return Muon([others, head, filters], momentum=recipe.momentum, weight_decay=decay, fused=True)


OPTIMIZERS: dict[OptimizerName, Callable[[ParameterGroups, Recipe], Optimizer]] = {
    "sgd": _build_sgd,
    "adamw": _build_adamw,
    "muon": _build_muon,
}


def build_optimizer(backbone: nn.Module, head: nn.Module, recipe: Recipe) -> Optimizer:
    """The recipe's optimizer over the parameters of both modules."""
    backbone_rate = recipe.backbone_rate
    if recipe.relative_rate:
        # AdamW's steps are absolute, and pretrained networks' weights differ in scale by 16 times.
        matrices = [p.detach() for p in backbone.parameters() if p.ndim > 1]
        backbone_rate *= median(float(p.square().mean().sqrt()) for p in matrices)
    groups: ParameterGroups = [
        {"params": list(module.parameters()), "rate_factor": factor}
        for module, factor in ((backbone, backbone_rate), (head, 1.0))
    ]
    return OPTIMIZERS[recipe.optimiser](groups, recipe)
