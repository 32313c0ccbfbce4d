"""The dual of MetaOptNet's multi-class SVM, by coordinate descent (Keerthi et al. 2008).

    minimise ½ Σ_c α_cᵀ (K + I) α_c − y · α   with   α ≤ C y   and   Σ_c α_c = 0.

With the others fixed, one reference's α is a projection on its constraints. That needs only the
Gram matrix K, and no (classes × references)² matrix, so it scales to any number of classes.
"""

import numpy as np

from pas_eval.kernels.jit import compile_kernel
from pas_eval.kernels.sampling import Ints
from pas_store.representation import Floats

_TOLERANCE = 1e-5
"""The convergence tolerance on the gradient, in units of the margin."""
_MAX_SWEEPS = 100_000


@compile_kernel
def solve_dual(gram: Floats, labels: Ints, class_count: int, cost: float) -> Floats:
    """Return α, (episodes, classes, references), for (episodes, references, references) `gram`."""
    reference_count = len(labels)
    solutions = np.empty((len(gram), class_count, reference_count), np.float32)
    targets = np.empty(class_count)
    for e in range(len(gram)):
        alpha = np.zeros((class_count, reference_count))
        gradient = np.zeros((class_count, reference_count))
        order, state = np.arange(reference_count), 1
        for i in range(reference_count):
            gradient[labels[i], i] = -1
        for _ in range(_MAX_SWEEPS):
            max_change = 0.0
            for position in range(reference_count):
                # Shuffle: in a fixed order, a component common to all features slows convergence.
                state = state * 48271 % 2147483647
                swap_position = position + state % (reference_count - position)
                order[position], order[swap_position] = order[swap_position], order[position]
                i = order[position]
                row, curvature = gram[e, i], gram[e, i, i] + 1.0
                for c in range(class_count):
                    targets[c] = alpha[c, i] - gradient[c, i] / curvature
                targets[labels[i]] -= cost
                threshold = _compute_threshold(targets, cost)
                for c in range(class_count):
                    value = min(targets[c] - threshold, 0.0) + cost * (c == labels[i])
                    change = value - alpha[c, i]
                    if change != 0:
                        alpha[c, i], max_change = value, max(max_change, abs(change) * curvature)
                        class_gradient = gradient[c]
                        class_gradient[i] += change
                        for j in range(reference_count):
                            class_gradient[j] += change * row[j]
            if max_change < _TOLERANCE:
                break
        solutions[e] = alpha
    return solutions


@compile_kernel
def _compute_threshold(values: np.ndarray, total: float) -> float:
    """Return t such that Σ max(t − values, 0) = `total` (Michelot 1986)."""
    threshold, previous_count = np.inf, len(values) + 1
    for _ in range(len(values)):
        partial_sum, below_count = total, 0
        for value in values:
            if value < threshold:
                partial_sum, below_count = partial_sum + value, below_count + 1
        if below_count >= previous_count or below_count == 0:
            break
        threshold, previous_count = partial_sum / below_count, below_count
    return threshold
