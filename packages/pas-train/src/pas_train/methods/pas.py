"""Parent-Aware Self-training (Phoo and Hariharan, ICCV 2021).

The teacher assigns each coarsely labelled image to the base children of its parent. Those labels
are wrong, since the image is of a novel class, but they group the images much as their true
classes would. A new student trains on them and on the base classes together.
"""

from torch import Tensor

from pas_train.methods.method import Batch
from pas_train.methods.pseudo_labels import filter_by_parent
from pas_train.methods.self_training import SelfTraining


class PAS(SelfTraining):
    """The targets are the teacher's predictions, filtered by each image's parent."""

    supervision = "coarse"

    def compute_targets(self, coarse: Batch) -> Tensor:
        return filter_by_parent(coarse.teacher_logits, coarse.parent_labels, self.class_parents)
