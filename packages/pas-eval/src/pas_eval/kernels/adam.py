"""One step of Adam (Kingma and Ba 2015), with its default constants."""

import numpy as np

from pas_eval.kernels.jit import compile_reduction_kernel
from pas_store.representation import Floats

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, np.float32(1e-8)


@compile_reduction_kernel
def apply_adam_step(
    values: Floats,
    linear_term: Floats,
    radial_term: Floats,
    moments: Floats,
    step: int,
    learning_rate: float,
) -> Floats:
    """Update (episodes, classes, width) `values` in place, and return their squared norms.

    The gradient is `linear_term − radial_term × values`. `radial_term` and the result have shape
    (episodes, classes, 1). `moments` holds two arrays like `values`, and `step` counts from 1.
    """
    step_size = np.float32(learning_rate / (1 - _BETA1**step))
    bias_correction = np.float32(1 / (1 - _BETA2**step))
    squared_norms = np.empty_like(radial_term)
    for e, c in np.ndindex(values.shape[:2]):
        value, linear, radial = values[e, c], linear_term[e, c], radial_term[e, c, 0]
        first_moment = moments[0, e, c]
        second_moment = moments[1, e, c]
        squared_norm = np.float32(0)
        for d in range(len(value)):
            gradient = linear[d] - radial * value[d]
            mean = first_moment[d] + np.float32(1 - _BETA1) * (gradient - first_moment[d])
            variance = second_moment[d] + np.float32(1 - _BETA2) * (
                gradient * gradient - second_moment[d]
            )
            updated = value[d] - step_size * mean / (np.sqrt(bias_correction * variance) + _EPSILON)
            first_moment[d], second_moment[d], value[d] = mean, variance, updated
            squared_norm += updated * updated
        squared_norms[e, c, 0] = squared_norm
    return squared_norms
