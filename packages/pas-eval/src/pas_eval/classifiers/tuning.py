"""Optimizes prototypes with Adam, for Finetune, TIM and transductive fine-tuning.

The loss is the references' cross-entropy, plus an optional term on the query predictions. For
cosine or Euclidean logits, its gradient for a prototype p is Σ aᵢ xᵢ − r p over the rows x, so a
step is two matrix products and needs no autograd.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pas_eval.classifiers.algebra import compute_dot_products, compute_softmax
from pas_eval.classifiers.classifier import Classifier
from pas_eval.classifiers.support import Support
from pas_eval.kernels.adam import apply_adam_step
from pas_eval.kernels.norms import compute_squared_norms
from pas_store.representation import Floats

type QueryLoss = tuple[Floats, Callable[[Floats], Floats]]
"""The queries, and a function from their probabilities p to ∂loss/∂p × the query count."""


@dataclass(frozen=True)
class PrototypeTuner(Classifier):
    """`temperature` multiplies the cosines or the distances."""

    steps: int = 50
    rate: float = 1e-4
    temperature: float = 10.0

    def tune_prototypes(
        self, support: Support, query_loss: QueryLoss | None = None, euclidean: bool = False
    ) -> Floats:
        """Return the prototypes after `steps` updates. The rows must have unit norm."""
        rows = support.gather_references()
        targets = support.build_one_hot()
        prototypes = support.compute_means()
        reference_count = rows.shape[1]
        if query_loss:
            queries = np.broadcast_to(query_loss[0], (len(rows), *query_loss[0].shape[1:]))
            rows = np.concatenate([rows, queries], 1)
        moments = np.zeros((2, *prototypes.shape), np.float32)
        squared_norms = compute_squared_norms(prototypes)
        linear_term = np.empty_like(prototypes)
        for step in range(1, self.steps + 1):
            dots = compute_dot_products(prototypes, rows)
            norms = np.sqrt(
                np.maximum(squared_norms + 1 - 2 * dots if euclidean else squared_norms, 1e-8)
            )
            scores: Any = -norms if euclidean else dots / norms
            score_gradients = compute_softmax(np.float32(self.temperature) * scores)
            score_gradients[..., :reference_count] -= targets
            score_gradients[..., :reference_count] *= 1 / reference_count
            if query_loss:
                probabilities = score_gradients[..., reference_count:].copy()
                query_gradients = query_loss[1](probabilities)
                query_gradients -= (probabilities * query_gradients).sum(1, keepdims=True)
                score_gradients[..., reference_count:] = (
                    probabilities * query_gradients * (1 / probabilities.shape[2])
                )
            score_gradients *= self.temperature / norms
            radial_term = (
                score_gradients.sum(2)
                if euclidean
                else np.vecdot(score_gradients, scores) / norms[..., 0]
            )
            np.matmul(score_gradients, rows, out=linear_term)
            squared_norms = apply_adam_step(
                prototypes, linear_term, radial_term[..., None], moments, step, self.rate
            )
        return prototypes
