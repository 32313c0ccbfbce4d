"""What the base classes show about clusters: which are known, and whether any can be trusted."""

from collections import defaultdict

import numpy as np

from pas_eval.classifiers.whitening import sum_by_class
from pas_eval.curation.neighbourhoods import find_neighbours
from pas_eval.kernels.norms import compute_squared_norms
from pas_eval.prediction.catalog.enrolled import LabelledRows
from pas_eval.prediction.catalog.sources import read_labelled_rows
from pas_store.reader import StoredRepresentation
from pas_store.representation import Floats
from pas_store.taxonomy import ClassPath, Labels

_MAX_RELATIVE_DISTANCE = 0.04
"""The squared distance between the means of a match, over the mean of their variances."""
_NEIGHBOUR_COUNT = 9
_MAX_ROWS_PER_CLASS, _MAX_SIBLING_COUNT = 100, 20


def match_base_classes(rows: Floats, labels: Labels, base: LabelledRows) -> list[ClassPath]:
    """Return the class of `base` that each cluster of unit-length `rows` looks like, or `()`."""
    if not len(base):
        return [()] * (int(labels.max()) + 1)
    means, variances, mean_errors = _estimate_moments(rows, labels)
    base_means, base_variances, base_mean_errors = _estimate_moments(base.rows, base.labels)
    distances = compute_squared_norms(means) + compute_squared_norms(base_means).T
    distances -= 2 * means @ base_means.T + mean_errors + base_mean_errors.T
    distances /= (variances + base_variances.T) / 2 + 1e-4
    return [
        base.paths[index] if row[index] < _MAX_RELATIVE_DISTANCE else ()
        for row, index in zip(distances, distances.argmin(1), strict=True)
    ]


def _estimate_moments(rows: Floats, labels: Labels) -> tuple[Floats, Floats, Floats]:
    """Each label's mean, total variance, and expected squared error of that mean."""
    sums, counts = sum_by_class(rows, labels, int(labels.max()) + 1)
    means = sums / counts
    mean_errors = (1 - compute_squared_norms(means)).clip(0) / (counts - 1).clip(1)
    return means, mean_errors * counts, mean_errors


def measure_sibling_separation(stored: StoredRepresentation) -> float | None:
    """Return how often a base image's neighbours within its parent have its class.

    The result is 0 at chance and 1 at best, or `None` if no parent has two large enough classes.
    The rows are not whitened, because a whitening that is fitted to these labels would inflate it.
    """
    if "base" not in stored.splits:
        return None
    base_labels = stored.visible_labels("base")[0]
    base = read_labelled_rows(stored, "base", base_labels, _MAX_ROWS_PER_CLASS)[0]
    sizes = np.bincount(base.labels)
    siblings_by_parent: dict[ClassPath, list[int]] = defaultdict(list)
    for label in np.flatnonzero(sizes > _NEIGHBOUR_COUNT).tolist():
        siblings_by_parent[base.paths[label][:-1]].append(label)
    excess_count = max_excess_count = 0.0
    for siblings in siblings_by_parent.values():
        if len(siblings) > 1:
            is_sibling = np.isin(base.labels, siblings[:_MAX_SIBLING_COUNT])
            rows, labels = base.rows[is_sibling], base.labels[is_sibling]
            neighbours = find_neighbours(rows, rows, 1 + _NEIGHBOUR_COUNT)[:, 1:]
            chance_count = (sizes[labels] - 1).sum() / (len(rows) - 1)
            excess_count += (labels[neighbours] == labels[:, None]).mean(1).sum() - chance_count
            max_excess_count += len(rows) - chance_count
    return float(excess_count / max_excess_count) if max_excess_count else None
