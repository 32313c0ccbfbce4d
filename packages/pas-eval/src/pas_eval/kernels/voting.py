"""The k-NN prediction of one run, from each query's neighbours among all references."""

import numpy as np
from numpy.typing import NDArray

from pas_eval.kernels.jit import compile_kernel
from pas_eval.kernels.nearest_prototype import TIE_TOLERANCE
from pas_eval.kernels.sampling import Ints
from pas_store.representation import Floats


@compile_kernel
def select_listed_members(
    cosines: Floats, neighbours: Ints, labels: Ints, count: int
) -> tuple[Floats, Ints, NDArray[np.bool_]]:
    """Return the cosines and labels of each query's first `count` `neighbours` in the run.

    `cosines` and `neighbours` are (queries, list length), in descending order. `labels` has each
    reference's class, or -1 if the run does not include it. The last result masks the queries that
    are unresolved: their list has no further member, or that member is nearly tied with the last.
    """
    member_cosines = np.zeros((len(cosines), count), np.float32)
    member_labels = np.zeros((len(cosines), count), np.int32)
    is_unresolved = np.ones(len(cosines), np.bool_)
    for q in range(len(cosines)):
        member_count = 0
        for i in range(neighbours.shape[1]):
            label = labels[neighbours[q, i]]
            if label < 0:
                continue
            if member_count == count:
                is_unresolved[q] = member_cosines[q, -1] - cosines[q, i] < 3 * TIE_TOLERANCE
                break
            member_cosines[q, member_count], member_labels[q, member_count] = cosines[q, i], label
            member_count += 1
    return member_cosines, member_labels, is_unresolved


@compile_kernel
def select_voted_classes(votes: Floats, labels: Ints, class_count: int) -> Ints:
    """Return the class with the highest sum of (queries, neighbours) `votes` for `labels`.

    The lowest class within `TIE_TOLERANCE` of the highest sum is selected.
    """
    predictions = np.full(len(votes), class_count, np.int32)
    totals = np.zeros(class_count, np.float32)
    for q in range(len(votes)):
        max_total = np.float32(0)
        for i in range(votes.shape[1]):
            totals[labels[q, i]] += votes[q, i]
            max_total = max(max_total, totals[labels[q, i]])
        for i in range(votes.shape[1]):
            if totals[labels[q, i]] + TIE_TOLERANCE >= max_total:
                predictions[q] = min(predictions[q], labels[q, i])
            totals[labels[q, i]] = 0
    return predictions
