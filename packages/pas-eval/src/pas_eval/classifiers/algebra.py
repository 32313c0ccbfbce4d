"""Array operations on batches of episodes.

Scores have shape (episodes, classes, rows): with the rows last, NumPy's inner loops are long.
"""

import numpy as np

from pas_eval.kernels.sampling import Ints
from pas_eval.kernels.sums import update_top_columns
from pas_store.representation import Floats

_EPSILON = np.float32(1e-30)
_SIMILARITIES_PER_BLOCK = 1 << 21
_ROWS_PER_TILE = 2048


def compute_dot_products(left: Floats, right: Floats) -> Floats:
    """Multiply (episodes, a, width) by (episodes or 1, b, width), giving (episodes, a, b)."""
    result: Floats = (
        (left.reshape(-1, left.shape[2]) @ right[0].T).reshape(*left.shape[:2], -1)
        if len(right) == 1
        else left @ right.mT
    )
    return result


def compute_softmax(scores: Floats) -> Floats:
    """Return the softmax of `scores` over the class axis."""
    probabilities: Floats = scores - scores.max(-2, keepdims=True)
    np.exp(probabilities, out=probabilities)
    probabilities /= probabilities.sum(-2, keepdims=True)
    return probabilities


def compute_safe_log(probabilities: Floats) -> Floats:
    """Return the logarithm of `probabilities`, finite at 0."""
    result: Floats = np.log(probabilities + _EPSILON)
    return result


def find_most_similar(queries: Floats, rows: Floats, count: int) -> tuple[Floats, Ints]:
    """Return each query's `count` highest dot products with `rows`, and their indices."""
    shape = max(len(queries), len(rows)), queries.shape[1], count
    similarities, indices = np.full(shape, -np.inf, np.float32), np.zeros(shape, np.int32)
    tile_size = min(rows.shape[1], _ROWS_PER_TILE)
    block_size = max(16, _SIMILARITIES_PER_BLOCK // (len(rows) * tile_size))
    for start in range(0, queries.shape[1], block_size):
        block = queries[:, start : start + block_size]
        for offset in range(0, rows.shape[1], tile_size):
            products = block @ rows[:, offset : offset + tile_size].mT
            update_top_columns(products, start, offset, similarities, indices)
    return similarities, indices
