"""The differentiable multi-class SVM of MetaOptNet (Lee et al., CVPR 2019).

Its dual, for the (classes, references) α and the one-hot y, is Crammer and Singer's with an
identity added to the references' inner products K:

    minimise ½ Σ_c α_cᵀ (K + I) α_c − y · α   with   α ≤ C y   and   Σ_c α_c = 0.

A primal-dual interior-point method solves it, with Mehrotra's corrector. The classes meet only in
the last constraint. So a Newton step inverts one (references, references) matrix for each class,
and their sum, where a general solver factors one that is `classes` times as wide.
"""

import torch
from torch import Tensor, nn

COST = 0.1

_MAX_STEPS = 14
_GAP_TOLERANCE = 1e-9
_FRACTION_TO_BOUNDARY = 0.995


class SvmHead(nn.Module):
    """Its one parameter scales the logits."""

    def __init__(self) -> None:
        super().__init__()
        self._solve = torch.compiler.disable(solve_dual)  # Here, as it imports the compiler.
        self.scale = nn.Parameter(torch.tensor(1.0))

    def forward(self, references: Tensor, queries: Tensor) -> Tensor:
        """From (episodes, ways, shots, width) and (episodes, queries, width), to their logits."""
        _, ways, shots, _ = references.shape
        rows = references.flatten(1, 2)
        targets = torch.eye(ways, device=rows.device).repeat_interleave(shots, 1)
        alpha: Tensor = self._solve(rows @ rows.mT, targets)
        return self.scale * (queries @ (alpha @ rows).mT)


def solve_dual(products: Tensor, targets: Tensor, cost: float = COST) -> Tensor:
    """α, (episodes, classes, references), through which gradients step the `products` K."""
    gram = products.double()
    with torch.no_grad():
        alpha, newton = _run_interior_point(gram, targets.double(), cost)
    # This adds 0. Its derivative is that of the optimality conditions, solved for the change in α.
    return (alpha - newton(alpha @ (gram - gram.detach()))).to(products.dtype)


class _NewtonSolver:
    """Solves (K + I + diag(barrier_c)) x_c + ν = rhs_c, for the x with Σ_c x_c = 0."""

    def __init__(self, hessian: Tensor, barrier: Tensor) -> None:
        self._class_inverses = torch.linalg.inv_ex(hessian[:, None] + barrier.diag_embed()).inverse
        self._schur_inverse = torch.linalg.inv_ex(self._class_inverses.sum(1, keepdim=True)).inverse

    def __call__(self, rhs: Tensor) -> Tensor:
        unconstrained = _multiply_batched(self._class_inverses, rhs)
        return unconstrained - _multiply_batched(
            self._class_inverses,
            _multiply_batched(self._schur_inverse, unconstrained.sum(1, keepdim=True)),
        )


def _multiply_batched(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices * vectors[..., None, :]).sum(-1)


def _run_interior_point(gram: Tensor, targets: Tensor, cost: float) -> tuple[Tensor, _NewtonSolver]:
    """α is C y less a positive `slack`, whose Lagrange multipliers are `dual`."""
    hessian = gram + torch.eye(gram.shape[1], dtype=gram.dtype, device=gram.device)
    # α is about as large as the inverse of the references' variance, if the cost allows.
    variance = hessian.diagonal(0, 1, 2).mean(1) - hessian.mean((1, 2))
    magnitude = (1 / variance).clamp(max=cost / 2)[:, None, None]
    slack = cost * targets - magnitude * (targets - 1 / len(targets))
    dual = torch.ones_like(slack)
    for _ in range(_MAX_STEPS):
        newton, gap = (
            _NewtonSolver(hessian, dual / slack),
            (slack * dual).mean((1, 2), keepdim=True),
        )
        is_active = gap > _GAP_TOLERANCE * magnitude
        if gram.is_cpu and not is_active.any():  # On a GPU this test would synchronise.
            break
        gradient = (cost * targets - slack) @ hessian - targets
        gradient -= (gradient + dual).mean(1, keepdim=True)  # Eliminates ν.
        d_slack, d_dual, step = _compute_direction(
            newton, gradient, slack, dual, torch.zeros_like(gap)
        )
        affine_gap = ((slack + step * d_slack) * (dual + step * d_dual)).mean((1, 2), keepdim=True)
        target = gap * (affine_gap / gap) ** 3 - d_slack * d_dual
        d_slack, d_dual, step = _compute_direction(newton, gradient, slack, dual, target)
        slack, dual = slack + is_active * step * d_slack, dual + is_active * step * d_dual
    return cost * targets - slack, newton


def _compute_direction(
    newton: _NewtonSolver, gradient: Tensor, slack: Tensor, dual: Tensor, target: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The direction to slack × dual = `target`, and the step at which both stay positive."""
    d_slack = newton(gradient + target / slack)
    d_dual = (target - dual * d_slack) / slack - dual
    max_ratio = torch.maximum(-d_slack / slack, -d_dual / dual).amax((1, 2), keepdim=True)
    return d_slack, d_dual, 1 / (max_ratio / _FRACTION_TO_BOUNDARY).clamp(min=1)
