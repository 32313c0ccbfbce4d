"""Scores a model on the validation classes while it trains."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch.nn.functional import normalize, one_hot

from pas_store.layout import VALIDATION, Rows
from pas_store.utils.errors import PasError
from pas_train.embedding.inference import Inference
from pas_train.pipeline.inputs import TrainingInputs
from pas_train.sampling.samplers import create_generator

_SHOT_COUNT, _RUN_COUNT = 5, 100


@dataclass(frozen=True)
class ValidationSet:
    """The input rows and the labels of the validation classes: references, then queries."""

    rows: list[Rows]
    labels: list[Rows]
    """Indices among the validation classes."""

    @classmethod
    def from_inputs(cls, inputs: TrainingInputs) -> Self:
        """Raises `PasError` unless at least two validation classes have references and queries."""
        splits = {name: inputs.layout.splits.get(name) for name in ("reference", "query")}
        labels = [np.empty(0, np.int32) if s is None else s.fine for s in splits.values()]
        classes = np.intersect1d(inputs.layout.class_sets.get(VALIDATION, []), labels[0])
        if len(classes := np.intersect1d(classes, labels[1])) < 2:
            raise PasError(
                f"--validate-every needs at least 2 validation classes, and the data has "
                f"{len(classes)}. Set some aside with --validation-fraction."
            )
        masks = [np.isin(column, classes) for column in labels]
        return cls(
            [inputs.rows[name][mask] for name, mask in zip(splits, masks, strict=True)],
            [np.searchsorted(classes, x[mask]) for x, mask in zip(labels, masks, strict=True)],
        )

    def compute_accuracy(self, inference: Inference) -> float:
        """Per-class accuracy in percent, of all-way 5-shot prototypes. The draws never change."""
        references, queries = (
            normalize(torch.from_numpy(inference.compute_features(rows))) for rows in self.rows
        )
        reference_labels, query_labels = (torch.from_numpy(x).long() for x in self.labels)
        is_member, generator = one_hot(reference_labels).T, create_generator(0)
        correct_counts = torch.zeros(len(queries))
        for _ in range(_RUN_COUNT):
            keys = is_member * (1 + torch.rand(len(references), generator=generator))
            keys, indices = keys.topk(min(_SHOT_COUNT, len(references)))
            prototypes = normalize((references[indices] * (keys > 0)[..., None]).sum(1))
            correct_counts += (queries @ prototypes.T).argmax(1) == query_labels
        accuracies = query_labels.bincount(correct_counts) / query_labels.bincount()
        return 100 * float(accuracies.mean()) / _RUN_COUNT
