"""Sinkhorn scaling (Cuturi 2013), which distributes the queries evenly over the classes."""

import numpy as np

from pas_eval.kernels.jit import compile_reduction_kernel
from pas_store.representation import Floats

_MAX_ITERATIONS = 1000
_TOLERANCE = 1e-5


@compile_reduction_kernel
def balance_transport_plan(plan: Floats, factors: Floats) -> None:
    """Scale a positive (episodes, classes, queries) `plan` in place so each query sums to 1.

    Every class then has the same sum. The (episodes, classes) `factors` are the initial class
    scales. They are updated in place, which warm-starts the next call.
    """
    _, class_count, query_count = plan.shape
    scale = np.empty(query_count, np.float32)
    for e in range(len(plan)):
        for _ in range(_MAX_ITERATIONS):
            scale[:] = 0
            for c in range(class_count):
                row, factor = plan[e, c], factors[e, c]
                for q in range(query_count):
                    scale[q] += factor * row[q]
            for q in range(query_count):
                scale[q] = np.float32(1) / scale[q]
            max_change = 0.0
            for c in range(class_count):
                row, total = plan[e, c], np.float32(0)
                for q in range(query_count):
                    total += row[q] * scale[q]
                factor = np.float32(query_count / class_count) / total
                max_change, factors[e, c] = max(max_change, abs(factor / factors[e, c] - 1)), factor
            if max_change < _TOLERANCE:
                break
        for c in range(class_count):
            row, factor = plan[e, c], factors[e, c]
            for q in range(query_count):
                row[q] *= factor * scale[q]
