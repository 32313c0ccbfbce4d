"""Nearest-prototype classification of a block of queries in many runs at once.

A prototype is a sum of rows, so its cosine with a query is the sum of those rows' similarities to
the query, divided by the prototype's norm. Given the (rows, queries) similarities, a run costs k
additions per class and query, instead of a dot product over the full width.

The queries are processed in panels of `LANES`, whose similarities fit in the L2 cache. Class
indices are stored as float32 beside their scores, so that one register type holds both.
"""

import numpy as np
from numpy.typing import NDArray

from pas_eval.kernels.jit import compile_kernel
from pas_eval.kernels.lanes import (
    LANES,
    add_vectors,
    broadcast_scalar,
    load_vector,
    multiply_vectors,
    select_where_greater,
    store_vector,
)
from pas_eval.kernels.sampling import Ints
from pas_store.representation import Floats

TIE_TOLERANCE = np.float32(1e-6)
"""Cosines within this tolerance are tied, and the lower class index is predicted."""


def count_panels(query_count: int) -> int:
    """Return the number of panels that hold `query_count` queries."""
    return -(-query_count // LANES)


def create_running_argmax(cell_count: int, run_count: int, query_count: int) -> Floats:
    """Return (cells, panels, runs, 2, LANES) storage for each query's best score and class."""
    running_argmax = np.empty(
        (cell_count, count_panels(query_count), run_count, 2, LANES), np.float32
    )
    running_argmax.fill(-np.inf)
    return running_argmax


@compile_kernel
def update_running_argmax(
    similarity: Floats,
    members: Ints,
    scale: Floats,
    bias: Floats | None,
    classes: Ints,
    cells: Ints,
    running_argmax: Floats,
) -> None:
    """Update `running_argmax` with the scores of `classes`, which ascend within each cell.

    `members` (runs, classes, k) index the rows of `similarity` (rows, panels × LANES), with -1 as
    padding. Their sum is multiplied by `scale` (runs, classes), and `bias` is added unless it is
    `None`. Cell i has the entries `cells[i]:cells[i + 1]` of `classes`.
    """
    (panel_count, run_count), k = running_argmax.shape[1:3], members.shape[2]
    # The panel is aligned to a cache line, and follows a row of zeros that padding indexes.
    buffer = np.zeros((len(similarity) + 2) * LANES, np.float32)
    panel = buffer[LANES + -np.int64(buffer.ctypes.data) % 64 // 4 :]
    for p in range(panel_count):
        for row in range(len(similarity)):
            store_vector(panel, row, load_vector(similarity, row * panel_count + p))
        for cell in range(len(running_argmax)):
            for run in range(run_count if cells[cell] < cells[cell + 1] else 0):
                offset = 2 * ((cell * panel_count + p) * run_count + run)
                best_score = load_vector(running_argmax, offset)
                best_class = load_vector(running_argmax, offset + 1)
                for c in range(np.uint32(cells[cell]), np.uint32(cells[cell + 1])):
                    total = load_vector(panel, members[run, c, 0])
                    if k == 5:  # Unroll the most common shot count.
                        for i in range(1, 5):
                            total = add_vectors(total, load_vector(panel, members[run, c, i]))
                    else:
                        for i in range(1, k):
                            total = add_vectors(total, load_vector(panel, members[run, c, i]))
                    score = multiply_vectors(total, broadcast_scalar(scale[run, c]))
                    if bias is not None:
                        score = add_vectors(score, broadcast_scalar(bias[run, c]))
                    best_class = select_where_greater(
                        score,
                        add_vectors(best_score, broadcast_scalar(TIE_TOLERANCE)),
                        broadcast_scalar(classes[c]),
                        best_class,
                    )
                    best_score = select_where_greater(score, best_score, score, best_score)
                store_vector(running_argmax, offset, best_score)
                store_vector(running_argmax, offset + 1, best_class)


@compile_kernel
def reduce_argmax(running_argmax: Floats, cells: Ints) -> Floats:
    """Return (runs, panels × LANES) predictions among the classes of `cells`."""
    panel_count, run_count = running_argmax.shape[1:3]
    predictions = np.empty((run_count, panel_count * LANES), np.float32)
    for p in range(panel_count):
        for run in range(run_count):
            best_score = best_class = broadcast_scalar(-np.inf)
            for cell in cells:
                offset = 2 * ((cell * panel_count + p) * run_count + run)
                score = load_vector(running_argmax, offset)
                other_class = load_vector(running_argmax, offset + 1)
                threshold = add_vectors(
                    best_score,
                    select_where_greater(
                        other_class,
                        best_class,
                        broadcast_scalar(TIE_TOLERANCE),
                        broadcast_scalar(-TIE_TOLERANCE),
                    ),
                )
                best_class = select_where_greater(score, threshold, other_class, best_class)
                best_score = select_where_greater(score, best_score, score, best_score)
            store_vector(predictions, run * panel_count + p, best_class)
    return predictions


@compile_kernel
def count_correct_by_segment(
    predictions: Floats, segments: Ints, true_labels: Ints, confusion: Ints
) -> tuple[Ints, Ints]:
    """Count the correct `predictions` per run and segment, and per query.

    Each of `segments` is the (start, stop) of a range of queries, and `true_labels` has its class.
    Unless it is empty, `confusion` (segments, classes) accumulates the predictions.
    """
    by_run = np.zeros((len(predictions), len(segments)), np.int32)
    by_query = np.zeros(predictions.shape[1], np.int32)
    for s in range(len(segments)):
        queries = range(np.uint32(segments[s, 0]), np.uint32(segments[s, 1]))
        true_label = np.float32(true_labels[s])
        for run in range(len(predictions)):
            count = np.int32(0)
            for q in queries:
                hit = np.int32(predictions[run, q] == true_label)
                by_query[q] += hit
                count = np.int32(count + hit)
            by_run[run, s] = count
            if len(confusion):
                for q in queries:
                    confusion[s, int(predictions[run, q])] += 1
    return by_run, by_query


@compile_kernel
def compute_argmax(scores: Floats) -> Ints:
    """Return the argmax of (episodes, classes, queries) `scores`, with `TIE_TOLERANCE`."""
    predictions = np.zeros((len(scores), scores.shape[2]), np.int32)
    best_score = np.empty(scores.shape[2], np.float32)
    for e in range(len(scores)):
        best_score[:], best_class = -np.inf, predictions[e]
        for c in range(scores.shape[1]):
            score = scores[e, c]
            for q in range(len(best_score)):
                best_class[q] = c if score[q] > best_score[q] + TIE_TOLERANCE else best_class[q]
                best_score[q] = score[q] if score[q] > best_score[q] else best_score[q]
    return predictions


@compile_kernel
def gather_columns(values: Ints, indices: Ints) -> Ints:
    """Return `np.take_along_axis(values, indices, 1)`, at a third of its cost."""
    gathered = np.empty_like(values)
    for e in range(len(values)):
        row, columns = values[e], indices[e % len(indices)]
        for q in range(len(row)):
            gathered[e, q] = row[np.uint32(columns[q])]
    return gathered


@compile_kernel
def scatter_columns(values: Ints, indices: Ints) -> Ints:
    """Return the array that `gather_columns` maps to `values`. Each row of `indices` permutes."""
    scattered = np.empty_like(values)
    for e in range(len(values)):
        row, columns = scattered[e], indices[e]
        for q in range(len(row)):
            row[np.uint32(columns[q])] = values[e, q]
    return scattered


@compile_kernel
def count_correct_by_class(
    predictions: Ints, rows: Ints, counts: Ints, hits: NDArray[np.float64]
) -> Ints:
    """Return (episodes, classes, 2) counts of correct `predictions` per half of a class.

    `rows` are the query indices, sorted by class, and `counts` has their number per class. Both
    broadcast if they have one episode. Each correct prediction also increments its row of `hits`.
    """
    correct = np.zeros((len(predictions), counts.shape[1], 2), np.int32)
    for e in range(len(predictions)):
        query_rows, sizes, q = rows[e % len(rows)], counts[e % len(rows)], 0
        for c in range(len(sizes)):
            for i in range(sizes[c]):
                hit = predictions[e, q] == c
                correct[e, c, np.int64(2 * i >= sizes[c])] += hit
                hits[query_rows[q]] += hit
                q += 1
    return correct


@compile_kernel
def compute_one_shot_probabilities(
    similarity: Floats, starts: Ints, true_label: int, in_set: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """Return the (sets, queries) probability of a correct 1-shot prediction for one class.

    That is the mean, over the references r of class `true_label`, of the product over the other
    classes of the fraction of their references that score below r. `similarity` is (queries,
    references), class c has the references `starts[c]:starts[c + 1]`, and `in_set` is (sets,
    classes).
    """
    probabilities = np.zeros((len(in_set), len(similarity)))
    size = starts[true_label + 1] - starts[true_label]
    product, lower_counts = np.empty((len(in_set), size)), np.empty(size, np.int32)
    for q in range(len(similarity)):
        true_similarities = similarity[q, starts[true_label] : starts[true_label + 1]]
        min_similarity = true_similarities.min()
        product[:] = 1
        for c in range(len(starts) - 1):
            if c == true_label:
                continue
            lower_counts[:] = starts[c + 1] - starts[c]
            for other_similarity in similarity[q, starts[c] : starts[c + 1]]:
                threshold = other_similarity + (TIE_TOLERANCE if c < true_label else -TIE_TOLERANCE)
                if threshold >= min_similarity:
                    for r in range(size):
                        lower_counts[r] -= np.int32(true_similarities[r] <= threshold)
            for s in range(len(in_set)):
                if in_set[s, c]:
                    for r in range(size):
                        product[s, r] *= lower_counts[r] / (starts[c + 1] - starts[c])
        for s in range(len(in_set)):
            probabilities[s, q] = product[s].mean()
    return probabilities
