"""Nearest neighbours inside one parent, and averaging over them, which tightens the classes."""

import numpy as np

from pas_eval.kernels.norms import normalize_rows
from pas_store.layout import Rows
from pas_store.representation import Floats

_QUERIES_PER_BLOCK = 1024


def find_neighbours(queries: Floats, rows: Floats, count: int) -> Rows:
    """The (queries, count) indices of the nearest `rows`, in descending order of cosine."""
    count, blocks = min(count, len(rows)), [np.empty((0, min(count, len(rows))), np.intp)]
    for start in range(0, len(queries) if count else 0, _QUERIES_PER_BLOCK):
        distances = -(queries[start : start + _QUERIES_PER_BLOCK] @ rows.T)
        nearest = np.argpartition(distances, count - 1)[:, :count]
        order = np.argsort(np.take_along_axis(distances, nearest, 1), kind="stable")
        blocks.append(np.take_along_axis(nearest, order, 1))
    return np.concatenate(blocks) if count else np.empty((len(queries), 0), np.intp)


def average_neighbours(rows: Floats, neighbours: Rows) -> Floats:
    """The normalized mean of each row's `neighbours`."""
    sums = np.zeros((len(neighbours), rows.shape[1]), np.float32)
    for column in neighbours.T:
        sums += rows[column]
    return normalize_rows(sums)
