"""The cosine classifier (Gidaris and Komodakis 2018) through which representations are trained."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize


class CosineHead(nn.Module):
    """A weight vector for each class and one learned scale, with no bias."""

    def __init__(self, class_count: int, width: int, std: float, scale: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(std * torch.randn(class_count, width))
        self.scale = nn.Parameter(torch.tensor(float(scale)))

    def forward(self, features: Tensor) -> Tensor:
        return compute_cosine_logits(features, self.weight, self.scale)


def compute_cosine_logits(features: Tensor, weight: Tensor, scale: Tensor) -> Tensor:
    """(rows, classes) logits from (rows, width) `features` and a (classes, width) `weight`."""
    return scale * normalize(features) @ normalize(weight).T
