"""Repr-Multi: one head for the base classes and another for the parents, trained together."""

from torch import Tensor

from pas_train.config.recipe import Recipe
from pas_train.methods.method import Batch, Method, MethodContext, concatenate_features
from pas_train.methods.repr_coarse import ReprCoarse
from pas_train.methods.self_training import CoarseWeightSettings
from pas_train.sampling.samplers import BatchSampler
from pas_train.sampling.training_set import TrainingLabels


class ReprMulti(Method):
    """Equation 10, with `coarse_weight` as C: the Baseline's loss plus Repr-Coarse's."""

    supervision = "coarse"
    Settings = CoarseWeightSettings

    @classmethod
    def build_samplers(cls, labels: TrainingLabels, recipe: Recipe) -> list[BatchSampler]:
        return ReprCoarse.build_samplers(labels, recipe)

    def __init__(self, context: MethodContext) -> None:
        super().__init__(context)
        self.by_parent = ReprCoarse(context)

    def forward(self, base: Batch, *coarse: Batch) -> Tensor:
        features = concatenate_features([base, *coarse])
        parent_loss = self.by_parent.compute_parent_loss(features, [base, *coarse])
        base_logits = self.head(features[: len(base.features)])
        weight: float = self.settings.coarse_weight
        return self.compute_fine_loss(base_logits, base) + weight * parent_loss
