"""Clusters the pool within each parent."""

import math

import numpy as np

from pas_eval.kernels.norms import normalize_rows
from pas_store.representation import Floats
from pas_store.taxonomy import Labels

_ITERATIONS = 6


def assign_to_centres(rows: Floats, centres: Floats) -> Floats:
    """Return the (clusters, rows) indicators of each row's nearest centre, without empty ones."""
    assignments = (rows @ centres.T).argmax(1)
    members: Floats = (np.unique(assignments)[:, None] == assignments).astype(np.float32)
    return members


def cluster_by_parent(rows: Floats, parents: Labels) -> tuple[Floats, Labels]:
    """Return the means and parents of about √len(rows) clusters of shuffled, unit-norm `rows`.

    It runs spherical k-means within each parent, and within the rows that have no parent.
    """
    centres, centre_parents = [], []
    for parent in np.unique(parents):
        parent_rows = rows[parents == parent]
        means = parent_rows[: math.ceil(len(parent_rows) / math.sqrt(len(rows)))]
        for _ in range(_ITERATIONS):
            members = assign_to_centres(parent_rows, normalize_rows(means))
            means = members @ parent_rows / members.sum(1, keepdims=True)
        centres.append(means)
        centre_parents += [parent] * len(means)
    return np.concatenate(centres), np.array(centre_parents, np.int32)
