"""Converts a query's top scores to the probability that each of those classes is correct.

The probabilities are a softmax of the scores (Guo et al. 2017). Only the top scores are known, so
one extra outcome represents all other classes: it has the lowest top score, and its own weight. The
sharpness and that weight are fitted to held-out references.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pas_store.representation import Floats

MIN_HELD_OUT = 10
_DEFAULT_SHARPNESS = 10.0  # The initial scale of a cosine head.


@dataclass(frozen=True)
class ConfidenceModel:
    """A calibrated softmax, fitted to `held_out_count` references (0 if there were too few)."""

    sharpness: float
    other_weight: float
    held_out_count: int = 0

    @classmethod
    def create_default(cls, class_count: int, top_count: int) -> Self:
        """Create an uncalibrated model."""
        return cls(_DEFAULT_SHARPNESS, (class_count - top_count) / 2)

    @classmethod
    def fit(
        cls,
        scores: Floats,
        is_correct: NDArray[np.bool_],
        row_weights: NDArray[np.float64],
        class_count: int,
    ) -> "ConfidenceModel":
        """Fit to held-out references' (rows, top count) `scores` and the mask of true classes."""
        from scipy.optimize import minimize

        row_count, top_count = scores.shape
        outcomes = np.column_stack([is_correct, ~is_correct.any(1)]).astype(np.float64)
        # Add one uniform pseudo-row (Platt 1999), so separable references do not give probability
        # 1.
        prior = np.append(np.ones(top_count), class_count > top_count)
        targets = (row_count * outcomes + prior / prior.sum()) / (row_count + 1)
        targets *= row_weights[:, None] / row_weights.mean()
        score_scale = 1 / max(float(np.mean(scores[:, 0] - scores[:, -1], dtype=np.float64)), 1e-6)

        def build_model(log_parameters: NDArray[np.float64]) -> "ConfidenceModel":
            sharpness, other_weight = np.exp(log_parameters)
            return cls(
                float(score_scale * sharpness),
                float(other_weight) * (class_count > top_count),
                row_count,
            )

        def compute_loss(log_parameters: NDArray[np.float64]) -> float:
            probabilities = build_model(log_parameters).compute_probabilities(scores)
            return float(-(targets * np.log(probabilities + 1e-300)).sum() / row_count)

        return build_model(minimize(compute_loss, np.ones(2), bounds=[(-12, 12)] * 2).x)

    def compute_probabilities(self, scores: Floats) -> NDArray[np.float64]:
        """Return (queries, top count + 1) probabilities: the top classes, then all others."""
        weights = np.empty((len(scores), scores.shape[1] + 1))
        margins = (scores - scores[:, :1]).astype(np.float64)
        np.exp(self.sharpness * margins, out=weights[:, :-1])
        weights[:, -1] = self.other_weight * weights[:, -2]
        weights /= weights.sum(1, keepdims=True)
        return weights
