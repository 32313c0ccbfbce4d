"""Row sums and top-k selection. A list of members is padded at its end with -1."""

import numpy as np

from pas_eval.kernels.jit import compile_kernel, compile_reduction_kernel
from pas_eval.kernels.nearest_prototype import TIE_TOLERANCE
from pas_eval.kernels.sampling import Ints
from pas_store.representation import Floats

PADDING = -1
_COLUMNS_PER_SCAN = 128


@compile_reduction_kernel
def sum_members(rows: Floats, members: Ints, out: Floats) -> Floats:
    """Sum the rows of each (prototypes, k) list of `members`, and return the inverse norms.

    The sums are written to `out`, (prototypes, width). If only the norms are needed, `out` may have
    one row, which stays in the cache. A sum of zero gets the inverse norm 0, and so scores 0.
    """
    scale = np.empty(len(members), np.float32)
    for p in range(len(members)):
        total = out[p % len(out)]
        first = rows[members[p, 0]]
        for d in range(len(total)):
            total[d] = first[d]
        for member in members[p, 1:]:
            if member != PADDING:
                row = rows[member]
                for d in range(len(total)):
                    total[d] += row[d]
        squared_norm = np.float32(0)
        for d in range(len(total)):
            squared_norm += total[d] * total[d]
        scale[p] = 1 / np.sqrt(squared_norm) if squared_norm > 0 else 0
    return scale


@compile_kernel
def update_top_columns(
    scores: Floats, row_offset: int, column_offset: int, best_scores: Floats, indices: Ints
) -> None:
    """Merge the last axis of 3-D `scores` into the descending `best_scores` and their `indices`.

    `scores` is the tile at `row_offset` and `column_offset` of each episode's matrix.
    """
    for e, q in np.ndindex(scores.shape[:2]):
        row = scores[e, q]
        row_scores = best_scores[e, row_offset + q]
        row_indices = indices[e, row_offset + q]
        for start in range(0, len(row), _COLUMNS_PER_SCAN):
            columns = row[start : start + _COLUMNS_PER_SCAN]
            threshold, has_higher = row_scores[-1], False
            for i in range(len(columns)):  # Vectorized, unlike the loop that it usually skips.
                has_higher |= columns[i] > threshold
            for i in range(len(columns) if has_higher else 0):
                if columns[i] > np.float64(threshold) + TIE_TOLERANCE:
                    _insert_sorted(row_scores, row_indices, columns[i], column_offset + start + i)
                    threshold = row_scores[-1]


@compile_kernel
def _insert_sorted(best_scores: Floats, indices: Ints, score: np.float32, index: int) -> None:
    """Insert `score` into the descending `best_scores`, after any equal scores."""
    i = len(best_scores)
    while i > 0 and score > best_scores[i - 1]:
        i -= 1
        if i + 1 < len(best_scores):
            best_scores[i + 1], indices[i + 1] = best_scores[i], indices[i]
    if i < len(best_scores):
        best_scores[i], indices[i] = score, index
