"""Reads a teacher's outputs. The store has all of them, so no model file is needed."""

import numpy as np
import torch
from torch import Tensor

from pas_store.reader import Store, StoredRepresentation
from pas_store.representation import Guesses
from pas_store.taxonomy import UNKNOWN
from pas_train.embedding.storing import TargetStore
from pas_train.methods.method import Teacher
from pas_train.methods.pseudo_labels import filter_by_parent
from pas_train.models.head import compute_cosine_logits
from pas_train.sampling.training_set import TrainingLabels, TrainingSet


def load_teacher(target: TargetStore, name: str, data: TrainingSet) -> tuple[Teacher, str | None]:
    """The outputs of the representation `name` on every process, and its model's digest."""

    def read_logits() -> tuple[Tensor, str | None]:
        stored = Store(target.path)[name]
        head = {key: torch.from_numpy(array) for key, array in stored.head().items()}
        return compute_cosine_logits(_read_features(stored, data), **head), stored.model_digest

    broadcast = target.distributed.run_on_main_process
    logits, digest = broadcast(read_logits)
    return Teacher(
        logits, lambda: broadcast(lambda: _read_features(Store(target.path)[name], data))
    ), digest


def compute_guesses(
    logits: Tensor, labels: TrainingLabels, data: TrainingSet
) -> dict[str, Guesses]:
    """The top class of each row with no fine label, before and after filtering by parent."""
    rows = labels.coarse_rows
    filtered = filter_by_parent(logits[rows], labels.parents[rows], labels.class_parents)
    guesses = np.full((2, len(logits)), UNKNOWN, np.int32)
    guesses[:, rows] = labels.classes[torch.stack([logits[rows], filtered]).argmax(2).numpy()]
    before, after = map(data.split_column, guesses)
    return {
        split: Guesses(before[split], after[split])
        for split in data.splits
        if (after[split] != UNKNOWN).any()
    }


def _read_features(stored: StoredRepresentation, data: TrainingSet) -> Tensor:
    rows = data.join_splits({split: stored.embeddings(split) for split in data.splits})
    return torch.from_numpy(rows).to(torch.get_default_dtype())
