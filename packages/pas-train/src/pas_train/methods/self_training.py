"""Self-training: a student learns the teacher's predictions on the coarse images, unfiltered."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor
from torch.nn.functional import kl_div

from pas_store.utils.errors import check_number
from pas_train.methods.method import Batch, Method, Supervision


@dataclass(frozen=True)
class CoarseWeightSettings:
    """The weight of the loss term that uses the coarse images or labels."""

    coarse_weight: float = 1.0

    def __post_init__(self) -> None:
        check_number("coarse_weight", self.coarse_weight, 0)


class SelfTraining(Method):
    """Equation 5: mean cross-entropy on base images plus mean KL(target ‖ student) on coarse."""

    supervision: ClassVar[Supervision] = "unlabelled"
    teacher_method = "baseline"
    Settings = CoarseWeightSettings

    def compute_targets(self, coarse: Batch) -> Tensor:
        """(rows, classes) probabilities."""
        return coarse.teacher_logits.softmax(1)

    def forward(self, base: Batch, coarse: Batch) -> Tensor:
        base_logits, coarse_logits = self.compute_logits(base, coarse)
        targets = self.compute_targets(coarse)
        divergence = kl_div(coarse_logits.log_softmax(1), targets, reduction="batchmean")
        weight: float = self.settings.coarse_weight
        return self.compute_fine_loss(base_logits, base) + weight * divergence
