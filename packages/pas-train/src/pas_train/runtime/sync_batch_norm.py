"""Batch norm over all processes.

torch's `SyncBatchNorm` needs a GPU, waits for the host at every step, and cannot be compiled.
"""

from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.modules.batchnorm import _BatchNorm


def convert_batch_norms(module: nn.Module) -> None:
    """Synchronise, in place, the layers of `module` that use the statistics of the batch."""
    for layer in module.modules():
        if type(layer) in (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d) and layer.training:
            layer.__class__ = _SyncBatchNorm


class _AllReduceSum(torch.autograd.Function):
    """The sum over all processes, whose gradient is also a sum."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        distributed.all_reduce(total := values.clone())
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        distributed.all_reduce(total := gradient.clone(memory_format=torch.contiguous_format))
        return total


class _SyncBatchNorm(_BatchNorm):
    def _check_input_dim(self, input: Tensor) -> None:
        pass

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        values = input.float().movedim(1, -1)
        axes = tuple(range(values.ndim - 1))
        local_count = values.new_full((1,), values[..., 0].numel())
        totals = _AllReduceSum.apply(torch.cat([values.sum(axes), local_count]))
        count = totals[-1].detach()
        mean = totals[:-1] / count
        centred = values - mean
        variance = _AllReduceSum.apply(centred.square().sum(axes)) / count
        self._update_statistics(mean.detach(), variance.detach() * count / (count - 1))
        scale = (variance + self.eps).rsqrt()
        output: Tensor = (
            torch.addcmul(self.bias, centred, self.weight * scale)
            if self.affine
            else centred * scale
        )
        return output.movedim(-1, 1).to(input.dtype)

    def _update_statistics(self, mean: Tensor, variance: Tensor) -> None:
        if self.running_mean is None or self.running_var is None:
            return
        assert self.num_batches_tracked is not None
        self.num_batches_tracked += 1
        weight: Any = 1 / self.num_batches_tracked if self.momentum is None else self.momentum
        self.running_mean.lerp_(mean, weight)
        self.running_var.lerp_(variance, weight)
