"""The classifiers whose held-out logits the audit combines. Labels are 0 to `label_count` - 1."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import softmax

from pas_eval.classifiers.clustering import assign_to_centres
from pas_eval.kernels.norms import normalize_rows
from pas_store.representation import Floats
from pas_store.taxonomy import Labels

INITIAL_ERROR_RATE = 0.05
_L2_PENALTY, _BIAS_FEATURE, _LOGISTIC_ITERATIONS = 0.3, 0.3, 15
_CONCENTRATION, _KMEANS_ITERATIONS = 15, 5


def compute_noisy_loss(
    logits: Floats, labels: Labels, error_rate: float, error_probabilities: NDArray[Any]
) -> tuple[Floats, Floats]:
    """Return each row's negative log-likelihood, and its gradient with respect to `logits`.

    With probability `error_rate`, a label is drawn from `error_probabilities` whatever the image.
    That bounds the loss, so a wrong label has little influence on a fit.
    """
    gradients, index = softmax(logits, 1), (np.arange(len(labels)), labels)
    correct = (1 - error_rate) * gradients[index]
    likelihoods = correct + error_rate * error_probabilities[labels]
    gradients[index] -= 1
    gradients *= (correct / likelihoods)[:, None]
    return -np.log(likelihoods), gradients


@dataclass(frozen=True)
class LogisticModel:
    """Multinomial logistic regression under `compute_noisy_loss`, on centred, unit-length rows."""

    weights: Floats
    """(width + 1, labels). The last row is the bias."""

    @classmethod
    def fit(cls, rows: Floats, labels: Labels, label_count: int) -> Self:
        """Fit by a fixed number of L-BFGS iterations."""
        features = _append_bias_feature(rows)
        frequencies = np.bincount(labels, minlength=label_count) / len(labels)

        def compute_objective(values: NDArray[Any]) -> tuple[float, NDArray[Any]]:
            weights = values.reshape(-1, label_count).astype(np.float32)
            losses, gradients = compute_noisy_loss(
                features @ weights, labels, INITIAL_ERROR_RATE, frequencies
            )
            objective = losses.sum() + _L2_PENALTY / 2 * (values @ values)
            return objective, (features.T @ gradients).ravel() + _L2_PENALTY * values

        initial = np.zeros(features.shape[1] * label_count)
        options = {"maxiter": _LOGISTIC_ITERATIONS}
        result = minimize(compute_objective, initial, jac=True, method="L-BFGS-B", options=options)
        return cls(result.x.reshape(-1, label_count).astype(np.float32))

    def compute_logits(self, rows: Floats) -> Floats:
        """Return the (rows, labels) logits."""
        return _append_bias_feature(rows) @ self.weights


@dataclass(frozen=True)
class MixtureModel:
    """A von Mises-Fisher mixture for each label, on whitened, unit-length rows."""

    centres: Floats
    sizes: Floats
    """The row count of each component."""
    offsets: NDArray[np.intp]
    """The index of each label's first component."""

    @classmethod
    def fit(cls, rows: Floats, labels: Labels, label_count: int) -> Self:
        """Cluster each label's shuffled `rows`. A label without rows gets a zero centre."""
        order = np.argsort(labels, kind="stable")
        components = [
            _cluster_rows(rows[indices])
            for indices in np.split(order, np.searchsorted(labels[order], range(1, label_count)))
        ]
        centres, sizes = map(np.concatenate, zip(*components, strict=True))
        return cls(centres, sizes, np.cumsum([0, *(len(s) for _, s in components[:-1])]))

    def compute_logits(self, rows: Floats) -> Floats:
        """Return the (rows, labels) joint log-densities, up to a constant."""
        densities = np.exp(_CONCENTRATION * (rows @ self.centres.T)) * self.sizes
        logits: Floats = np.log(np.add.reduceat(densities, self.offsets, 1))
        return logits


def _append_bias_feature(rows: Floats) -> Floats:
    return np.pad(rows, ((0, 0), (0, 1)), constant_values=_BIAS_FEATURE)


def _cluster_rows(rows: Floats) -> tuple[Floats, Floats]:
    """Return the unit-length centres and the sizes of a spherical k-means of `rows`."""
    if not len(rows):
        return np.zeros((1, rows.shape[1]), np.float32), np.ones(1, np.float32)
    centres = rows[: math.isqrt(len(rows))]
    for _ in range(_KMEANS_ITERATIONS):
        members = assign_to_centres(rows, centres)
        centres = normalize_rows(members @ rows)
    return centres, members.sum(1)
