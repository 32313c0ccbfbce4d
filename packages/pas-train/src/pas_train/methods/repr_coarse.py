"""Repr-Coarse: classify the base and the coarse images by parent, and ignore the fine labels."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from pas_store.taxonomy import UNKNOWN
from pas_train.config.recipe import Recipe
from pas_train.methods.method import (
    Batch,
    Method,
    MethodContext,
    build_coarse_sampler,
    build_fine_sampler,
    concatenate_features,
)
from pas_train.sampling.samplers import BatchSampler
from pas_train.sampling.training_set import TrainingLabels, renumber_labels


class ReprCoarse(Method):
    """Mean cross-entropy of the coarse labels, over all the images of the batch that have one."""

    supervision = "coarse"

    @classmethod
    def build_samplers(cls, labels: TrainingLabels, recipe: Recipe) -> list[BatchSampler]:
        """The images that have no label at all are left out."""
        rows = labels.coarse_rows[labels.parents[labels.coarse_rows] != UNKNOWN]
        coarse_samplers = [build_coarse_sampler(rows, recipe)] if len(rows) else []
        return [build_fine_sampler(labels, recipe), *coarse_samplers]

    def build_head(self, context: MethodContext) -> nn.Module:
        self.classes, indices = renumber_labels(context.labels.parents)
        self.parent_indices = nn.Buffer(indices, persistent=False)
        return context.create_cosine_head(len(self.classes))

    def forward(self, *batches: Batch) -> Tensor:
        return self.compute_parent_loss(concatenate_features(batches), batches)

    def compute_parent_loss(self, features: Tensor, batches: Sequence[Batch]) -> Tensor:
        """The loss, from the concatenated `features` of the `batches`."""
        targets = self.parent_indices[torch.cat([batch.row_indices for batch in batches])]
        logits = self.head(features)
        total = cross_entropy(
            logits,
            targets,
            ignore_index=UNKNOWN,
            reduction="sum",
            label_smoothing=self.label_smoothing,
        )
        return total / (targets != UNKNOWN).sum().clamp(min=1)
