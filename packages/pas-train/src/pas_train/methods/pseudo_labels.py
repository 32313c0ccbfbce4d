"""Filtering a teacher's predictions by parent: equations 6 and 7 of the paper."""

import torch
from torch import Tensor

from pas_store.taxonomy import UNKNOWN


def filter_by_parent(logits: Tensor, parents: Tensor, class_parents: Tensor) -> Tensor:
    """Probabilities over only the classes below each row's parent.

    A row with no known parent, or whose parent has no base child, keeps all classes. Masking the
    logits equals zeroing and renormalizing the probabilities, but cannot underflow to 0 / 0.

    Args:
        logits: (rows, classes).
        parents: (rows,) coarse labels, or -1: a `Batch`'s `parent_labels`.
        class_parents: (classes, depth) ancestors of each class: a `Method`'s `class_parents`.

    Returns:
        (rows, classes) probabilities.
    """
    is_child = torch.zeros_like(logits, dtype=torch.bool)
    for ancestors in class_parents.unbind(1):
        is_child |= parents[:, None] == ancestors
    is_child &= parents[:, None] != UNKNOWN
    return logits.masked_fill(~is_child & is_child.any(1, keepdim=True), -torch.inf).softmax(1)
