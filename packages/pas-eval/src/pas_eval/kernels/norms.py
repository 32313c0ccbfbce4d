"""Row norms, with no import of numba."""

import numpy as np

from pas_store.representation import Floats

_EPSILON = np.float32(1e-30)


def compute_squared_norms(rows: Floats) -> Floats:
    """Return each row's squared L2 norm, with shape (..., 1)."""
    result: Floats = np.vecdot(rows, rows)[..., None]
    return result


def normalize_rows(rows: Floats) -> Floats:
    """Scale `rows` to unit L2 norm. A zero row stays zero."""
    return rows * np.reciprocal(np.sqrt(compute_squared_norms(rows) + _EPSILON))
