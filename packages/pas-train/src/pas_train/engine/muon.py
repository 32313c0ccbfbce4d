"""Muon (Jordan et al. 2024) for convolution filters, with SGD for the other parameters.

torch's Muon rejects filters. timm's orthogonalizes in bfloat16, which most CPUs emulate, and
multiplies by the wide filter matrix twice in every iteration. Here that is done twice in total.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD

_MOMENTUM, _ITERATION_COUNT = 0.6, 3
_COEFFICIENTS = 3.4445, -4.7750, 2.0315
"""Of x, x³ and x⁵ in the polynomial that each iteration applies to the singular values."""


class Muon(SGD):
    """The last parameter group has the filters. Rescaling them replaces their weight decay."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        if filters := [p for p in self.param_groups[-1]["params"] if p.grad is not None]:
            self._precondition_gradients(filters)
        return super().step(closure)

    def _precondition_gradients(self, filters: list[Tensor]) -> None:
        gradients = [p.grad for p in filters if p.grad is not None]
        for p in (p for p in filters if "velocity" not in self.state[p]):
            self.state[p]["velocity"] = torch.zeros_like(p)
        velocities = [self.state[p]["velocity"] for p in filters]
        torch._foreach_mul_(velocities, _MOMENTUM)
        torch._foreach_add_(velocities, gradients)
        torch._foreach_add_(gradients, velocities, alpha=_MOMENTUM)
        maps = [gradient.permute(0, 2, 3, 1) for gradient in gradients]  # Channels-last: no copy.
        updates = orthogonalize_matrices([x.flatten(1) for x in maps])
        torch._foreach_copy_(maps, [u.reshape(x.shape) for u, x in zip(updates, maps, strict=True)])
        norms = torch._foreach_norm(filters)
        torch._foreach_clamp_min_(norms, 1e-12)
        torch._foreach_div_(norms, [len(p) ** 0.5 for p in filters])
        torch._foreach_div_(filters, norms)


def orthogonalize_matrices(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Move each matrix's singular values towards 1, by Newton–Schulz iterations on its Gram matrix.

    Matrices with the same shorter side are iterated as one batch.
    """
    wide = [x if len(x) <= x.shape[1] else x.T for x in matrices]
    indices_by_size = defaultdict[int, list[int]](list)
    for index, matrix in enumerate(wide):
        indices_by_size[len(matrix)].append(index)
    for indices in indices_by_size.values():
        transforms = _compute_transforms(torch.stack([wide[i] @ wide[i].T for i in indices]))
        for index, transform in zip(indices, transforms, strict=True):
            wide[index] = transform @ wide[index]
    return [y if len(x) <= x.shape[1] else y.T for x, y in zip(matrices, wide, strict=True)]


def _compute_transforms(grams: Tensor) -> Tensor:
    """For each X Xᵀ in `grams`, the matrix Q for which Q X is the result of the iterations."""
    linear, cubic, quintic = _COEFFICIENTS
    squared_norms = grams.diagonal(0, 1, 2).sum(1)[:, None, None] + 1e-14
    grams, transforms = grams / squared_norms, None
    for iteration in range(_ITERATION_COUNT):
        factors = torch.baddbmm(grams, grams, grams, beta=cubic, alpha=quintic)
        factors.diagonal(0, 1, 2).add_(linear)
        transforms = factors * squared_norms.rsqrt() if transforms is None else factors @ transforms
        if iteration + 1 < _ITERATION_COUNT:
            grams = factors @ grams @ factors
    assert transforms is not None
    return transforms
