"""The argmax of a plug-in's scores, where NumPy's overhead per row exceeds the work on it."""

import numpy as np
from numpy.typing import NDArray

from pas_eval.kernels.jit import compile_kernel
from pas_eval.kernels.sampling import Ints

MAX_COLUMNS = 12
"""NumPy's vectorized argmax is faster for longer rows."""


@compile_kernel
def write_row_argmax(scores: NDArray[np.floating], out: Ints) -> bool:
    """Write `scores.argmax(1)` to `out`, and return whether `scores` contains NaN."""
    has_nan = False
    for q in range(len(scores)):
        best_score, best_column = scores[q, 0], 0
        has_nan |= best_score != best_score
        for column in range(1, scores.shape[1]):
            score = scores[q, column]
            has_nan |= score != score
            # Arithmetic, since a branch here is unpredictable.
            best_column = max(best_column, column * (score > best_score))
            best_score = score if score > best_score else best_score
        out[q] = best_column
    return has_nan
