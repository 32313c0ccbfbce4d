"""Fits the weights of several models' held-out logits, and how often labels are wrong."""

from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

from pas_eval.curation.label_models import INITIAL_ERROR_RATE, compute_noisy_loss
from pas_store.representation import Floats
from pas_store.taxonomy import Labels

_ERROR_RATES = np.geomspace(0.002, 0.4, 24)
# An error gives a label with a probability proportional to its row count to this power.
_COUNT_EXPONENTS = (1, 0.75, 0.5, 0.25, 0)
_INITIAL_WEIGHT, _WEIGHT_PENALTY, _ROUND_COUNT = 0.5, 10, 2


@dataclass(frozen=True)
class LabelCalibration:
    """A log-linear combination of models, with the error model of `compute_noisy_loss`."""

    weights: Floats
    error_rate: float
    error_probabilities: NDArray[np.float64]

    @classmethod
    def fit(cls, logits: Floats, labels: Labels, label_counts: NDArray[Any]) -> Self:
        """Maximize the likelihood of `labels`, from held-out (rows, labels, models) `logits`.

        `label_counts` has each label's row count in the data that the rows are a sample of.
        """
        row_weights = label_counts[labels] / np.bincount(labels)[labels]
        row_weights = (row_weights / row_weights.mean()).astype(np.float32)
        powers = [label_counts.clip(1) ** float(exponent) for exponent in _COUNT_EXPONENTS]
        distributions = [values / values.sum() for values in powers]
        error_model = INITIAL_ERROR_RATE, distributions[0]
        weights = np.full(logits.shape[2], _INITIAL_WEIGHT)

        def compute_objective(values: NDArray[Any]) -> tuple[float, NDArray[Any]]:
            combined = _combine_logits(logits, values)
            losses, gradients = compute_noisy_loss(combined, labels, *error_model)
            gradient = np.tensordot(gradients * row_weights[:, None], logits, 2)
            offsets = values - _INITIAL_WEIGHT
            penalty = _WEIGHT_PENALTY / 2 * (offsets @ offsets)
            return row_weights @ losses + penalty, gradient + _WEIGHT_PENALTY * offsets

        def compute_log_likelihood(candidate: tuple[float, NDArray[Any]]) -> float:
            rate, distribution = candidate
            return float(row_weights @ np.log((1 - rate) * fits + rate * distribution[labels]))

        # The last model is the log-frequency of the labels, which may cancel the others' prior.
        bounds = [(0, None)] * (len(weights) - 1) + [(None, None)]
        for _ in range(_ROUND_COUNT):
            weights = minimize(compute_objective, weights, jac=True, bounds=bounds, tol=1e-5).x
            fits = softmax(_combine_logits(logits, weights), 1)[np.arange(len(labels)), labels]
            error_model = max(product(_ERROR_RATES, distributions), key=compute_log_likelihood)
        return cls(weights.astype(np.float32), *error_model)

    def score_labels(
        self, logits: Floats, labels: Labels, is_compatible: NDArray[np.bool_]
    ) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
        """Return the log-odds that each of `labels` is wrong, and the most likely other label.

        `is_compatible` is (rows, labels): whether a row's label is correct if that one is.
        """
        combined = _combine_logits(logits, self.weights)
        others = np.where(is_compatible, -np.inf, combined)
        log_odds = logsumexp(others, 1) - logsumexp(np.where(is_compatible, combined, -np.inf), 1)
        error_probabilities = self.error_rate * self.error_probabilities[labels]
        return log_odds + np.log(error_probabilities / (1 - self.error_rate)), others.argmax(1)


def _combine_logits(logits: Floats, weights: NDArray[Any]) -> Floats:
    combined: Floats = np.tensordot(logits, weights.astype(np.float32), 1)
    return combined
