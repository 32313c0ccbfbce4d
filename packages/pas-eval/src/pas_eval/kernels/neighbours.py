"""Exact inner-product search, the only use of FAISS. Call it from worker threads."""

from functools import cache
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pas_eval.kernels.device import import_faiss, is_gpu_selected
from pas_eval.kernels.nearest_prototype import TIE_TOLERANCE, compute_argmax
from pas_store.representation import Floats

type Ranking = tuple[Floats, NDArray[np.int64]]
"""Each query's highest scores in descending order, and their indices: both (queries, count)."""

_TIES_PER_BLOCK = 256
_GPU_LOCK = Lock()  # FAISS's GPU resources are not thread-safe.


def search_nearest(queries: Floats, rows: Floats, count: int) -> Ranking:
    """Return the similarities and indices of each query's nearest `rows`, in descending order.

    The result has `min(count, len(rows))` columns, so it contains no padding.
    """
    faiss = import_faiss()
    count = min(count, len(rows))
    with _GPU_LOCK:
        uses_gpu = is_gpu_selected()
    if uses_gpu:
        with _GPU_LOCK:
            result = faiss.knn_gpu(
                _get_gpu_resources(), queries, rows, count, metric=faiss.METRIC_INNER_PRODUCT
            )
    else:
        # The default threshold disables BLAS for a block of queries.
        faiss.cvar.distance_compute_blas_threshold = 20
        faiss.omp_set_num_threads(1)  # Thread-local: the other workers use the other cores.
        result = faiss.knn(queries, rows, count, metric=faiss.METRIC_INNER_PRODUCT)
    return result[0], result[1]


def rank_nearest(queries: Floats, rows: Floats, count: int) -> Ranking:
    """Run `search_nearest`, and break a tie for rank 1 by the lowest index, unlike FAISS."""
    scores, indices = search_nearest(queries, rows, max(count, 2))
    tied_rows = np.flatnonzero(scores[:, 1:2] >= scores[:, :1] - TIE_TOLERANCE)
    for block in np.split(tied_rows, range(_TIES_PER_BLOCK, len(tied_rows), _TIES_PER_BLOCK)):
        scores[block], indices[block] = select_top_scores(queries[block] @ rows.T, scores.shape[1])
    return scores[:, :count], indices[:, :count]


def select_top_scores(scores: Floats, count: int, exact: bool = False) -> Ranking:
    """Return the `count` highest of each row of (queries, classes) `scores`, and their columns.

    With `exact`, only equal scores are tied. Use it for scores of unknown magnitude.
    """
    order = -scores
    if not exact:
        order[np.arange(len(scores)), compute_argmax(scores.T[None])[0]] = -np.inf
    indices = np.argsort(order, kind="stable")[:, :count]
    return np.take_along_axis(scores, indices, 1), indices


@cache
def _get_gpu_resources() -> Any:
    return import_faiss().StandardGpuResources()
