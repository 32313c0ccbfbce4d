"""Baseline: cross-entropy on the base classes. It is also the teacher of PAS."""

from torch import Tensor

from pas_train.methods.method import Batch, Method


class Baseline(Method):
    """Mean cross-entropy of the fine labels."""

    def forward(self, base: Batch) -> Tensor:
        return self.compute_fine_loss(self.head(base.features), base)
