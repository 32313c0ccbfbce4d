"""Multinomial logistic regression (Tian et al. 2020): Σ cross-entropy + λ ‖W‖² / 2.

The intercept is not penalized, so centring the references changes no prediction, and makes the
problem well conditioned. The weights use Nesterov's method, with a step size from a bound on the
curvature. Each step updates the intercept so that the predicted class frequencies match the
references'.

The bound is reached only where every reference is split between the same two classes, so it is far
too high for many classes. A large problem therefore starts from the curvature at W = 0, and raises
it whenever a step measures a higher one.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pas_eval.classifiers.algebra import compute_dot_products, compute_safe_log, compute_softmax
from pas_eval.classifiers.classifier import Classifier
from pas_eval.classifiers.fitted import LinearClassifier
from pas_eval.classifiers.support import Support
from pas_eval.kernels.norms import compute_squared_norms, normalize_rows
from pas_eval.kernels.sampling import Ints
from pas_store.representation import Floats

_MAX_STEPS = 5000
_TOLERANCE = 1e-4
_SCORES_PER_BLOCK = 1 << 22
"""A problem with more (class, reference) pairs is large, and is processed in blocks."""
_MIN_REFERENCES_PER_BLOCK = 256
_CURVATURE_MARGIN = 1.5


@dataclass(frozen=True)
class Logistic(Classifier):
    """`penalty` is λ, which is 1 / scikit-learn's C."""

    name = "logistic"

    penalty: float = 1.0

    def fit(self, support: Support) -> LinearClassifier:
        rows, labels = support.gather_references(), support.get_labels()
        sizes = support.count_references()
        centre = rows.mean(1, keepdims=True)
        rows -= centre
        eigenvalue = _estimate_largest_eigenvalue(rows)
        curvature = max_curvature = self.penalty + eigenvalue / 2
        if is_large := support.class_count * len(labels) > _SCORES_PER_BLOCK:
            max_probability = _CURVATURE_MARGIN * sizes.max() / len(labels)
            curvature = np.minimum(self.penalty + eigenvalue * max_probability, max_curvature)
        bias: Any = compute_safe_log(sizes)
        weights: Any = np.zeros((len(rows), support.class_count, rows.shape[2]), np.float32)
        lookahead: Any = weights
        class_sums = (support.compute_means() - centre) * sizes
        threshold = _TOLERANCE**2 * compute_squared_norms(class_sums).sum(1)
        last_step = None
        for _ in range(_MAX_STEPS):
            gradient, predicted_sizes = _compute_gradient(lookahead, bias, rows, labels)
            gradient += self.penalty * lookahead
            log_ratio = compute_safe_log(predicted_sizes / sizes)
            has_small_gradient = (compute_squared_norms(gradient).sum(1) <= threshold + 1e-12).all()
            if last_step and not has_small_gradient and (curvature < max_curvature).any():
                measured = _compute_norms(gradient - last_step[1]) / (
                    _compute_norms(lookahead - last_step[0]) + 1e-30
                )
                if (measured > curvature).any():  # Undo the step, and restart the momentum.
                    raised = np.maximum(_CURVATURE_MARGIN * measured, curvature)
                    curvature = np.minimum(raised, max_curvature)
                    lookahead, gradient, bias, log_ratio = last_step
                    weights = lookahead
            last_step = (lookahead, gradient, bias, log_ratio) if is_large else None
            previous, weights, bias = weights, lookahead - gradient / curvature, bias - log_ratio
            if has_small_gradient and abs(log_ratio).max() < 1e-5:
                break
            root = np.sqrt(curvature / self.penalty)
            lookahead = weights + (root - 1) / (root + 1) * (weights - previous)
        return LinearClassifier(weights, bias - weights @ centre.mT)


def _compute_gradient(
    weights: Floats, bias: Floats, rows: Floats, labels: Ints
) -> tuple[Floats, Floats]:
    """Return the cross-entropy's gradient for `weights`, and each class's summed probability."""
    block_size = max(_SCORES_PER_BLOCK // weights.shape[1], _MIN_REFERENCES_PER_BLOCK)
    gradient, predicted_sizes = np.zeros_like(weights), np.zeros(bias.shape)
    for start in range(0, len(labels), block_size):
        block = slice(start, start + block_size)
        scores = compute_dot_products(weights, rows[:, block])
        scores += bias
        errors = compute_softmax(scores)
        predicted_sizes += errors.sum(2, keepdims=True)
        errors[:, labels[block], np.arange(errors.shape[2])] -= 1
        gradient += errors @ rows[:, block]
    return gradient, predicted_sizes.astype(np.float32)


def _compute_norms(weights: Floats) -> Floats:
    """Return the Frobenius norms of (episodes, classes, width) `weights`, as (episodes, 1, 1)."""
    norms: Floats = np.sqrt(compute_squared_norms(weights).sum(1, keepdims=True))
    return norms


def _estimate_largest_eigenvalue(rows: Floats) -> Floats:
    """Return that of Xᵀ X as (episodes, 1, 1), times 1.2: power iteration underestimates it."""
    direction = np.random.default_rng(0).standard_normal((1, 1, rows.shape[2]), np.float32)
    for _ in range(8):
        direction = normalize_rows(direction) @ rows.mT @ rows
    eigenvalue: Floats = np.float32(1.2) * np.sqrt(compute_squared_norms(direction))
    return eigenvalue
